"""All that one visitor has open, for longer than any one page lives."""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from framework.ir import ResourceExhaustedError, limits
from framework.teaching.lessons import lessons
from framework.workbench.bench import Workbench
from framework.workbench.shelf import Shelved, fingerprint, shelve, wake

BYTES_AN_OP = 5000  # about what its graph, reports and picture take
BYTES_A_BENCH, BYTES_A_RANK = 100_000, 5_000_000


@dataclass
class DeskEntry:
    """A program's place on the desk. `shelved` is always up to date; `bench` is there while memory allows."""

    shelved: Shelved
    bench: Workbench | None = None
    size: int = 0
    used: float = 0.0
    is_work: bool = True  # an untouched sample is not: the list has it anyway
    shelved_from: tuple[object, ...] = ()

    @property
    def has_expired(self) -> bool:
        return self.bench is None and bool(self.shelved.needs_file)


class Desk:
    """Whoever uses it, or a workbench on it, holds `lock`: a visitor may have several tabs."""

    def __init__(self) -> None:
        self.identity = secrets.token_hex(6)
        self.lock = threading.RLock()
        self.entries: dict[str, DeskEntry] = {}
        self.last = ""  # the program that was shown last
        self.revision = 0
        self.taken_back: set[str] = set()  # the earlier desks whose programs the browser has handed in
        self.notices: list[str] = []
        self.used = time.monotonic()

    def open(self, bench: Workbench) -> Workbench:
        """Add a program. A file that had expired gets its toggles and its history back."""
        count = sum(entry.is_work for entry in self.entries.values())
        waiting = [entry.shelved for entry in self.expired() if entry.shelved.label == bench.label]
        if shelved := next((each for each in waiting if each.needs_file == fingerprint(bench)), None):
            del self.entries[shelved.identity]
            wake(shelved, bench)
        elif count >= limits.OPEN_PROGRAMS.value and (bench.lesson is None or self.of_lesson(bench.lesson.name)):
            raise ResourceExhaustedError(f"You have {count} programs open, which is the limit. Close one first.")
        return self.keep(bench)

    def keep(self, bench: Workbench) -> Workbench:
        """Note that a page shows `bench`, as it is now. If another tab has woken it meanwhile, returns that one."""
        entry = self.entries.get(bench.identity)
        bench = entry.bench if entry and entry.bench else bench
        state = (
            bench.version,
            [*bench.trained],
            len(bench.history),
            len(bench.undone),
            bench.view.panel,
            bench.view.rate,
            bench.view.steps,
        )
        if entry is None or entry.bench is None or entry.shelved_from != state:
            is_work = not bench.is_untouched or not (bench.lesson or bench.served_at)
            entry = self.entries[bench.identity] = DeskEntry(shelve(bench), bench, _size(bench), 0, is_work, state)
            self.revision += 1
        self.used = entry.used = time.monotonic()
        self.last = bench.identity
        return bench

    def get(self, identity: str) -> Workbench | None:
        entry = self.entries.get(identity)
        if entry is None or entry.has_expired:
            return None
        if entry.bench:
            return entry.bench
        bench, had_values = wake(entry.shelved)
        if had_values:
            self.notices.append(f"The values from your files for {bench.label} have expired. Open those files again.")
        return self.keep(bench)

    def of_lesson(self, name: str) -> str | None:
        """The program that the sample's entry in the list stands for. A link may have brought further copies."""
        return next((identity for identity, entry in self.entries.items() if entry.shelved.lesson == name), None)

    def with_link(self, mark: str) -> str | None:
        return next((identity for identity, entry in self.entries.items() if entry.shelved.link == mark), None)

    def own_programs(self) -> Iterator[Shelved]:
        """Those that need an entry of their own in the list."""
        for identity, entry in self.entries.items():
            lesson = entry.shelved.lesson
            if not entry.has_expired and (lesson not in lessons() or self.of_lesson(lesson) != identity):
                yield entry.shelved

    def expired(self) -> list[DeskEntry]:
        return [entry for entry in self.entries.values() if entry.has_expired]

    def close(self, identity: str) -> None:
        self.put_away(identity)
        self.entries.pop(identity, None)
        self.revision += 1

    def put_away(self, identity: str) -> None:
        """Free its memory. What can come back without a file does so when it is next asked for."""
        if (entry := self.entries.get(identity)) and entry.bench:
            entry.bench.cancel()
            entry.bench.free_memory_soon()
            entry.bench, entry.size = None, 0
            if not entry.is_work:
                del self.entries[identity]

    def for_browser(self) -> dict[str, Any]:
        programs = [entry.shelved.to_dict() for entry in self.entries.values() if entry.is_work]
        return {"desk": self.identity, "revision": self.revision, "last": self.last, "programs": programs}

    def take_back(self, kept: Any) -> None:
        """What `for_browser` gave, on a desk that is gone. It comes from the browser, so it may be anything."""
        if not isinstance(kept, dict):
            return
        self.taken_back.add(str(kept.get("desk"))[:40])
        programs = kept.get("programs")
        for shelved in map(Shelved.from_dict, programs if isinstance(programs, list) else ()):
            if shelved and len(self.entries) < 2 * limits.OPEN_PROGRAMS.value + len(lessons()):
                self.entries.setdefault(shelved.identity, DeskEntry(shelved))
        self.last = self.last or str(kept.get("last"))[:40]
        self.revision += 1


def _size(bench: Workbench) -> int:
    versions, original = [bench.version, *bench.history, *bench.undone], bench.original
    given = {id(each.given): each.given for each in versions}.values()
    arrays = [*bench.program.values.values(), *original.values.arrays.values()]
    arrays += [value.array for each in given for value in each.values()]
    ranks = original.run.ranks if original.run else []
    texts = {text for each in versions for text in (each.text, each.draft and each.draft.text) if text}
    return (
        BYTES_A_BENCH
        + BYTES_AN_OP * len(bench.graph.nodes)
        + sum({id(array): getattr(array, "nbytes", 0) for array in arrays}.values())
        + sum(map(len, texts))
        + sum(BYTES_A_RANK + 2 * sum(each.gradient.nbytes for each in rank.history.updates) for rank in ranks)
        + (len(original.program.origin.content) if original.program.origin else 0)
    )

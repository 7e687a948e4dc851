"""A workbench put away as a short text, which the visitor's browser keeps. docs/formats.md specifies it.

A program in the text form, or a sample, comes back from that alone. Of any other upload only the toggles are kept.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from framework.diagnostics.diagnostic import Thresholds
from framework.formats.errors import reading
from framework.formats.run_moments import moment_at
from framework.formats.text import read_text
from framework.ir import EnforceNotMet
from framework.teaching.lessons import lessons
from framework.teaching.notes import PANELS, Notes
from framework.workbench.bench import Workbench
from framework.workbench.editing import STARTER, edit
from framework.workbench.links import link_fields, link_mark
from framework.workbench.original import Original
from framework.workbench.packing import pack, unpack
from framework.workbench.settings import read_rate, read_steps, read_thresholds
from framework.workbench.state import Mistake, Version, View, WaitingToggle

FORM = 1
MOST_CHARACTERS = 60_000  # browsers give a site about five million

Json = dict[str, Any]


@dataclass(frozen=True)
class Shelved:
    """With `needs_file`, the checksum of its variables' names, it waits for the visitor to open that file again."""

    identity: str
    label: str
    lesson: str
    link: str
    needs_file: str
    packed: str

    def to_dict(self) -> Json:
        return {"form": FORM, **asdict(self)}

    @classmethod
    def from_dict(cls, data: Any) -> Shelved | None:
        keys = cls.__annotations__
        is_ours = isinstance(data, dict) and data.get("form") == FORM
        if is_ours and all(isinstance(data.get(key), str) and len(data[key]) <= MOST_CHARACTERS for key in keys):
            return cls(**{key: data[key] for key in keys})
        return None


def shelve(bench: Workbench) -> Shelved:
    """What is too long goes without its history, and then without its text."""
    has_text = bench.version.text is not None
    packed = _packed(bench, whole=True, with_text=has_text)
    if len(packed) > MOST_CHARACTERS:
        packed = _packed(bench, whole=False, with_text=has_text)
    if len(packed) > MOST_CHARACTERS:
        packed, has_text = _packed(bench, whole=False, with_text=False), False
    needs_file = "" if has_text or (bench.lesson and not bench.edited) else fingerprint(bench)
    lesson = bench.lesson.name if bench.lesson else ""
    return Shelved(bench.identity, bench.label, lesson, link_mark(link_fields(bench)), needs_file, packed)


def fingerprint(bench: Workbench) -> str:
    names = "\n".join(var.name for var in bench.original.program.list_vars())
    return f"{zlib.crc32(names.encode(errors='replace')):08x}"


def wake(shelved: Shelved, reopened: Workbench | None = None) -> tuple[Workbench, bool]:
    """The workbench, and whether it had values from files, which are gone. `reopened` is the file that it needs."""
    with reading(shelved.label, "kept program"):
        data = json.loads(unpack(shelved.packed))
        bench = reopened or _opened(shelved, data)
        if reopened is None:
            bench.identity = shelved.identity
        texts = [bench.version.text if text is None else str(text) for text in data["texts"]]
        past, (now,), undone, trained = (
            [_version(each, texts, bench.original) for each in data[key]]
            for key in ("history", "now", "undone", "trained")
        )
        try:
            bench.show(now)
        except EnforceNotMet:  # under this server's limits it does not load, but its text is still the visitor's
            edit(bench, now.text or "")
        bench.history.extend(past)
        bench.trained = trained
        bench.undone, bench.before, view = undone, None, data["view"]
        bench.view = View(_panel(view["panel"]), read_rate(view["rate"]), read_steps(view["steps"]))
        return bench, bool(data["had_values"]) and reopened is None


def _opened(shelved: Shelved, data: Json) -> Workbench:
    if shelved.lesson in lessons():
        return Workbench.of_lesson(lessons()[shelved.lesson])
    name, is_upload = str(data["name"]), bool(data["is_upload"])
    with suppress(EnforceNotMet):
        return Workbench(read_text(data["opened"] or "", name), name, is_upload=is_upload)
    return Workbench(read_text(STARTER, name), name, is_upload=is_upload)


def _packed(bench: Workbench, whole: bool, with_text: bool) -> str:
    texts: dict[str | None, int] = {}

    def plain(version: Version) -> Json:
        fields = asdict(replace(version, given={}, draft=version.draft if with_text else None))
        del fields["given"]
        text = texts.setdefault(version.text if with_text else None, len(texts))
        return fields | {"text": text, "without_grad_maker": sorted(version.without_grad_maker)}

    past = {"history": bench.history, "undone": bench.undone, "trained": bench.trained}
    data: Json = {key: [*map(plain, versions if whole else ())] for key, versions in past.items()}
    data["now"] = [plain(bench.version)]
    data |= {
        "texts": [*texts],
        "name": bench.name,
        "is_upload": bench.is_upload,
        "opened": next(iter(bench.original.program.sources.values())) if with_text else None,
        "had_values": any(not value.is_random for value in bench.version.given.values()),
        "view": {"panel": bench.view.panel, "rate": bench.view.rate, "steps": bench.view.steps},
    }
    return pack(json.dumps(data, separators=(",", ":")))


def _version(data: Mapping[str, Any], texts: list[str | None], original: Original) -> Version:
    opened, run = original.version, original.run
    draft, notes = data["draft"], data["notes"]
    title, question, answer = (str(notes[key]) for key in ("title", "question", "answer"))
    return Version(
        text=texts[data["text"]],
        draft=draft and Mistake(str(draft["text"]), draft["line"] and int(draft["line"]), str(draft["message"])),
        notes=Notes(title, question, answer, _panel(notes["panel"]), read_rate(notes["learning_rate"])),
        flags={str(name): bool(stopped) for name, stopped in data["flags"].items()},
        waiting=tuple(
            WaitingToggle(str(each["statement"]), str(each["stem"]), int(each["place"]), bool(each["stopped"]))
            for each in data["waiting"]
        ),
        without_grad_maker=frozenset(map(str, data["without_grad_maker"])),
        given=opened.given,
        loss=data["loss"] and str(data["loss"]),
        thresholds=read_thresholds(Thresholds(), **data["thresholds"]),
        moment=opened.moment and moment_at(run, int(data["moment"]["rank"]), int(data["moment"]["step"])),
        action=str(data["action"]),
    )


def _panel(name: Any) -> str:
    return name if name in PANELS else PANELS[0]

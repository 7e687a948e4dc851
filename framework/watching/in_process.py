"""`with framework.watch():`, for a notebook or around `trainer.train()`."""

from __future__ import annotations

import os
import sys
import threading
from types import TracebackType
from typing import Any

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.report import Report
from framework.diagnostics.text import diagnostic_text, printable
from framework.ir import InvalidArgumentError
from framework.probe.contest import Contest
from framework.probe.loop.orders import Orders
from framework.probe.records import Header
from framework.watching.collector import Collector
from framework.watching.store import RunStore

_one_at_a_time = threading.Lock()  # the probe's patches are the whole process's


class Watch:
    """`report` holds what has been found so far, and after the block the whole report."""

    def __init__(self, path: str | os.PathLike[str] | None, trace: int | None) -> None:
        self._trace = trace
        rank, ranks = rank_in_job()
        self._header = Header([], rank, ranks, folder=os.getcwd())
        self._collector = Collector(None if path is None else RunStore(path, ranks > 1), announce)
        self._collector.take("header", None, self._header)

    @property
    def report(self) -> Report:
        return self._collector.report()

    def __enter__(self) -> Watch:
        if self._collector.rank.tables.header.ending or not _one_at_a_time.acquire(blocking=False):
            raise InvalidArgumentError("A run is being watched already, or this watch has ended. Use one watch() once.")
        try:
            self._contest = Contest(self._send, self._header, Orders(trace_step=self._trace))
            self._contest.start()
        except BaseException:
            _one_at_a_time.release()
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            self._contest.stop(error)
        finally:
            del self._contest
            _one_at_a_time.release()
        self._collector.save()
        self._collector.say_news()
        if self._collector.store and self._collector.store.problem:
            print(printable(f"stopgrad: {self._collector.store.problem}"), file=sys.stderr)

    def _send(self, table: str, key: Any, record: Any) -> None:
        if table != "last_words":  # this process would not be there to say them
            self._collector.take(table, key, record)
        if table == "header":
            self._collector.keep_up()


def watch(path: str | os.PathLike[str] | None = None, *, trace: int | None = None) -> Watch:
    """Watch the PyTorch or Paddle training inside a `with` block. With `path`, the run is saved there as it goes.

    `trace` is a further step of which to record every op.
    """
    return Watch(path, trace)


def announce(found: Diagnostic) -> None:
    print(printable(f"stopgrad: {diagnostic_text(found)}\n"), file=sys.stderr, flush=True)


def rank_in_job() -> tuple[int, int]:
    """As torchrun and the launchers that follow it say, or Paddle's."""
    for names in (("RANK", "WORLD_SIZE"), ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM")):
        rank, ranks = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and ranks.isdecimal():
            return int(rank), int(ranks)
    return 0, 1

"""Take the probe's messages, say each finding when it is first known, and keep the file up to date."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from framework.backward.graph import Graph
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.engine import diagnose_graph
from framework.diagnostics.report import Report
from framework.diagnostics.run_judge import RunJudge
from framework.formats.run_graph import run_program
from framework.measure.watched import RankRun, WatchedRun
from framework.watching.store import RunStore

_SOONEST, _LATEST = 1.0, 60.0  # seconds between two judgings
_IDLE_FACTOR = 100  # within those, so many times what the last one took
_URGENT = ("nans", "failures")


class Collector:
    def __init__(
        self, store: RunStore | None, announce: Callable[[Diagnostic], None], ignore: Sequence[str] = ()
    ) -> None:
        self.rank, self.store, self._announce, self._ignore = RankRun(), store, announce, ignore
        self.step: bytes | None = None
        self.is_ready = True  # an older file is left alone until the script has begun
        self._judge = RunJudge()
        self._said: set[tuple[str, str]] = set()
        self._due, self._is_dirty = 0.0, True
        self.so_far()  # imports the rules, which must not count as the time that judging takes

    def take(self, table: str, key: Any, record: Any, is_json: bool = False) -> None:
        (self.rank.take_json if is_json else self.rank.take)(table, key, record)
        self._is_dirty = True
        if table in _URGENT:
            self._due = 0

    def keep_up(self) -> None:
        """Judge and save, if that is due."""
        if self.is_ready and self._is_dirty and time.monotonic() >= self._due and not self.rank.tables.header.ending:
            began = time.monotonic()
            self.say_news()
            self.save()
            self._due = time.monotonic() + min(max(_SOONEST, _IDLE_FACTOR * (time.monotonic() - began)), _LATEST)

    def say_news(self) -> None:
        for found in self.so_far().findings:
            if (key := (found.code, str(found.source))) not in self._said:
                self._said.add(key)
                self._announce(found)

    def so_far(self) -> Report:
        report = self._judge.report(WatchedRun([self.rank]))
        self.rank.history.mark(each.step for each in report.findings if each.step)
        return report.ignoring(self._ignore)

    def has_failed(self) -> bool:
        """Whether there is an error, or a NaN that a warning has claimed as its consequence."""
        report = self.so_far()
        return report.fails() or bool(self.rank.tables.nans and report.findings and not report.ignored)

    def save(self) -> None:
        self._is_dirty = False
        if self.store:
            self.store.save(self.rank, self.step)

    def report(self, run: WatchedRun | None = None) -> Report:
        """As `check` gives it for the file."""
        program = run_program(run or WatchedRun([self.rank], self.step))
        return diagnose_graph(Graph(program)).report.ignoring(self._ignore)

"""Run the script under the probe with some of its files changed, and leave the user's own as they are."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from framework.diagnostics.diagnostic import Diagnostic, Thresholds
from framework.diagnostics.report import Report
from framework.diagnostics.run_analysis import RunAnalysis
from framework.diagnostics.run_judge import RunJudge
from framework.fixing.copies import make_copy
from framework.measure.watched import RankRun, WatchedRun
from framework.patching.code import Code
from framework.patching.patch import line_before
from framework.watching.collector import Collector
from framework.watching.process import InCopy, Script, watch_script

MOST_STEPS, MOST_SECONDS = 2000, 60.0  # unless --steps is given
_LEAST_PATIENCE = 600.0  # seconds
_TAIL = 4000  # bytes of the script's output

Cause = tuple[str, str, int]  # a finding's code, with its file and line as they were before any edit


@dataclass(eq=False)
class Trial:
    """One run. `changed` holds the files that differ from the user's."""

    changed: dict[str, bytes]
    rank: RankRun
    report: Report
    causes: list[Cause]  # of its findings
    output: str  # the end of it

    @cached_property
    def analysis(self) -> RunAnalysis:
        return RunAnalysis(self.rank, [self.rank], Thresholds(), {})

    @property
    def has_failed(self) -> bool:
        return self.report.ending not in ("finished", "stopped")

    def beyond(self, other: Trial) -> list[Diagnostic]:
        """The findings that the other does not have."""
        extra, found = Counter(self.causes) - Counter(other.causes), []
        for cause, finding in zip(self.causes, self.report.findings, strict=True):
            found += [finding] * (extra[cause] > 0)
            extra[cause] -= 1
        return found

    def cause(self, finding: Diagnostic) -> Cause:
        return self.causes[self.report.findings.index(finding)]


class Trials:
    """`originals` holds each of the user's files as it was first read. Every later trial gets that content."""

    def __init__(self, python: str, script: Script, ignore: Sequence[str], on_step: Callable[[int], None]) -> None:
        self._python, self._script, self._ignore, self._on_step = python, script, ignore, on_step
        self._steps, self._seconds = script.steps or MOST_STEPS, None if script.steps else MOST_SECONDS
        self._slowest = 0.0
        self._done: dict[tuple[frozenset[tuple[str, bytes]], int | None], Trial] = {}
        self.originals: dict[str, bytes] = {}

    @property
    def count(self) -> int:
        return len(self._done)

    def run(self, changed: Mapping[str, bytes], trace: int | None = None) -> Trial:
        if (key := (self._differing(changed), trace)) not in self._done:
            self._done[key] = self._judged(dict(key[0]), trace)
        return self._done[key]

    def has_run(self, changed: Mapping[str, bytes], trace: int | None = None) -> bool:
        return (self._differing(changed), trace) in self._done

    def _differing(self, changed: Mapping[str, bytes]) -> frozenset[tuple[str, bytes]]:
        return frozenset(pair for pair in changed.items() if pair[1] != self.originals[pair[0]])

    def code(self, trial: Trial) -> Code:
        def read(path: str) -> bytes | None:
            if path not in self.originals and os.path.isabs(path):
                with contextlib.suppress(OSError):
                    self.originals[path] = Path(path).read_bytes()
            return trial.changed.get(path, self.originals.get(path))

        return Code(read, trial.rank.tables.sources, trial.analysis.say)

    def _judged(self, changed: dict[str, bytes], trace: int | None) -> Trial:
        began = time.monotonic()
        rank, output = self.watch(changed, trace)
        self._slowest = max(self._slowest, time.monotonic() - began)
        if rank.tables.header.ending == "stopped":  # the others are to run as far, however long that takes
            self._steps, self._seconds = rank.tables.header.steps, None
        report = RunJudge().report(WatchedRun([rank])).ignoring(self._ignore)
        return Trial(changed, rank, report, [self._cause(each, changed) for each in report.findings], output)

    def watch(self, changed: dict[str, bytes], trace: int | None) -> tuple[RankRun, str]:
        collector, script, contents = _Progress(self._on_step), self._script, self.originals | changed
        folders = [os.getcwd(), *[os.path.dirname(os.path.realpath(script.target))] * (not script.is_module)]
        patience = max(10 * self._slowest, _LEAST_PATIENCE) if self._done else None
        with tempfile.TemporaryDirectory(prefix="stopgrad-") as scratch, tempfile.TemporaryFile() as output:
            root = os.path.realpath(scratch)
            make_copy(root, folders, contents)
            script = replace(
                script,
                target=script.target if script.is_module else root + os.path.realpath(script.target),
                arguments=[_in_copy(each, root) for each in script.arguments],
                steps=self._steps,
                trace=trace,
                trial=InCopy(root, [*contents], self._seconds, patience),
            )
            watch_script(self._python, script, collector, False, output.fileno())
            for path in collector.rank.tables.sources.keys() - self.originals.keys():
                with contextlib.suppress(OSError):
                    self.originals[path] = Path(root + path).read_bytes()
            output.seek(max(output.seek(0, os.SEEK_END) - _TAIL, 0))
            return collector.rank, output.read().decode(errors="replace").replace(root, "")

    def _cause(self, finding: Diagnostic, changed: dict[str, bytes]) -> Cause:
        file, line = (finding.source.file, finding.source.line) if finding.source else ("", 0)
        return finding.code, file, line_before(self.originals[file], changed[file], line) if file in changed else line


class _Progress(Collector):
    """Judges nothing while the script runs."""

    def __init__(self, on_step: Callable[[int], None]) -> None:
        super().__init__(None, lambda found: None)
        self._on_step = on_step

    def keep_up(self) -> None:
        self._on_step(self.rank.tables.header.steps)


def _in_copy(argument: str, root: str) -> str:
    """An absolute path, alone or after "=", is to name the copy."""
    match = re.fullmatch(r"([\w.-]+=)?((/[^/]+)/.*)", argument)
    is_path = match and os.path.isdir(match[3]) and match[3] not in ("/dev", "/proc", "/sys")
    return f"{match[1] or ''}{root}{match[2]}" if match and is_path else argument

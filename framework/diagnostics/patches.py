"""Put beside each finding the likeliest edit to the user's source, or the one that `stopgrad fix` has tried."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.report import Report
from framework.ir import Program
from framework.ir.dialect import Terms
from framework.patching.code import Code, frames
from framework.patching.offers import offers
from framework.patching.patch import Patch, encoded

if TYPE_CHECKING:
    from framework.measure.watched import WatchedRun

_MOST_PATCHES = 20


def of_run(report: Report, run: WatchedRun) -> Report:
    tables, header = run.ranks[0].tables, run.ranks[0].tables.header
    command = header.command if header.ranks == 1 else []  # `fix` runs one process
    report = suggested(report, tables.contents, tables.dialect.wording.terms, header.folder, command)
    if (repair := run.repair) is None:
        return report
    old, new = (
        {file: text.encode("latin-1") for file, text in each.items()} for each in (repair.originals, repair.contents)
    )
    tried = replace(Patch.between(repair.title, old, new, header.folder), tried=repair.measured)
    found = [replace(each, patch=tried) if key(each) in repair.cleared else each for each in report.diagnostics]
    return replace(report, diagnostics=found)


def key(finding: Diagnostic) -> str:
    return f"{finding.code} {finding.source}"


def of_step(report: Report, program: Program) -> Report:
    """A step's file keeps the text of the source, but not the working directory, so the script's folder is taken."""
    if program.capture is None or not any(each.remedies for each in report.findings):
        return report
    contents = {file: encoded(text) for file, text in program.sources.items()}
    folder = "".join(os.path.dirname(each.file) for each in frames(program.capture.backward)[-1:])
    return suggested(report, contents, program.dialect.wording.terms, folder, [])


def suggested(report: Report, contents: Mapping[str, bytes], say: Terms, folder: str, command: Sequence[str]) -> Report:
    """`command` holds the words that follow `stopgrad fix`, if they are known."""
    code, wanted = (
        Code(contents.get, contents, say),
        [each for each in report.findings if each.remedies][:_MOST_PATCHES],
    )

    def with_patch(finding: Diagnostic) -> Diagnostic:
        for candidate, changed in offers(code, finding.remedies) if finding in wanted else ():
            patch = Patch.between(candidate.title, contents, changed, folder)
            return replace(finding, patch=replace(patch, command=f"stopgrad fix {shlex.join(command)}" * bool(command)))
        return finding

    return replace(report, diagnostics=[*map(with_patch, report.diagnostics)])

"""What a search has kept and what it has left, as text."""

from __future__ import annotations

import textwrap

from framework.diagnostics.text import diagnostic_text
from framework.fixing import verdict
from framework.fixing.search import MOST_RUNS, Mend, Search
from framework.fixing.trials import Trial
from framework.ir import words
from framework.patching.patch import Patch

_OUTPUT_LINES = 15
_MAY_BE_MEANT = ("gradient-blocked", "not-in-optimizer")


def text(search: Search, first: Trial, patch: Patch) -> str:
    return "\n\n".join([*_kept(search, first, patch), *_left(search), _summary(search, first)])


def _kept(search: Search, first: Trial, patch: Patch) -> list[str]:
    return [*map(_mended, search.kept), patch.shown, before_and_after(search, first)] if search.kept else []


def _mended(mend: Mend) -> str:
    code = mend.finding.code
    lines = [f"fixed[{code}]: {mend.finding.message}", mend.candidate.title]
    lines += [f"works too, and learns less in these steps: {each}" for each in mend.others]
    if code in _MAY_BE_MEANT:
        lines.append(f"If they are meant to stay fixed, leave this edit out: freeze them, or pass --ignore {code}.")
    return "\n   ".join(lines)


def before_and_after(search: Search, first: Trial) -> str:
    lines = [f"before: {verdict.measured(first)}", f"after:  {verdict.measured(search.now)}"]
    if codes := dict.fromkeys(each.finding.code for each in search.kept if each.candidate.changes_loss):
        lines.append(
            f"The edit for {' and '.join(codes)} changes what the loss measures, so the two are not comparable."
        )
    return "\n".join(lines)


def _left(search: Search) -> list[str]:
    now, parts = search.now, []
    for finding in now.report.findings:
        refused = search.refused.get(now.cause(finding), {})
        lines = [f"   tried: {title}, but {reason}" for title, reason in refused.items()]
        nothing = f"the limit of {MOST_RUNS} runs was reached" if search.is_spent else "no mechanical edit fits here"
        parts.append("\n".join([diagnostic_text(finding), *(lines or [f"   tried nothing: {nothing}"])]))
    if now.has_failed and not now.report.findings:
        parts.append("Its output ends:\n" + textwrap.indent("\n".join(now.output.splitlines()[-_OUTPUT_LINES:]), "   "))
    return parts + [
        diagnostic_text(each) for each in now.report.diagnostics if each.severity == "note" and not search.kept
    ]


def _summary(search: Search, first: Trial) -> str:
    report, runs = search.now.report, words.count(search.trials.count, "run")
    footer = [f"note: {each}" for each in report.notes if not search.kept]
    footer += [f"not checked: {each.check} ({each.reason})" for each in report.skipped]
    footer += ["note: line numbers are those of the patched files."] * bool(search.kept and report.findings)
    if search.kept and report.ending == "stopped":
        footer.append("note: the runs were ended early, so the code after the training has not run with this patch.")
    left = words.count(len(report.findings), "finding") + " left" if report.findings else "no finding left"
    if search.kept:
        said = f"A patch of {words.count(len(search.kept), 'edit')}, after {runs}; {left}"
    else:
        said = (
            f"No patch, after {runs}; {left}"
            if first.report.findings
            else "No patch, since there is no error or warning"
        )
    unchecked = ", ".join(dict.fromkeys(each.check for each in report.skipped))
    said += "; the script fails" * search.now.has_failed + f"; not checked: {unchecked}" * bool(unchecked)
    return "\n".join([*footer, f"{said}."])

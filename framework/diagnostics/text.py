"""A report as text for a terminal."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from typing import TYPE_CHECKING

from framework.diagnostics.diagnostic import Diagnostic, Fix

if TYPE_CHECKING:
    from framework.diagnostics.report import Report

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
BAD_ENDINGS = {"failed": "failed", "killed": "was killed", "interrupted": "was interrupted"}
_MOST_SHOWN, _MOST_OPTIONS = 10, 24
_RAISING = ("freed-graph", "overwritten-variable")  # our replay gets past these, and the real call does not


def printable(text: str) -> str:
    """Names come from files: none may send control codes to the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def fix_options(fix: Fix) -> str:
    """The command-line options that apply a fix."""
    option = "--stop" if fix.stop else "--unstop"
    shown = fix.origins if len(fix.origins) <= _MOST_OPTIONS else fix.origins[:3]
    options = " ".join(f"{option}{'=' if name.startswith('-') else ' '}{shlex.quote(name)}" for name in shown)
    return options + f" and {len(fix.origins) - 3:,} more, which --format json lists" * (shown is not fix.origins)


def diagnostic_text(diagnostic: Diagnostic) -> str:
    lines = [f"{diagnostic.severity}[{diagnostic.code}]: {diagnostic.message}"]
    if diagnostic.place:
        lines.append(f"  --> {diagnostic.place}")
    if diagnostic.source and diagnostic.source.code:
        lines.append(f"   | {diagnostic.source.code}")
    lines += [f"   {line}" for line in diagnostic.detail.splitlines()]
    lines += [f"   {each.file}:{each.line}: {each.label}" for each in diagnostic.related]
    if (fix := diagnostic.fix) and not diagnostic.patch:
        lines.append(f"   fix: {fix_options(fix)}   ({fix.effect})")
    if diagnostic.help:
        lines.append(f"   help: {diagnostic.help}")
    if patch := diagnostic.patch:
        lines.append(f"   edit: {patch.title} ({patch.status})")
        lines += [f"     {line}" for line in (*patch.brief, *patch.tried.splitlines())]
    return "\n".join(lines)


def summary(report: Report) -> str:
    """The last line. "No findings" stands alone only when every check ran."""
    counts = Counter(each.severity for each in report.findings)
    found = ", ".join(f"{count} {severity}{'s' * (count != 1)}" for severity, count in counts.items()) or "No findings"
    ignored = f" ({len(report.ignored)} ignored)" if report.ignored else ""
    checks = dict.fromkeys(each.check for each in report.skipped)
    unchecked = f"; not checked: {', '.join(checks)}" if checks else ""
    if report.ending in BAD_ENDINGS:
        return f"{found}{ignored}. The script {BAD_ENDINGS[report.ending]}{unchecked}."
    if not report.backward_builds:
        return f"{found}{ignored}. The backward pass cannot be built{unchecked}."
    if any(each.code in _RAISING for each in report.findings):
        return f"{found}{ignored}. The backward call raises{unchecked}."
    states = Counter(state.state for state in report.parameters.values())
    reached, total = states["learns"] + states["zero"], len(report.parameters) - states["frozen"] - states["statistic"]
    frozen = f"; {states['frozen']} frozen" if states["frozen"] else ""
    return f"{found}{ignored}. {reached} of {total} trainable parameters get a gradient{frozen}{unchecked}."


def report_text(report: Report) -> str:
    by_reason: dict[str, list[str]] = {}
    for each in report.skipped:
        by_reason.setdefault(each.reason, []).append(each.check)
    footer = [f"note: {note}" for note in report.notes]
    footer += [f"not checked: {', '.join(checks)} ({reason})" for reason, checks in by_reason.items()]
    parts = [*map(diagnostic_text, report.diagnostics[:_MOST_SHOWN])]
    if rest := Counter(f"{each.severity}[{each.code}]" for each in report.diagnostics[_MOST_SHOWN:]):
        counted = ", ".join(f"{count:,} {kind}" for kind, count in rest.items())
        parts.append(f"And {rest.total():,} more, which --format json lists: {counted}.")
    return printable("\n\n".join([*parts, "\n".join([*footer, summary(report)])]))

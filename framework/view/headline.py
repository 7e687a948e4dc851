"""The words above a still picture, so that it can be understood by someone who never saw the app."""

from __future__ import annotations

import textwrap

from framework.diagnostics.text import summary
from framework.diagnostics.what_ifs import what_if_notes
from framework.ir import words
from framework.view import spelling
from framework.view.viewer import Viewer

MOST_FINDINGS = 3
MOST_LINES = 8  # of one paragraph


def headline(viewer: Viewer, columns: int) -> list[tuple[str, str]]:
    """Lines of at most `columns` characters, each with its kind: name, text, code, what-if or a severity."""
    report, what_ifs = viewer.report, what_if_notes(viewer.program)
    paragraphs = [("name", viewer.name), ("text", summary(report))]
    paragraphs += [("what-if", note) for note in report.notes if note in what_ifs]
    chosen = [viewer.finding] if viewer.finding else []
    findings = chosen + [each for each in report.findings if each is not viewer.finding]
    for each in findings[:MOST_FINDINGS]:
        first, *rest = each.message.split("\n")
        paragraphs.append((each.severity, f"{each.severity}[{each.code}]: {first}"))
        paragraphs += [
            ("text", " ".join(rest)),
            ("code", each.place),
            ("code", each.source.code if each.source else ""),
        ]
    if left := findings[MOST_FINDINGS:]:
        paragraphs.append(("text", f"And {words.count(len(left), 'more finding')}."))
    lines = []
    for kind, text in paragraphs:
        text = spelling.legible(text)
        width = int(columns * len(text) / (spelling.columns(text) or 1)) or 1
        wrapped = textwrap.wrap(text, width, max_lines=MOST_LINES, placeholder=" …", break_on_hyphens=False)
        lines += [(kind, line) for line in wrapped]
    return lines

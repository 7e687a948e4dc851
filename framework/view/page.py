"""One HTML file with the findings and the canvas. It loads nothing, so the views that it offers are drawn ahead."""

from __future__ import annotations

import copy
import json
from html import escape

from framework.diagnostics import Diagnostic, Report
from framework.diagnostics.text import diagnostic_text, printable, summary
from framework.diagnostics.what_ifs import what_if_notes
from framework.timeline.series import MEASURES
from framework.view import assets
from framework.view.cards import Group
from framework.view.details import Data
from framework.view.viewer import Viewer

MOST_BYTES = 3_000_000  # of views of opened groups
MOST_FINDINGS_DRAWN = 20
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def page(viewer: Viewer, mode: str, goal: Data | None = None, most_bytes: int = MOST_BYTES) -> str:
    report, title = viewer.report, printable(viewer.name)
    if goal is None:
        card = viewer.flows.blamed(viewer.finding) if viewer.finding else None
        goal = {"id": card and card.id}
    views = _views(copy.copy(viewer), most_bytes)
    views["views"]["start"]["variable"] = viewer.variable(goal["variable"]) if goal.get("variable") else None
    data = json.dumps(views | {"mode": mode, "start": goal}, ensure_ascii=False, separators=(",", ":"))
    data = data.replace("<", "\\u003c").encode("utf-8", "backslashreplace").decode()
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>stopgrad: {escape(title)}</title>
<style>{assets.styles()}{assets.read("page.css", "timeline.css")}</style></head>
<body class="stopgrad">
<aside><h1>{escape(title)}</h1>{_findings(report, viewer.finding)}</aside>
<div class="stage-column">{_timeline(viewer)}<main></main></div>
<script type="application/json" id="views">{data}</script>
<script type="module">{assets.script("page.js")}</script>
</body></html>
"""


def _views(viewer: Viewer, most_bytes: int) -> Data:
    """The view as it is, the overview, one for each finding, and one for each group that fits, the nearest first."""
    views: Data = {}
    details: Data = {}

    def keep(name: str) -> int:
        picture = viewer.picture()
        new = {id: each for id, each in picture.pop("details").items() if id not in details}
        details.update(new)
        views[name] = picture
        return len(json.dumps([picture, new]))

    viewer.opened = [*viewer.opened]
    keep("start")
    near = viewer.opened[::-1] + [box for box in viewer.placed()[0].scene.boxes if isinstance(box, Group)]
    viewer.path, viewer.current = (), None
    blamed = []
    for number, diagnostic in enumerate(viewer.report.diagnostics[:MOST_FINDINGS_DRAWN]):
        viewer.overview()
        card, viewer.path = viewer.reveal_finding(diagnostic), diagnostic.path
        blamed.append(card and card.id)
        keep(f"finding{number}")
    viewer.path = ()
    viewer.overview()
    keep(viewer.outline.root.id)
    for group in dict.fromkeys([*near, *viewer.by_level()]):
        if most_bytes <= 0:
            break
        viewer.opened = []
        viewer.reveal(group)
        most_bytes -= max(keep(group.id), 3 * len(viewer.outline.all))  # each view is a pass over the program
    drawn = {id for view in views.values() for id in view["rects"]}
    index = {kind: [each for each in entries if each[1] in drawn] for kind, entries in viewer.index().items()}
    whole = all(id in views for id in viewer.outline.groups)
    return {"views": views, "details": details, "blamed": blamed, "index": index, "whole": whole}


def _timeline(viewer: Viewer) -> str:
    """With both heat maps, of which the style sheet shows the chosen one."""
    if (timeline := viewer.timeline) is None:
        return ""
    choices = "".join(
        f'<label><input type="radio" name="measure" value="{measure}"{" checked" * (measure == timeline.measure)}> '
        f"{name}</label>"
        for measure, name in MEASURES.items()
    )
    pictures = "".join(f'<div class="of-{measure}">{timeline.picture(measure).svg()}</div>' for measure in MEASURES)
    said = "".join(f"<p>{escape(printable(text))}</p>" for text in (*timeline.comparison(), timeline.about_graph()))
    return (
        f'<section class="timeline"><div class="controls">{choices}</div>{pictures}{timeline.strip()}{said}</section>'
    )


def _findings(report: Report, chosen: Diagnostic | None) -> str:
    def paragraph(text: str, kind: str = "remark") -> str:
        return f'<p class="{kind}">{escape(printable(text))}</p>'

    parts = [paragraph(summary(report), "summary")]
    what_ifs = what_if_notes(report.program) if report.program else []
    parts += [paragraph(note, "what-if") for note in report.notes if note in what_ifs]
    parts += [_finding(number, each, each is chosen) for number, each in enumerate(report.diagnostics)]
    parts += [paragraph(note) for note in report.notes if note not in what_ifs]
    for reason in dict.fromkeys(each.reason for each in report.skipped):
        checks = ", ".join(each.check for each in report.skipped if each.reason == reason)
        parts.append(paragraph(f"Not checked: {checks} ({reason})."))
    return "\n".join(parts)


def _finding(number: int, diagnostic: Diagnostic, chosen: bool) -> str:
    head = f"{diagnostic.severity}[{diagnostic.code}]: {diagnostic.message}"
    rest = "\n".join(line.strip() for line in diagnostic_text(diagnostic).removeprefix(head).strip().split("\n"))
    return (
        f'<article class="finding {diagnostic.severity}" data-finding="{number}" aria-current="{str(chosen).lower()}">'
        f"<button>{diagnostic.severity} · {diagnostic.code}</button>"
        f"<p>{escape(printable(diagnostic.message))}</p><pre>{escape(printable(rest))}</pre></article>"
    )

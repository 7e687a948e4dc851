"""A view as a file, or as a notebook's output."""

from __future__ import annotations

from html import escape

from framework.backward.graph import Graph
from framework.diagnostics import Report
from framework.diagnostics.engine import diagnose_graph
from framework.diagnostics.judge import Diagnosis
from framework.diagnostics.run_judge import at_first_finding
from framework.ir import InvalidArgumentError, Program
from framework.view.captions import Side
from framework.view.details import Data
from framework.view.dot_file import dot_file
from framework.view.page import page
from framework.view.svg_file import svg_file
from framework.view.viewer import SIDES, Viewer

FORMATS = {"svg": "image/svg+xml", "dot": "text/vnd.graphviz", "html": "text/html"}
MODES: dict[str, tuple[Side, ...]] = {"forward": ("forward",), "grad": ("grad",), "both": SIDES}
NOTEBOOK_BYTES = 400_000


def export(viewer: Viewer, format: str, mode: str, goal: Data | None = None) -> str:
    """`goal` is where a page looks first, as the canvas takes it. By default that is the chosen finding."""
    for what, given, known in (("format", format, FORMATS), ("mode", mode, MODES)):
        if given not in known:
            raise InvalidArgumentError(f"The {what} of a picture is one of {', '.join(known)}. But received {given!r}.")
    if format == "html":
        return page(viewer, mode, goal)
    return (svg_file if format == "svg" else dot_file)(viewer, MODES[mode])


def render(shown: Diagnosis | Report, format: str = "svg", mode: str = "both", *, name: str = "") -> str:
    """A report's program as the text of an "svg", "dot" or "html" file. The mode is "forward", "grad" or "both".

    `name` is the picture's title, by default that of the program's file.
    """
    viewer = _on_first_finding(shown, name)
    if format != "html":  # nobody can open a group in a still picture
        viewer.open_while_room(viewer.by_level())
    return export(viewer, format, mode)


def notebook_html(shown: Program | Report) -> str:
    """The page in a frame of its own, so that it and the notebook cannot restyle or script each other."""
    if isinstance(shown, Report) and shown.subject is None:
        return f"<pre>{escape(shown.to_text())}</pre>"
    why = "displaying a program does not run it"
    drawn = diagnose_graph(Graph(shown), why_no_run=why) if isinstance(shown, Program) else shown
    viewer = _on_first_finding(drawn)
    content = escape(page(viewer, "forward", most_bytes=NOTEBOOK_BYTES))
    style = f"width:100%;height:{800 if viewer.timeline else 560}px;border:0"
    return f'<iframe title="stopgrad" sandbox="allow-scripts" style="{style}" srcdoc="{content}"></iframe>'


def _on_first_finding(shown: Diagnosis | Report, name: str = "") -> Viewer:
    if isinstance(shown, Report):
        if shown.subject is None:
            raise InvalidArgumentError("A report from a dict or a pickle has no program to draw. Diagnose it again.")
        shown = Diagnosis.of(shown, shown.subject)
    if shown.report.ending and (program := at_first_finding(shown.analysis.program)) is not shown.analysis.program:
        shown = diagnose_graph(Graph(program), thresholds=shown.analysis.thresholds)
    viewer = Viewer(shown, name)
    for first in viewer.report.findings[:1]:
        viewer.reveal_finding(first)
        viewer.finding, viewer.path = first, first.path
    return viewer

"""The page under the toolbar: the graph, and one panel beside it. Only the open panel is computed."""

from __future__ import annotations

from pathlib import Path

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from framework.workbench import Timeline, Workbench, words
from panels import (
    editor,
    findings,
    markup,
    measurements,
    memory,
    notices,
    programs,
    progress,
    session,
    source,
    timeline,
    training,
    variables,
    walkthrough,
)
from panels.graph import show_graph

ICON = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><path d="M1 2h14L8 15z" fill="#1f63d6"/></svg>'
PANELS = {
    "Findings": findings.show,
    "Variables": variables.show,
    "Numbers": measurements.show,
    "Step": walkthrough.show,
    "Train": training.show,
    "Memory": memory.show,
    "Edit": editor.show,
}
_STYLE = f"<style>{Path(__file__).with_name('style.css').read_text(encoding='utf-8')}</style>"


def style() -> None:
    st.html(_STYLE)


def show(bench: Workbench) -> DeltaGenerator | None:
    """Returns the place for a running job's progress."""
    # The same containers on every run: if the canvas moved in the page, it would be mounted afresh.
    centre, side = st.columns([63, 37], gap="small")
    run = timeline.of(bench)
    with centre:
        _heading(bench)
        with st.container(key="timeline"):
            if run:
                session.attempt(lambda: timeline.show(bench, run))
        _graph(bench, run)
    with side, st.container(key="side", gap="xsmall"):
        chosen = session.bound(f"panel-{bench.identity}", bench.view.panel, bench.turn_to)
        with st.tabs([*PANELS], **chosen)[[*PANELS].index(bench.view.panel)]:
            with st.container(key="status", gap="xsmall"):
                notices.show(bench)
                _what_changed(bench)
                waiting = progress.show(bench)
            PANELS[bench.view.panel](bench)
    if run and bench.view.panel == "Findings":
        with side, st.container(key="source"):
            session.attempt(lambda: source.show(bench, run))
    return waiting


def _heading(bench: Workbench) -> None:
    notes, report = bench.version.notes, bench.report
    title = markup.tag("b", notes.title or bench.name, " (edited)" * bool(bench.lesson and bench.edited))
    if notes.question:
        stop = " " if notes.title.endswith((".", "?", "!", ":")) else ". "
        parts = [markup.paragraph(title, markup.tag("b", stop), notes.question)]
    else:
        size = f"   {words.count(report.ops, 'op')}, {words.count(len(report.parameters), 'parameter')}"
        parts = [markup.paragraph(title, f"   {report.notes[0]}" if report.ending else size)]
    if notes.answer:
        parts.append(markup.folded("Show the answer", markup.paragraph(notes.answer)))
    with st.container(key="heading", horizontal=True, wrap=False, gap="xsmall"):
        markup.show(*parts, style="heading")
        programs.close_button(bench)


def _graph(bench: Workbench, run: Timeline | None) -> None:
    view, stepping = bench.view, bench.view.panel == "Step"
    show_graph(
        bench,
        key=bench.identity,
        timeline=run,
        focus=view.finding if view.panel == "Findings" else None,
        focus_nonce=view.flights,
        path=variables.lit_path(bench) if view.panel == "Variables" else (),
        current=walkthrough.current_op(bench) if stepping else None,
        hidden_gradients=stepping and not walkthrough.is_finished(bench),
    )


def _what_changed(bench: Workbench) -> None:
    lines = bench.what_changed()
    if lines or (bench.action and not bench.typist):
        kinds = {kind for kind, _ in lines}
        tone = "warning" if "bad" in kinds else "good" if "good" in kinds else "neutral"
        shown = sorted(lines, key=lambda line: line[0] != "bad")[:6] if len(lines) > 6 else lines
        sentences = [markup.signed(kind, sentence) for kind, sentence in shown]
        if len(shown) < len(lines):
            sentences.append(markup.hint(f"And {len(lines) - len(shown)} more changes."))
        markup.show(markup.box(tone, markup.paragraph(markup.tag("b", bench.action)), *sentences), style="changes")

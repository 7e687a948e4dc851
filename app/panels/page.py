"""The page under the toolbar: the graph, and one panel beside it. Only the open panel is computed."""

from __future__ import annotations

from pathlib import Path

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from framework.workbench import Workbench, words
from panels import (
    editor,
    findings,
    markup,
    measurements,
    memory,
    progress,
    session,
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
    with centre:
        _heading(bench)
        _graph(bench)
    with side, st.container(key="side", gap="xsmall"):
        chosen = session.bound("panel", bench.view.panel, lambda panel: setattr(bench.view, "panel", panel))
        with st.tabs([*PANELS], **chosen)[[*PANELS].index(bench.view.panel)]:
            with st.container(key="status", gap="xsmall"):
                _refusal()
                _what_changed(bench)
                waiting = progress.show(bench)
            PANELS[bench.view.panel](bench)
    return waiting


def _heading(bench: Workbench) -> None:
    if lesson := bench.lesson:
        question = markup.paragraph(
            markup.tag("b", lesson.title, " (edited). " if bench.edited else ". "), lesson.question
        )
        markup.show(question, markup.folded("Show the answer", markup.paragraph(lesson.answer)), style="heading")
    else:
        report = bench.report
        size = f"   {words.count(report.ops, 'op')}, {words.count(len(report.parameters), 'parameter')}"
        markup.show(markup.paragraph(markup.tag("b", bench.name), size), style="heading")


def _graph(bench: Workbench) -> None:
    view, stepping = bench.view, bench.view.panel == "Step"
    show_graph(
        bench,
        key=bench.identity,
        on_toggle=session.guarded(bench.toggle),
        focus=view.finding if view.panel == "Findings" else None,
        focus_nonce=view.flights,
        path=variables.lit_path(bench) if view.panel == "Variables" else (),
        current=walkthrough.current_op(bench) if stepping else None,
        hidden_gradients=stepping and not walkthrough.is_finished(bench),
    )


def _refusal() -> None:
    if refusal := session.refusal():
        with st.container(horizontal=True, wrap=False, gap="xsmall"):
            markup.show(markup.box("error", markup.signed("error", refusal)), style="refusal")
            st.button("Dismiss", type="tertiary", on_click=session.dismiss_refusal)


def _what_changed(bench: Workbench) -> None:
    if lines := bench.what_changed():
        kinds = {kind for kind, _ in lines}
        tone = "warning" if "bad" in kinds else "good" if "good" in kinds else "neutral"
        shown = sorted(lines, key=lambda line: line[0] != "bad")[:6] if len(lines) > 6 else lines
        sentences = [markup.signed(kind, sentence) for kind, sentence in shown]
        if len(shown) < len(lines):
            sentences.append(markup.hint(f"And {len(lines) - len(shown)} more changes."))
        markup.show(markup.box(tone, markup.paragraph(markup.tag("b", bench.action)), *sentences), style="changes")

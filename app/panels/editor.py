"""Edit a hand-written program. The graph follows the typing, and keeps the last good version through a mistake."""

from __future__ import annotations

from pathlib import Path

import streamlit as st

from framework.workbench import Workbench, edit, open_text, summary
from panels import markup, session

_SCRIPT, _STYLE = (Path(__file__).with_suffix(kind).read_text(encoding="utf-8") for kind in (".js", ".css"))
_STARTER = 'x = data(shape=[4, 8], init="normal")\nw = parameter(shape=[8, 2])\nloss = mean(matmul(x, w))\n'


def show(bench: Workbench) -> None:
    if bench.code is None:
        markup.show(markup.paragraph("Only a program in the text form can be edited, such as a lesson."))
        st.button("Close this program and write a new one", on_click=_start_new)
        return
    key, line = f"editor-{bench.identity}", getattr(bench.mistake, "line", None)
    text = bench.code if bench.draft is None else bench.draft
    blamed = [each.source.line for each in bench.report.findings if each.source]
    st.components.v2.component("stopgrad_editor", js=_SCRIPT, css=_STYLE)(
        key=key,
        data={"text": text, "mistake": line, "blamed": [] if bench.mistake else blamed},
        on_text_change=lambda: edit(bench, st.session_state[key]["text"]),
    )
    if bench.mistake:
        kept = markup.hint("The graph shows the last version without a mistake.")
        markup.show(markup.box("error", markup.signed("error", bench.mistake.message), kept), style="mistake")
    else:
        lines = [
            markup.signed(each.severity, f"Line {each.source.line}: " if each.source else "", each.message)
            for each in bench.report.findings[:5]
        ]
        verdict = markup.signed("neutral" if bench.report.skipped else "good", summary(bench.report))
        markup.show(*lines or [verdict], style="verdict")
    markup.show(
        markup.hint(
            "Python syntax, parsed and never run. Declare inputs with data(shape=…) or data(value=…) and weights with "
            "parameter(…), call any op of the registry, and name the result loss."
        )
    )
    with st.container(horizontal=True, gap="xsmall"):
        st.download_button("Download the text", markup.label(text), "program.sg", on_click="ignore")
        if bench.lesson and (bench.edited or bench.mistake):
            st.button("Discard my edits", on_click=_discard, args=(bench.lesson.name,))


def _discard(lesson: str) -> None:
    session.open_lesson(lesson)
    session.current().view.panel = "Edit"


def _start_new() -> None:
    bench = open_text(_STARTER, "program.sg")
    bench.view.panel = "Edit"
    session.open_bench(bench)

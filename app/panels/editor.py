"""Edit a hand-written program. The graph follows the typing, and keeps the last good version through a mistake."""

from __future__ import annotations

from pathlib import Path

import streamlit as st

from framework.formats.text import read_text
from framework.ir import EnforceNotMet, Program
from panels import markup, session
from panels.workbench import Workbench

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
        markup.show(*lines or [markup.signed("good", "No findings.")], style="verdict")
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


def edit(bench: Workbench, text: str | None) -> None:
    if not isinstance(text, str):
        return
    bench.draft, bench.mistake = None, None
    if text == bench.code:
        return
    try:
        program = read_text(text, next(iter(bench.program.sources)))
        _carry_over(bench, program)
        bench.replace(program)
    except EnforceNotMet as error:
        bench.draft, bench.mistake = text, error
    else:
        bench.edited = bench.lesson is None or text != bench.lesson.code


def _carry_over(bench: Workbench, edited: Program) -> None:
    """What the text does not say outlives an edit: uploaded and made-up values, and the flags of a saved form."""
    old = bench.program
    edited.without_grad_maker = {*old.without_grad_maker}
    try:
        as_written = read_text(bench.code or "", next(iter(old.sources)))
    except EnforceNotMet:  # a saved form may hold any text
        return
    blocks = [each.global_block() for each in (old, as_written, edited)]
    for name in blocks[0].vars.keys() & blocks[1].vars.keys() & blocks[2].vars.keys():
        was, written, var = (block.vars[name] for block in blocks)
        if (was in bench.as_opened) != written.stop_gradient:
            var.stop_gradient = was in bench.as_opened
        is_random = name in old.random_values
        # The text's own value gives way only to a real one, and only if it was drawn at random.
        is_given = all(
            name not in each.values or (name in each.random_values and not is_random) for each in (as_written, edited)
        )
        if name in old.values and is_given and (var.shape, var.dtype) == (was.shape, was.dtype):
            edited.values[name] = old.values[name]
            edited.random_values = edited.random_values | {name} if is_random else edited.random_values - {name}


def _discard(lesson: str) -> None:
    session.open_lesson(lesson)
    session.current().view.panel = "Edit"


def _start_new() -> None:
    bench = Workbench(read_text(_STARTER, "program.sg"), "program.sg")
    bench.view.panel = "Edit"
    session.open_bench(bench)

"""Edit a hand-written program. The graph follows the typing, and keeps the last good version through a mistake."""

from __future__ import annotations

import json
from pathlib import Path, PurePath
from typing import Any

import streamlit as st

from framework.workbench import Workbench, edit, editing, printable, summary
from panels import markup, programs, session

_SCRIPT, _STYLE = (Path(__file__).with_suffix(kind).read_text(encoding="utf-8") for kind in (".js", ".css"))
_SYNTAX = (
    "Python, parsed and never run: type it as in PyTorch, NumPy or Paddle, or use data(…), parameter(…) and the ops "
    "of the registry. Name the result loss. Tab indents, and Escape leaves the editor."
)


def show(bench: Workbench) -> None:
    if bench.version.text is None:
        markup.show(markup.paragraph("Only a program in the text form can be edited, such as a lesson."))
        st.button("Write a new program", on_click=session.guarded(programs.start_new))
        return
    _editor(bench)
    _verdict(bench)
    _toggles(bench)
    markup.show(markup.hint(_SYNTAX))
    with st.container(horizontal=True, gap="xsmall"):
        text, name = editing.download(bench), PurePath(markup.label(bench.name))
        st.download_button("Download the text", text.encode(errors="replace"), f"{name.stem}.sg", on_click="ignore")
        if bench.edited:
            st.button("Discard my edits", on_click=session.guarded(editing.discard_edits), args=(bench,))
    _notes(bench)


def _editor(bench: Workbench) -> None:
    key, draft = f"editor-{bench.identity}", bench.version.draft
    data = {
        "program": bench.identity,
        "text": bench.typed,
        "ticket": st.session_state.get("typed-ticket"),
        "mistake": draft and draft.line,
        "blamed": [] if draft else [each.source.line for each in bench.report.findings if each.source],
    }
    st.components.v2.component("stopgrad_editor", js=_SCRIPT, css=_STYLE)(
        key=key,
        data={"json": json.dumps(data)},
        on_typed_change=session.guarded(lambda: _take(bench, session.sent(key, "typed"))),
    )


def _take(bench: Workbench, typed: Any) -> None:
    match typed:
        case {"text": str(text), "caret": int(caret), "ticket": str(ticket), "base": str(base)}:
            st.session_state["typed-ticket"] = ticket
            is_stale = bench.typist not in ("", session.tab()) and bench.typed not in (base, text)
            edit(bench, text, caret, session.tab())
            if is_stale:
                bench.name_last_step("Replaced what was typed in another tab. Undo brings that back.")


def _verdict(bench: Workbench) -> None:
    if draft := bench.version.draft:
        kept = markup.hint("The graph shows the last version without a mistake.")
        return markup.show(markup.box("error", markup.signed("error", draft.message), kept), style="mistake")
    lines = [
        markup.signed(each.severity, f"Line {each.source.line}: " if each.source else "", each.message)
        for each in bench.report.findings[:5]
    ]
    lines = lines or [markup.signed("neutral" if bench.report.skipped else "good", summary(bench.report))]
    lines += [markup.signed("note", note) for note in bench.program.notes[:5]]
    if session.desk().entries[bench.identity].shelved.needs_file:
        lines.append(markup.signed("warning", "This text is too long to survive a restart of the server. Download it."))
    markup.show(*lines, style="verdict")


def _toggles(bench: Workbench) -> None:
    waiting = [f"A toggle waits for its line to come back: {each.statement}" for each in bench.version.waiting[-3:]]
    if waiting:
        markup.show(*map(markup.hint, waiting), style="waiting")
    if lines := editing.toggle_lines(bench):
        text = printable("\n".join(lines))
        markup.show(markup.hint("Your toggles apply on top of the text:"), markup.tag("pre", text), style="toggles")
        write = session.guarded(editing.write_toggles)
        st.button("Write them into the text", on_click=write, args=(bench,), disabled=bench.version.draft is not None)


def _notes(bench: Workbench) -> None:
    """Folded on a lesson, and on a link from a teacher, since the answer is in it."""
    notes = bench.version.notes
    with (
        st.expander("Title, question and answer", expanded=not bench.original.version.notes.answer),
        st.container(key="notes"),
    ):
        for which, widget in (("title", st.text_input), ("question", st.text_area), ("answer", st.text_area)):
            tell = lambda text, which=which: editing.set_note(bench, which, text, session.tab())  # noqa: E731
            widget(which.capitalize(), **session.bound(f"{which}-{bench.identity}", getattr(notes, which), tell))

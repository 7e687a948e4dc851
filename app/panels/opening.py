"""Open uploaded files or pasted text. A bad one leaves the open program as it is."""

from __future__ import annotations

import streamlit as st

from framework import EnforceNotMet, FormatError, NotFoundError
from framework.formats import load_files
from framework.workbench import Workbench, add_values, holds_only_values
from panels import session, uploads

MENU = "menu-open"


def show(bench: Workbench) -> None:
    with st.container(width=520):
        uploads.uploader(
            "A Paddle program (.pdmodel, \\_\\_model\\_\\_, .json) with any weights, an archive, a text program (.sg) "
            "or a saved step (.stopgrad). Choose several files together.",
            "program",
            lambda files: open_files(bench, files),
        )
        with st.form("paste", border=False):
            label = "Or paste a printed Paddle program, or one in the text form"
            st.text_area(label, key="pasted", height=130, persist_state="session")  # a refused text can be mended
            st.form_submit_button("Open the text", on_click=session.guarded(_open_pasted))
        st.caption("For PyTorch, run `stopgrad capture -o step.stopgrad train.py` and open that. No upload is run.")


def open_files(bench: Workbench, files: dict[str, bytes]) -> None:
    st.session_state[MENU] = False
    try:
        program = load_files(files)
    except FormatError as error:
        if not holds_only_values(error) or bench.lesson or not (bench.without_value or bench.program.random_values):
            raise
        return _add_to_open_program(bench, files, error)
    name = next(iter(files)) if len(files) == 1 or program.origin is None else program.origin.file_name
    session.open_bench(Workbench(program, name))


def _add_to_open_program(bench: Workbench, files: dict[str, bytes], refusal: FormatError) -> None:
    try:
        add_values(bench, files)
    except NotFoundError:
        raise FormatError(f"{refusal.message} It names no weight or feed of the open program.") from None
    except EnforceNotMet as error:
        raise FormatError(f"These values do not fit the open program. {error.message}") from None
    st.toast("The open program now has these values.")


def _open_pasted() -> None:
    st.session_state[MENU] = False
    if not st.session_state.pasted.strip():
        raise FormatError("The text box is empty. Paste a program into it first.")
    program = load_files({"pasted": st.session_state.pasted.encode("utf-8", "replace")})
    session.open_bench(Workbench(program, "Pasted program"))
    st.session_state.pasted = ""

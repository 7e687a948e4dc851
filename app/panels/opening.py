"""Open uploaded files or pasted text. A bad one leaves the open program as it is."""

from __future__ import annotations

import streamlit as st

from framework import EnforceNotMet, FormatError, NotFoundError
from framework.formats import load_files
from framework.workbench import Workbench, add_values, holds_only_values
from panels import markup, session, uploads

_IS_OPEN, _AWAITS_FILES = "menu-open", "awaits-files"


def button() -> None:
    is_open = st.session_state.get(_IS_OPEN, False)
    st.button("Open your file", key="open-menu", type="primary", on_click=set_open, args=(not is_open,))


def set_open(is_open: bool) -> None:
    st.session_state[_IS_OPEN] = is_open
    st.session_state[_AWAITS_FILES] = is_open or st.session_state.get(_AWAITS_FILES, False)


def show(bench: Workbench) -> None:
    """Not a popover: closing one takes its uploader away, and the upload with it. style.css hides this while idle."""
    with st.container(key="opening", gap="xsmall"):
        if st.session_state.get(_AWAITS_FILES):
            uploads.uploader(
                "A Paddle program (.pdmodel, \\_\\_model\\_\\_, .json) with any weights, an archive, a text program "
                "(.sg), a saved step or run (.stopgrad), or feeds and weights for the open program. Choose several "
                "files together.",
                lambda files: open_files(bench, files),
            )
        if st.session_state.get(_IS_OPEN):
            with st.form("paste", border=False):
                label = "Or paste a printed Paddle program, or one in the text form"
                st.text_area(label, key="pasted", height=130, persist_state="session")  # a refused text can be mended
                st.form_submit_button("Open the text", on_click=session.guarded(_open_pasted))
            how = "For a script, run stopgrad watch -o run.stopgrad train.py and open that. No upload is run."
            markup.show(markup.hint(how), style="menu-is-open")
            st.button("Close this menu", key="close-opening", on_click=set_open, args=(False,))


def open_files(bench: Workbench, files: dict[str, bytes]) -> None:
    st.session_state[_IS_OPEN] = st.session_state[_AWAITS_FILES] = False
    try:
        program = load_files(files)
    except FormatError as error:
        if not holds_only_values(error):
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


def _open_pasted() -> None:
    set_open(False)
    if not st.session_state.pasted.strip():
        raise FormatError("The text box is empty. Paste a program into it first.")
    program = load_files({"pasted": st.session_state.pasted.encode("utf-8", "replace")})
    session.open_bench(Workbench(program, "Pasted program"))
    st.session_state.pasted = ""

"""Open uploaded files or pasted text. A bad one leaves the open program as it is."""

from __future__ import annotations

from contextlib import suppress

import streamlit as st

from framework.formats import load_files
from framework.ir import EnforceNotMet, FormatError
from panels import session, uploads
from panels.workbench import Workbench

MENU = "menu-open"


def show(bench: Workbench) -> None:
    with st.container(width=520):
        uploads.uploader(
            "A Paddle program (.pdmodel, \\_\\_model\\_\\_, .json) with any weights, an archive, a text program (.sg) "
            "or a saved step (.stopgrad). Choose several files together.",
            "program",
            lambda files: _open(bench, files),
        )
        with st.form("paste", border=False):
            st.text_area("Or paste a printed Paddle program, or one in the text form", key="pasted", height=130)
            st.form_submit_button("Open the text", on_click=session.guarded(_open_pasted))
        st.caption("For PyTorch, run `stopgrad capture -o step.stopgrad train.py` and open that. No upload is run.")


def _open(bench: Workbench, files: dict[str, bytes]) -> None:
    st.session_state[MENU] = False
    try:
        program = load_files(files)
    except FormatError:
        if bench.lesson is None and (bench.without_value or bench.program.random_values):
            with suppress(EnforceNotMet):  # they may be the weights that the open program is waiting for
                uploads.add_values(bench, files)
                st.toast("The open program now has these values.")
                return
        raise
    name = next(iter(files)) if len(files) == 1 or program.origin is None else program.origin.file_name
    session.open_bench(Workbench(program, name))


def _open_pasted() -> None:
    st.session_state[MENU] = False
    program = load_files({"pasted": st.session_state.pasted.encode("utf-8", "replace")})
    session.open_bench(Workbench(program, "Pasted program"))

"""Open uploaded files or pasted text. A bad one leaves the open program as it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from framework.formats import load_files
from framework.ir import FormatError
from panels import session
from panels.workbench import Workbench

MENU = "menu-open"


def show(bench: Workbench) -> None:
    with st.container(width=520):
        uploader(
            "A Paddle program (.pdmodel, \\_\\_model\\_\\_, .json) with any weights, an archive, a text program (.sg) "
            "or a saved step (.stopgrad). Choose several files together.",
            "program",
            lambda files: _open(bench, files),
        )
        with st.form("paste", border=False):
            st.text_area("Or paste a printed Paddle program, or one in the text form", key="pasted", height=130)
            st.form_submit_button("Open the text", on_click=session.guarded(_open_pasted))
        st.caption(
            "For PyTorch, run `stopgrad capture -o step.stopgrad train.py` and open that. No upload is ever run."
        )


def uploader(label: str, name: str, receive: Callable[[dict[str, bytes]], None]) -> None:
    """Hands over each batch of files and empties itself, so that the next program is not mixed with the last."""
    key = f"upload-{name}-{st.session_state.get('uploads', 0)}"

    def take() -> None:
        uploads = st.session_state[key]
        if not uploads:
            return
        st.session_state.uploads = st.session_state.get("uploads", 0) + 1
        st.session_state[MENU] = False
        files = {upload.name: upload.getvalue() for upload in uploads}
        context = get_script_run_ctx()
        # Streamlit would hold every upload until the visitor leaves.
        if context and (remove := getattr(context.uploaded_file_mgr, "remove_file", None)):
            for upload in uploads:
                remove(context.session_id, upload.file_id)
        if len(files) < len(uploads):
            raise FormatError("Two of these files have the same name. Open one model's files at a time.")
        receive(files)

    st.file_uploader(label, accept_multiple_files=True, key=key, on_change=session.guarded(take))


def with_weights(bench: Workbench, files: Mapping[str, bytes]) -> Workbench | None:
    """The uploaded program again, with its toggles, if `files` give it values that it lacked."""
    together = {**bench.files, **files}
    if not bench.files or bench.edited:
        return None
    program = load_files(together)
    if not program.values.keys() - (bench.program.values.keys() - bench.program.random_values):
        return None
    program.without_grad_maker = {*bench.program.without_grad_maker}
    opened = Workbench(program, bench.name, files=together)
    opened.feed, opened.loss, opened.view.panel = bench.feed, bench.loss, bench.view.panel
    opened.thresholds, opened.device = bench.thresholds, bench.device
    opened.inputs_changed()
    opened.restore(bench.flags())
    return opened


def _open(bench: Workbench, files: dict[str, bytes]) -> None:
    try:
        program = load_files(files)
    except FormatError:
        with suppress(FormatError):
            if completed := with_weights(bench, files):
                return session.open_bench(completed)
        raise
    name = next(iter(files)) if len(files) == 1 or program.origin is None else program.origin.file_name
    session.open_bench(Workbench(program, name, files=files))


def _open_pasted() -> None:
    st.session_state[MENU] = False
    files = {"pasted": st.session_state.pasted.encode("utf-8", "replace")}
    session.open_bench(Workbench(load_files(files), "Pasted program", files=files))

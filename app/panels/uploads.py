"""Take uploaded files from the browser."""

from __future__ import annotations

from collections.abc import Callable

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx
from streamlit.runtime.uploaded_file_manager import UploadedFile

from framework import FormatError
from panels import session


def uploader(label: str, receive: Callable[[dict[str, bytes]], None]) -> None:
    """Hands over each batch of files and empties itself, so that the next program is not mixed with the last."""
    key = f"upload-{st.session_state.get('uploads', 0)}"

    def on_change() -> None:
        # A click that left the browser before the new page arrived still names the files, which are gone by now.
        if uploads := [each for each in st.session_state.get(key) or () if isinstance(each, UploadedFile)]:
            take(uploads)

    @session.guarded
    def take(uploads: list[UploadedFile]) -> None:
        st.session_state.uploads = st.session_state.get("uploads", 0) + 1
        # Browsers send a quote in a file's name as %22.
        files = {upload.name.replace("%22", '"'): upload.getvalue() for upload in uploads}
        context = get_script_run_ctx()
        # Streamlit would hold every upload until the visitor leaves.
        if context and (remove := getattr(context.uploaded_file_mgr, "remove_file", None)):
            for upload in uploads:
                remove(context.session_id, upload.file_id)
        if len(files) < len(uploads):
            raise FormatError("Two of these files have the same name. Open one model's files at a time.")
        receive(files)

    st.file_uploader(label, accept_multiple_files=True, key=key, on_change=on_change)

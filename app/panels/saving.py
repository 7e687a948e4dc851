"""Downloads of the program with its toggles, and the link to a sample."""

from __future__ import annotations

import json
from pathlib import PurePath

import streamlit as st

from framework import FormatError
from framework.formats import to_bytes, to_paddle
from framework.workbench import Workbench
from panels import link, markup


def show(bench: Workbench) -> None:
    stem, report = PurePath(markup.label(bench.name)).stem, bench.report
    with st.container(width=400, gap="xsmall"):
        st.download_button("Saved form (.stopgrad)", lambda: saved_form(bench), f"{stem}.stopgrad", on_click="ignore")
        st.caption("The program, its toggles and its tensors. It opens here and on the command line.")
        _paddle_file(bench)
        st.download_button(
            "Findings (.json)",
            lambda: json.dumps(report.to_dict(), indent=2),
            f"{stem}.findings.json",
            on_click="ignore",
        )
        if address := link.address(bench):
            st.caption("A link to this sample with its toggles:")
            st.code(address, language=None, wrap_lines=True)
        else:
            st.caption("A link can carry only an unedited sample. To share this program, send its saved form.")


def saved_form(bench: Workbench) -> bytes:
    program = bench.program.clone()
    program.loss = bench.loss or program.loss
    return to_bytes(program)


def _paddle_file(bench: Workbench) -> None:
    label = "Paddle file with the toggles"
    try:
        name, content = to_paddle(bench.program)
    except FormatError as error:
        st.button(label, disabled=True)
        markup.show(markup.hint(error.message))
    else:
        st.download_button(label, content, markup.label(name), on_click="ignore")
        st.caption("Only the flags differ from the original, so Paddle loads it with the same weights.")

"""Downloads of the program with its toggles, and its link."""

from __future__ import annotations

import json
from pathlib import PurePath

import streamlit as st

from framework import FormatError
from framework.formats import how_to_load, to_bytes, to_paddle
from framework.workbench import Workbench, editing
from panels import address, markup, programs, session


def show(bench: Workbench) -> None:
    stem, report = PurePath(markup.label(bench.name)).stem, bench.report
    with st.container(width=440, gap="xsmall"):
        st.download_button("Saved form (.stopgrad)", lambda: saved_form(bench), f"{stem}.stopgrad", on_click="ignore")
        what = "This step's graph, not the whole run," if bench.version.moment else "The program"
        st.caption(f"{what} with its toggles, its tensors, and its source's lines and paths.")
        _paddle_file(bench)
        st.download_button(
            "Findings (.json)",
            lambda: json.dumps(report.to_dict(), indent=2),
            f"{stem}.findings.json",
            on_click="ignore",
        )
        _link(bench)


def saved_form(bench: Workbench) -> bytes:
    program, version = bench.program.clone(), bench.version
    program.loss = version.loss or program.loss
    if version.text is not None:
        program.sources = dict.fromkeys(program.sources, editing.told(version.text, version))
    return to_bytes(program)


def _link(bench: Workbench) -> None:
    version = bench.version
    if link := address.link(bench):
        said = f"A link to this program with its toggles. It opens on {bench.view.panel}."
        said += " Values from files, and made-up ones, are not in it." * bool(version.given)
        said += " It holds the last version without a mistake." * bool(version.draft)
        st.caption(said)
        st.code(link, language=None)
    elif not bench.is_upload:
        st.caption("This program is too long for a link. Send its saved form.")
    else:
        st.caption("A link never carries an upload. To share this program, send its saved form.")
        if version.text is not None:
            text = editing.told(editing.text_with_toggles(bench), version)
            copy = session.guarded(programs.start_new)
            st.button("Make a copy that a link can carry", on_click=copy, args=(text,), disabled=bool(version.draft))


def _paddle_file(bench: Workbench) -> None:
    label = "Paddle file with the toggles"
    try:
        name, content = to_paddle(bench.program)
    except FormatError as error:
        st.button(label, disabled=True)
        markup.show(markup.hint(error.message))
    else:
        st.download_button(label, content, markup.label(name), on_click="ignore")
        text, _, code = how_to_load(bench.program).partition("\n\n")
        markup.show(markup.hint(text), style="how-to-load")
        if code:
            st.code(markup.label(code))

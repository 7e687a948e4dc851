"""A run's source beside its graph, with the blamed line marked and the related ones linked."""

from __future__ import annotations

import json
from pathlib import Path

import streamlit as st

from framework.workbench import Timeline, Workbench, watched
from panels import markup

_SCRIPT, _STYLE = markup.script("source.js"), Path(__file__).with_suffix(".css").read_text(encoding="utf-8")


def show(bench: Workbench, timeline: Timeline) -> None:
    data = watched.source_view(bench, timeline) | {"flights": bench.view.flights}
    source = st.components.v2.component("stopgrad_source", js=_SCRIPT, css=_STYLE)
    source(key=f"source-{bench.identity}", data={"json": json.dumps(data)})

"""The table of parameters, those without a gradient first."""

from __future__ import annotations

import math

import streamlit as st

from framework.workbench import Workbench, number_text
from panels import markup

ROWS = 15
# By state, in the order of the table.
_STATES = {
    "error": ("error", "none: behind a missing grad maker"),
    "blocked": ("error", "none: blocked"),
    "unused": ("warning", "none: unused"),
    "zero": ("warning", "always zero"),
    "learns": ("good", "gets a gradient"),
    "frozen": ("neutral", "none: frozen"),
    "statistic": ("neutral", "none: a statistic"),
}


def show(bench: Workbench) -> None:
    report, order = bench.report, [*_STATES]
    if not report.parameters:
        return
    # Within a state, in the order in which the program reads them.
    read_at = bench.answers.first_reads()
    states = sorted(
        report.parameters.items(), key=lambda item: (order.index(item[1].state), read_at.get(item[0], math.inf))
    )
    shown, first = states, 0
    markup.show(markup.heading("Parameters"))
    if len(states) > ROWS:
        wanted = st.text_input(
            "Filter the parameters",
            key=f"filter-{bench.identity}",
            placeholder=f"Filter {len(states):,} parameters by name",
            label_visibility="collapsed",
        )
        shown = [item for item in states if wanted.strip().lower() in item[0].lower()]
    place = st.empty()
    if (pages := -(-len(shown) // ROWS)) > 1:
        first = (st.pagination(pages, key=f"parameters-{bench.identity}-{pages}") - 1) * ROWS
    measured = any(state.norm is not None for _, state in states)
    rows = []
    for name, state in shown[first : first + ROWS]:
        kind, text = _STATES[state.state]
        if state.gradient and not report.backward_builds:
            kind, text = "neutral", "reached, once the error is cleared"
        elif state.state == "learns" and state.norm is not None and not 0 < state.norm < math.inf:
            kind, text = ("warning", "zero in this run") if state.norm == 0 else ("error", "not finite")
        norm = markup.tag("span", "" if state.norm is None else number_text(state.norm), style="nowrap")
        rows.append([markup.tag("code", name), markup.signed(kind, text), *([norm] if measured else [])])
    with place:
        markup.show(markup.table(["name", "gradient", *(["norm"] if measured else [])], rows), style="parameters")

"""A run's numbers: gradient flow by depth, norms, the terms of the loss and a finite-difference check."""

from __future__ import annotations

import math
from typing import Any

import streamlit as st

from framework.workbench import Workbench, check_gradient, number_text, read_thresholds, words
from panels import charts, markup, session, values
from panels.markup import tag

ROWS = 30


def show(bench: Workbench) -> None:
    numbers = bench.report.numbers
    values.label_random(bench)
    if numbers is None or not numbers.gradients:
        values.explain_absence(bench)
    else:
        _flow(bench)
    _thresholds(bench)
    for title, section, ready in (
        ("Gradient norm of each variable", _norms, numbers is not None and bool(numbers.gradients)),
        ("Terms of the loss", _terms, bench.report.loss is not None),
        ("Finite-difference check", _check, bench.can_run and bench.report.backward_builds),
        ("Your own feeds and weights", values.upload, True),
    ):
        if ready and (expander := st.expander(title, key=f"section-{title}", on_change="rerun")).open:
            with expander:
                section(bench)


def _flow(bench: Workbench) -> None:
    report = bench.report
    rows = bench.answers.gradient_flow()
    drawn = [row for row in rows if 0 < row[2] < math.inf]
    loss = report.numbers.loss if report.numbers else None
    parts = [markup.heading("Gradient flow by depth")]
    said = "Each dot is a parameter." if rows else "Depth needs every op's gradient, which only a traced step has."
    parts += [markup.hint(f"The loss is {number_text(loss)}. {said}")] if loss is not None else []
    names = {row[0] for row in drawn}
    if others := [name for name, state in report.parameters.items() if state.norm is not None and name not in names]:
        parts.append(markup.hint(f"Not drawn, because the gradient is zero or not finite: {words.listing(others)}."))
    markup.show(*parts)
    if drawn:
        charts.gradient_flow(drawn, bench.thresholds)


def _thresholds(bench: Workbench) -> None:
    def setter(which: str) -> Any:
        return lambda value: _set_threshold(bench, which, value)

    with st.container(horizontal=True, wrap=False):
        for which, label in (("vanishing", "Vanishing: norm below"), ("exploding", "Exploding: norm above")):
            shown = f"{getattr(bench.thresholds, which):g}"
            st.text_input(label, **session.bound(f"threshold-{which}", shown, setter(which)))


def _set_threshold(bench: Workbench, which: str, text: str) -> None:
    bench.set_thresholds(read_thresholds(bench.thresholds, **{which: text}))


def _norms(bench: Workbench) -> None:
    numbers = bench.report.numbers
    assert numbers is not None
    wanted = st.text_input("Filter by name", key=f"norms-{bench.identity}").strip().lower()
    found = [(name, stats) for name, stats in numbers.gradients.items() if wanted in name.lower()]
    place, pages = st.empty(), -(-len(found) // ROWS)
    first = (st.pagination(pages, key=f"norms-{bench.identity}-{pages}") - 1) * ROWS if pages > 1 else 0
    rows = [
        [tag("code", name), *(tag("span", each, style="nowrap") for each in _norm_and_range(s))]
        for name, s in found[first : first + ROWS]
    ]
    with place:
        markup.show(markup.table(["variable", "gradient norm", "min", "max"], rows), style="norms")


def _norm_and_range(stats: Any) -> list[str]:
    return [number_text(stats.norm), *(number_text(each) * stats.has_range for each in (stats.low, stats.high))]


def _terms(bench: Workbench) -> None:
    rows = [
        [
            tag("code", term.name),
            tag("span", "" if term.value is None else number_text(term.value), style="nowrap"),
            words.listing(term.parameters, most=12) or markup.signed("warning", "no parameter"),
        ]
        for term in bench.answers.terms()
    ]
    markup.show(markup.table(["term", "value", "its gradient reaches"], rows), style="terms")


def _check(bench: Workbench) -> None:
    with st.container(horizontal=True, wrap=False, vertical_alignment="bottom"):
        name = st.selectbox("Parameter", [*bench.answers.first_reads()], format_func=markup.label, key="checked")
        st.button("Check", on_click=session.guarded(check_gradient), args=(bench, name), disabled=name is None)
    check = bench.now.check
    if check and check.parameter == name:
        kind = "good" if check.agrees and not check.causes else "warning"
        rows = [[position, *(number_text(each, 6) for each in pair)] for position, *pair in check.rows]
        table = markup.table(["element", "backward pass", "finite difference"], rows)
        markup.show(markup.box(kind, markup.signed(kind, check)), table, style="check")

"""Some steps of gradient descent on the program as it is and as it was, side by side."""

from __future__ import annotations

import math
from functools import partial

import streamlit as st

from framework.workbench import MOST_STEPS, Workbench, number_text, train
from panels import charts, markup, session, values


def show(bench: Workbench) -> None:
    markup.show(
        markup.hint(
            "Gradient descent on one batch. Toggle a flag or edit the text, and train again to compare the curves."
        )
    )
    if not bench.can_run:
        return values.explain_absence(bench)
    values.label_random(bench)
    if any(finding.code == "nan-gradient" for finding in bench.report.findings):
        warning = "A gradient is not finite, so the first step ruins a weight, even where the loss goes on falling."
        markup.show(markup.box("warning", markup.signed("warning", warning)))
    view = bench.view
    with st.container(horizontal=True, wrap=False, vertical_alignment="bottom"):
        steps = session.bound(f"steps-{bench.identity}", view.steps, partial(setattr, view, "steps"))
        st.number_input("Steps", 2, MOST_STEPS, step=10, **steps)
        rate = session.bound(f"rate-{bench.identity}", view.rate, partial(setattr, view, "rate"))
        st.number_input("Learning rate", 0.0, format="%g", **rate)
        st.button("Train", type="primary", on_click=session.guarded(lambda: train(bench, view.steps, view.rate)))
    curves = bench.now.curves
    if curves and bench.now.curve_settings == (view.steps, view.rate):
        charts.loss_curves({each.name: each.losses for each in curves if isinstance(each.losses, list)})
        rows = [[markup.tag("div", each.name, markup.hint(each.changes)), _summary(each.losses)] for each in curves]
        markup.show(markup.table(["version", "loss"], rows), style="curves")


def _summary(losses: list[float] | str) -> str:
    if isinstance(losses, str):
        return markup.signed("error", f"cannot train: {losses}")
    broken = next((step for step, loss in enumerate(losses) if not math.isfinite(loss)), None)
    course = f"from {number_text(losses[0])} to {number_text(losses[-1])}"
    return course if broken is None else markup.signed("warning", f"{course}; not finite from step {broken} on")

"""Some steps of gradient descent under the flags as they are and as they were, side by side."""

from __future__ import annotations

import math

import streamlit as st

from framework.workbench import Workbench, number_text, train
from panels import charts, markup, session, values

MOST_STEPS = 1000


def show(bench: Workbench) -> None:
    markup.show(markup.hint("Gradient descent on one batch. Toggle a flag and train again to compare the curves."))
    if not bench.can_run:
        return values.explain_absence(bench)
    values.label_random(bench)
    if any(finding.code == "nan-gradient" for finding in bench.report.findings):
        warning = "A gradient is not finite, so the first step ruins a weight, even where the loss goes on falling."
        markup.show(markup.box("warning", markup.signed("warning", warning)))
    with st.container(horizontal=True, wrap=False, vertical_alignment="bottom"):
        steps = st.number_input("Steps", 2, MOST_STEPS, 40, 10, key="train-steps", persist_state="session")
        usual = bench.lesson.learning_rate if bench.lesson else 0.01
        rate = st.number_input(
            "Learning rate", 0.0, None, usual, format="%g", key=f"rate-{bench.identity}", persist_state="session"
        )
        st.button("Train", type="primary", on_click=session.guarded(_train_as_entered), args=(bench,))
    curves = bench.now.curves
    if curves and bench.now.curve_settings == (steps, rate):
        charts.loss_curves({name: losses for name, losses in curves.items() if isinstance(losses, list)})
        rows = [[name, _summary(losses)] for name, losses in curves.items()]
        markup.show(markup.table(["flags", "loss"], rows), style="curves")


def _train_as_entered(bench: Workbench) -> None:
    train(bench, st.session_state["train-steps"], st.session_state[f"rate-{bench.identity}"])


def _summary(losses: list[float] | str) -> str:
    if isinstance(losses, str):
        return markup.signed("error", f"cannot train: {losses}")
    broken = next((step for step, loss in enumerate(losses) if not math.isfinite(loss)), None)
    course = f"from {number_text(losses[0])} to {number_text(losses[-1])}"
    return course if broken is None else markup.signed("warning", f"{course}; not finite from step {broken} on")

"""The backward pass one grad op at a time. Each result stays hidden until the class has predicted it."""

from __future__ import annotations

import streamlit as st

from framework import Operator
from framework.workbench import BackwardStep, Derivation, Workbench, tensor_text
from panels import markup, values
from panels.markup import Html, tag

MOST_GRADIENTS = 8


def show(bench: Workbench) -> None:
    report, view, count = bench.report, bench.view, len(bench.report.backward_ops)
    if not count:
        why = "it cannot be built. Repair the error under Findings" if report.fails() else "nothing needs a gradient"
        return markup.show(markup.paragraph(f"There is no backward pass to step through: {why}."))
    step = bench.answers.backward_step(view.step)
    hidden = any(each.result for each in step.derivations) and not view.revealed
    asked = {
        f"guess-{bench.identity}-{view.step}-{number}": derivation
        for number, derivation in enumerate(step.derivations[:MOST_GRADIENTS])
    }
    with st.container(horizontal=True, wrap=False, vertical_alignment="center", gap="xsmall"):
        st.button("Back", on_click=_move, args=(bench, -1), disabled=view.step == 0)
        st.button("Reveal", on_click=_reveal, args=(bench, asked), disabled=not hidden, type="primary")
        last = view.step == count - 1
        st.button("Next", on_click=_move, args=(bench, 1), disabled=last, type="secondary" if hidden else "primary")
        markup.show(markup.paragraph(f"  Step {view.step + 1:,} of {count:,}"), style="position")
    markup.show(*_introduction(step), style="step")
    for key, derivation in asked.items():
        markup.show(_derivation(derivation, hidden, st.session_state.get(key, "")), style="derivation")
        if hidden and derivation.result:
            st.text_input("Your prediction", key=key, placeholder="Your prediction", label_visibility="collapsed")
    if len(step.derivations) > MOST_GRADIENTS:
        markup.show(markup.hint(f"And {len(step.derivations) - MOST_GRADIENTS} more gradients."))
    if count > 20:
        st.session_state["jump"] = view.step + 1
        st.slider("Go to step", 1, count, key="jump", on_change=lambda: _go(bench, st.session_state.jump - 1))
    values.label_random(bench)
    if report.numbers is None:
        values.explain_absence(bench)


def current_op(bench: Workbench) -> Operator | None:
    return bench.answers.differentiated_at(bench.view.step) if bench.report.backward_ops else None


def is_finished(bench: Workbench) -> bool:
    """Until then, the graph's gradients would give the later steps away."""
    return bench.view.revealed and bench.view.step == len(bench.report.backward_ops) - 1


def _introduction(step: BackwardStep) -> list[Html]:
    parts = [markup.heading(step.op.type), markup.paragraph(step.purpose)]
    if forward := step.forward:
        parts.append(tag("pre", forward.place, "\n", forward.source.code if forward.source else forward))
    return parts


def _derivation(derivation: Derivation, hidden: bool, guess: str) -> Html:
    lines = [f"{derivation.gradient} = {derivation.formula}"]
    lines += [f"  = {derivation.worked}"] if derivation.worked else []
    parts = [markup.paragraph(tag("code", line), style="formula") for line in lines]
    if derivation.result:
        result = "?" if hidden else tensor_text(derivation.result)
        parts.append(markup.paragraph(tag("code", "  = ", tag("b", result)), style="formula result"))
    if objection := derivation.objection(guess):
        parts.append(markup.signed("warning", f"{objection} Try again, or clear the box."))
    elif not hidden and guess.strip() and derivation.result:
        right = derivation.accepts(guess)
        parts.append(markup.signed("good" if right else "bad", f"You predicted {guess}: {'right' if right else 'no'}."))
    if not hidden and derivation.note:
        parts.append(markup.hint(derivation.note))
    return markup.box("neutral", *parts)


def _reveal(bench: Workbench, asked: dict[str, Derivation]) -> None:
    """A prediction that cannot be judged is asked for again, so the result stays hidden."""
    bench.view.revealed = not any(each.objection(st.session_state.get(key, "")) for key, each in asked.items())


def _move(bench: Workbench, by: int) -> None:
    _go(bench, bench.view.step + by)


def _go(bench: Workbench, step: int) -> None:
    bench.view.step, bench.view.revealed = max(0, min(step, len(bench.report.backward_ops) - 1)), False

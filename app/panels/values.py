"""What a program needs before it can run: kernels, and values for its feeds and weights."""

from __future__ import annotations

import streamlit as st

from framework.workbench import Workbench, use_random, watched, words
from panels import markup, opening, session


def offer(bench: Workbench) -> None:
    """The one next step towards numbers, if there is one."""
    if bench.version.moment and (not bench.version.moment.has_tensors or watched.is_as_run(bench)):
        return  # the timeline says what a toggle does
    if bench.without_kernel:
        listed = ", ".join(
            kind if count == 1 else f"{kind} ({count} ops)" for kind, count in bench.without_kernel.items()
        )
        text = f"The program cannot run, because there is no kernel for: {listed}. It is still checked and drawn."
        markup.show(markup.box("note", markup.paragraph(text)), style="kernels")
    elif bench.without_value:
        st.button(
            "Run on seeded random values",
            on_click=session.guarded(use_random),
            args=(bench,),
            disabled=bench.job is not None,
        )
    elif bench.now.measured is None and bench.job is None:
        st.button("Run the numbers", on_click=session.guarded(bench.run))


def explain_absence(bench: Workbench) -> None:
    """For a panel that needs numbers and has none."""
    if bench.version.moment and not bench.version.moment.has_tensors:
        markup.show(markup.paragraph("This step of the run has no tensors, so it cannot be run again."))
    elif bench.job is None:
        reasons = [each.reason for each in bench.report.skipped if each.check == "nan-gradient"]
        if reasons:
            advice = " See Findings." if bench.report.fails() else ""
            text = f"There are no numbers: {reasons[0].rstrip('.')}.{advice}"
        else:
            text = "There are no gradients to measure: no trainable parameter reaches the loss."
        markup.show(markup.paragraph(text))
        offer(bench)


def label_random(bench: Workbench) -> None:
    if names := [name for name in bench.program.values if name in bench.program.random_values]:
        text = f"Random stand-ins: {words.subject(names, 'has a seeded random value', 'have seeded random values')}."
        markup.show(markup.box("note", markup.signed("note", text)), style="random")


def upload(bench: Workbench) -> None:
    markup.show(markup.hint("An .npz with arrays by name, or the program's weight files. They replace earlier values."))
    st.button("Choose the files", on_click=opening.set_open, args=(True,))

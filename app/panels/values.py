"""What a program needs before it can run: kernels, and values for its feeds and weights."""

from __future__ import annotations

import streamlit as st

from framework.diagnostics import words
from framework.formats import read_arrays
from framework.ir import FormatError, NotFoundError
from framework.runtime.random_values import fill_random
from panels import markup, opening, session
from panels.workbench import Workbench


def offer(bench: Workbench) -> None:
    """The one next step towards numbers, if there is one."""
    if bench.without_kernel:
        listed = ", ".join(
            kind if count == 1 else f"{kind} ({count} ops)" for kind, count in bench.without_kernel.items()
        )
        text = f"The program cannot run, because there is no kernel for: {listed}. It is still checked and drawn."
        markup.show(markup.box("note", markup.paragraph(text)), style="kernels")
    elif bench.without_value:
        st.button("Run on seeded random values", on_click=session.guarded(_use_random), args=(bench,))
    elif bench.now.measured is None and bench.job is None:
        st.button("Run the numbers", on_click=session.guarded(bench.run))


def explain_absence(bench: Workbench) -> None:
    """For a panel that needs numbers and has none."""
    if bench.job is None:
        reasons = [each.reason for each in bench.report.skipped if each.check == "nan-gradient"]
        markup.show(markup.paragraph(f"There are no numbers: {reasons[0] if reasons else 'nothing was run'}."))
        offer(bench)


def label_random(bench: Workbench) -> None:
    if names := sorted(bench.program.random_values - bench.feed.keys()):
        text = f"Random stand-ins: {words.subject(names, 'has a seeded random value', 'have seeded random values')}."
        markup.show(markup.box("note", markup.signed("note", text)), style="random")


def upload(bench: Workbench) -> None:
    label = "Add feeds or weights by name (.npz), or the program's weight files"
    opening.uploader(label, "values", lambda files: _add(bench, files))


def _add(bench: Workbench, files: dict[str, bytes]) -> None:
    arrays = {}
    try:
        for name, content in files.items():
            arrays |= read_arrays(content, name)
    except FormatError:
        completed = opening.with_weights(bench, files)
        if completed is None:
            raise
        return session.open_bench(completed)
    known = {name: array for name, array in arrays.items() if name in bench.graph.leaves}
    if not known:
        raise NotFoundError(f"No array is named after an input of the program: {words.listing([*bench.graph.leaves])}.")
    bench.feed |= known
    bench.inputs_changed()


def _use_random(bench: Workbench) -> None:
    fill_random(bench.program, bench.feed)
    bench.inputs_changed()
    if bench.without_value:
        names = words.subject(bench.without_value, "has", "have")
        raise NotFoundError(f"{names} no declared shape, so no value can be made up. Add an .npz under Numbers.")
    bench.run()

"""A running job: its progress and its Cancel button."""

from __future__ import annotations

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from framework.workbench import Workbench
from panels import markup, session


def show(bench: Workbench) -> DeltaGenerator | None:
    if bench.now.failure:
        markup.show(markup.box("warning", markup.signed("warning", bench.now.failure)), style="failure")
    if bench.job is None:
        return None
    with st.container(horizontal=True, wrap=False, vertical_alignment="center"):
        bar = st.progress(bench.job.fraction, f"{bench.job.label}…")
        st.button("Cancel", on_click=session.guarded(_cancel), args=(bench,))
    return bar


def follow(bench: Workbench, bar: DeltaGenerator | None) -> None:
    """Last on the page. Each update of the bar lets Streamlit break in with a click, while the job runs on."""
    job = bench.job
    if job is None or bar is None:
        return
    while not job.wait(0.05) and job is bench.job:
        bar.progress(job.fraction, f"{job.label}…")
    st.rerun()


def _cancel(bench: Workbench) -> None:
    if bench.job:
        bench.cancel()
        bench.now.failure = "The run was cancelled."

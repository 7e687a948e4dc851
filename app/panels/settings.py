"""The device, when to run, and which ops to treat as if they had no grad maker."""

from __future__ import annotations

import streamlit as st

from framework.workbench import Workbench, usable_devices
from panels import markup, session


def show(bench: Workbench) -> None:
    with st.container(width=400):
        unasked = session.bound(
            f"unasked-{bench.identity}", bench.runs_unasked, lambda value: _run_unasked(bench, value)
        )
        st.toggle("Run the numbers after every toggle", **unasked)
        assumed = sorted(bench.program.without_grad_maker)
        st.multiselect(
            "What if these ops had no grad maker?",
            sorted({node.op.type for node in bench.graph.nodes} | {*assumed}),
            format_func=markup.label,
            placeholder="Choose op types",
            **session.bound(f"without-{bench.identity}", assumed, bench.assume_no_grad_maker),
        )
        _device(bench)


def _device(bench: Workbench) -> None:
    devices, reason = usable_devices()
    st.radio(
        "Device",
        devices,
        horizontal=True,
        **session.bound(f"device-{bench.identity}", bench.device, lambda d: _move(bench, d)),
    )
    if reason:
        markup.show(markup.hint(reason))


def _move(bench: Workbench, device: str) -> None:
    bench.device = device
    bench.refresh()


def _run_unasked(bench: Workbench, value: bool) -> None:
    bench.runs_unasked = value
    if value and bench.now.measured is None:
        bench.run()

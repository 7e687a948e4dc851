"""The page's address carries a sample, its toggles and its loss. Nothing of an upload goes into it."""

from __future__ import annotations

from urllib.parse import urlencode

import streamlit as st

from framework import NotFoundError
from framework.workbench import Workbench, lessons


def lesson_name() -> str | None:
    name = st.query_params.get("lesson")
    if name is not None and name not in lessons():
        raise NotFoundError(f"The link names a lesson '{name[:80]}', and there is none. Pick one from the list.")
    return name


def apply(bench: Workbench) -> None:
    asked = st.query_params
    flags = dict.fromkeys(asked.get_all("stop"), True) | dict.fromkeys(asked.get_all("unstop"), False)
    if types := asked.get_all("without_grad_maker"):
        for type in types:
            if not bench.has_op(type):
                raise NotFoundError(f"The link names an op '{type[:80]}', and this program has none.")
        bench.assume_no_grad_maker(types)
    bench.restore(flags)
    if loss := asked.get("loss"):
        bench.choose_loss(loss)
    for name in flags:
        bench.program.var(name)  # a link from another release must not seem to have worked


def parameters(bench: Workbench) -> dict[str, list[str]]:
    if bench.lesson is None or bench.edited:
        return {}
    flags = bench.flags()
    fields = {
        "lesson": [bench.lesson.name],
        "stop": [name for name, stopped in flags.items() if stopped],
        "unstop": [name for name, stopped in flags.items() if not stopped],
        "loss": [bench.loss] if bench.loss else [],
        "without_grad_maker": sorted(bench.program.without_grad_maker),
    }
    return {key: values for key, values in fields.items() if values}


def address(bench: Workbench) -> str | None:
    fields = parameters(bench)
    return f"{st.context.url or ''}?{urlencode(fields, doseq=True)}" if fields else None


def write(bench: Workbench) -> None:
    """Only after a change: each write is an entry in the browser's history, and Back must be able to get past them."""
    fields, shown = parameters(bench), {key: st.query_params.get_all(key) for key in st.query_params}
    if fields != st.session_state.get("link", shown):
        st.query_params.from_dict(fields)
    st.session_state.link = fields

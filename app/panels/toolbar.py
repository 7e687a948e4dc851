"""The top row: which program and loss, undo and re-run, and the menus."""

from __future__ import annotations

from collections.abc import Callable

import streamlit as st

from framework.workbench import Workbench
from panels import markup, opening, programs, registry, saving, session, settings


def show(bench: Workbench) -> None:
    with st.container(key="toolbar", horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.html(markup.tag("div", "stopgrad", style="brand"), width="content")
        programs.picker(bench)
        opening.button()
        st.button("New", on_click=session.guarded(programs.start_new))
        _loss(bench)
        st.space("stretch")
        st.button("Re-run", on_click=session.guarded(_run_again), args=(bench,))
        st.button("Undo", on_click=session.guarded(bench.undo), disabled=not bench.history)
        st.button("Redo", on_click=session.guarded(bench.redo), disabled=not bench.undone)
        st.button("Reset", on_click=session.guarded(bench.reset), disabled=not bench.can_reset)
        _menu("Save", saving.show, bench)
        _menu("Settings", settings.show, bench)
        registry.button()
    opening.show(bench)


def _menu(label: str, content: Callable[[Workbench], None], bench: Workbench) -> None:
    menu = st.popover(label, key=f"menu-{label}", on_change="rerun")
    if menu.open:
        with menu:
            content(bench)


def _loss(bench: Workbench) -> None:
    def choose(name: str | None) -> None:
        if name:
            bench.choose_loss(name)

    loss = bench.report.loss
    names: list[str] = [*dict.fromkeys(filter(None, [*bench.losses, loss]))]
    st.html(markup.tag("div", "Loss", style="text nowrap"), width="content")
    st.selectbox(
        "Loss",
        names,
        format_func=markup.label,
        placeholder="none",
        accept_new_options=True,
        label_visibility="collapsed",
        width=170,
        **session.bound(f"loss-{bench.identity}", loss, choose),
    )


def _run_again(bench: Workbench) -> None:
    bench.run()
    if not bench.can_run:
        st.toast("The structure is checked and up to date. For gradient values, see Numbers.")

"""The top row: which program and loss, undo and re-run, and the menus."""

from __future__ import annotations

from collections.abc import Callable

import streamlit as st

from framework.workbench import Workbench, lessons
from panels import markup, opening, registry, saving, session, settings

_FILE_ARGUMENT = "/"  # no sample has this name


def show(bench: Workbench) -> None:
    with st.container(key="toolbar", horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.html(markup.tag("div", "stopgrad", style="brand"), width="content")
        _sample(bench)
        _menu("Open your file", opening.show, bench, primary=True)
        _loss(bench)
        st.space("stretch")
        st.button("Re-run", on_click=session.guarded(_run_again), args=(bench,))
        st.button("Undo", on_click=session.guarded(bench.undo), disabled=not bench.history)
        st.button("Reset", on_click=session.guarded(bench.reset), disabled=not bench.toggles.flipped)
        _menu("Save", saving.show, bench)
        _menu("Settings", settings.show, bench)
        registry.button()


def _menu(label: str, content: Callable[[Workbench], None], bench: Workbench, primary: bool = False) -> None:
    menu = st.popover(
        label,
        key=opening.MENU if primary else f"menu-{label}",
        on_change="rerun",
        type="primary" if primary else "secondary",
    )
    if menu.open:
        with menu:
            content(bench)


def _sample(bench: Workbench) -> None:
    path = session.file_argument()
    labels = {_FILE_ARGUMENT: markup.label(path.name)} if path else {}
    labels |= {name: lesson.label for name, lesson in lessons().items()}

    def choose(name: str | None) -> None:
        if path and name == _FILE_ARGUMENT:
            session.open_file_argument(path)
        elif name:
            session.open_lesson(name)

    shown = bench.lesson.name if bench.lesson else _FILE_ARGUMENT if session.is_file_argument(bench) else None
    st.selectbox(
        "Sample",
        [*labels],
        format_func=labels.__getitem__,
        placeholder="Pick a lesson or sample",
        label_visibility="collapsed",
        width=320,
        **session.bound("sample", shown, choose),
    )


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
        width=190,
        **session.bound(f"loss-{bench.identity}", loss, choose),
    )


def _run_again(bench: Workbench) -> None:
    bench.run()
    if not bench.can_run:
        st.toast("The structure is checked and up to date. For gradient values, see Numbers.")

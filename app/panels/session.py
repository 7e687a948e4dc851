"""Which program this visitor has open. All state is in the Streamlit session, so visitors share nothing."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import streamlit as st

from framework import EnforceNotMet
from framework.formats import load
from framework.workbench import Workbench, lessons
from panels import link

FIRST_LESSON = "range"


def current() -> Workbench:
    if "bench" not in st.session_state:
        guarded(_open_first)()
    if "bench" not in st.session_state:
        open_lesson(FIRST_LESSON)
    return st.session_state.bench


def open_bench(bench: Workbench) -> None:
    """The old program goes only once the new one has been read and diagnosed."""
    if "bench" in st.session_state:
        st.session_state.bench.cancel()
        st.session_state.bench.free_memory_soon()
    st.session_state.bench = bench


def open_lesson(name: str) -> None:
    lesson = lessons()[name]
    open_bench(Workbench(lesson.program(), lesson.path.name, lesson))


def guarded(action: Callable[..., Any]) -> Callable[..., None]:
    """A widget's callback whose refusal becomes one line at the top of the page, until the next action."""

    @functools.wraps(action)
    def callback(*arguments: Any) -> None:
        dismiss_refusal()
        try:
            action(*arguments)
        except EnforceNotMet as error:
            st.session_state.refusal = error.message
        except MemoryError:
            st.session_state.refusal = "The server has not enough memory for this."

    return callback


def refusal() -> str | None:
    return st.session_state.get("refusal")


def dismiss_refusal() -> None:
    st.session_state.pop("refusal", None)


def bound(key: str, value: Any, on_change: Callable[[Any], Any]) -> dict[str, Any]:
    """Arguments for a widget that shows `value`, which lives in the workbench, and reports changes to it."""
    if key not in st.session_state or st.session_state[key] != value:
        st.session_state[key] = value
    return {"key": key, "on_change": guarded(lambda: on_change(st.session_state[key]))}


def file_argument() -> Path | None:
    """FILE of `streamlit run main.py -- FILE`. Under a test runner, the arguments are not ours."""
    ours = Path(sys.argv[0]).resolve() == Path(__file__).resolve().parents[1] / "main.py"
    return Path(sys.argv[1]) if ours and len(sys.argv) > 1 else None


def open_file_argument(path: Path) -> None:
    bench = Workbench(load(path), path.name)
    open_bench(bench)
    st.session_state.argument = bench.identity


def is_file_argument(bench: Workbench) -> bool:
    return bench.identity == st.session_state.get("argument")


def _open_first() -> None:
    if name := link.lesson_name():
        open_lesson(name)
        link.apply(st.session_state.bench)
    elif path := file_argument():
        open_file_argument(path)

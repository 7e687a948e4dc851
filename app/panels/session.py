"""Whose page this is, and which of their programs it shows. The programs are on a desk, which outlives the page."""

from __future__ import annotations

import functools
import gc
import re
from collections.abc import Callable
from typing import Any

import streamlit as st

from framework import EnforceNotMet
from framework.workbench import Desk, Visitors, Workbench, lessons, new_secret

FIRST_LESSON = "range"
COOKIE = "stopgrad"

visitors = Visitors()
# A full collection walks every program on every desk, and at Python's usual rate opening a large one sets off several.
gc.set_threshold(100_000)


def secret() -> str:
    """It is in a cookie and never in the address, so that a shared link opens nobody else's desk."""
    if "secret" not in st.session_state:
        cookie = str(st.context.cookies.get(COOKIE))
        is_back = bool(re.fullmatch("[0-9a-f]{32}", cookie))
        st.session_state.secret = cookie if is_back else new_secret()
        st.session_state.awaits_browser = is_back and not visitors.desk_of(cookie).entries
    return st.session_state.secret


def desk() -> Desk:
    return visitors.desk_of(secret())


def awaits_browser() -> bool:
    """The visitor has been here and their desk is gone, so their browser is first asked what it kept."""
    return st.session_state.awaits_browser


def current() -> Workbench:
    if "bench" not in st.session_state:
        attempt(open_last)
    if "bench" not in st.session_state:
        show(Workbench.of_lesson(lessons()[FIRST_LESSON]))
    bench = st.session_state.bench = desk().keep(st.session_state.bench)
    visitors.sweep()
    return bench


def show(bench: Workbench) -> None:
    st.session_state.bench = bench


def show_kept(identity: str | None) -> bool:
    if bench := desk().get(identity or ""):
        show(bench)
    return bench is not None


def open_bench(bench: Workbench) -> None:
    show(desk().open(bench))


def open_lesson(name: str) -> None:
    if not show_kept(desk().of_lesson(name)):
        open_bench(Workbench.of_lesson(lessons()[name]))


def open_last() -> None:
    latest_first = sorted(desk().entries, key=lambda identity: -desk().entries[identity].used)
    if not any(map(show_kept, [desk().last, *latest_first])):
        open_lesson(FIRST_LESSON)


def close(bench: Workbench) -> None:
    desk().close(bench.identity)
    del st.session_state.bench
    if bench.lesson:
        open_lesson(bench.lesson.name)


def guarded(action: Callable[..., Any]) -> Callable[..., None]:
    """A widget's callback whose refusal becomes one line at the top of the page, until the next action."""

    @functools.wraps(action)
    def callback(*arguments: Any) -> None:
        dismiss_refusal()
        attempt(lambda: action(*arguments))

    return callback


def attempt(action: Callable[[], Any]) -> None:
    try:
        with desk().lock:
            action()
    except EnforceNotMet as error:
        st.session_state.refusal = error.message
    except MemoryError:
        st.session_state.refusal = "The server has not enough memory for this."


def refusal() -> str | None:
    return st.session_state.get("refusal")


def dismiss_refusal() -> None:
    st.session_state.pop("refusal", None)


def bound(key: str, value: Any, on_change: Callable[[Any], Any]) -> dict[str, Any]:
    """Arguments for a widget that shows `value`, which lives in the workbench, and reports changes to it.

    The key should name the workbench: a message that was under way when the page turned still holds the old value.
    """
    if key not in st.session_state or st.session_state[key] != value:
        st.session_state[key] = value
    return {"key": key, "on_change": guarded(lambda: key in st.session_state and on_change(st.session_state[key]))}


def sent(key: str, event: str) -> Any:
    """What a component reported. Nothing, if Back has taken it off the page meanwhile."""
    return st.session_state.get(key, {}).get(event)


def tab() -> str:
    """Tells this page from the visitor's others."""
    return st.session_state.setdefault("tab", new_secret())

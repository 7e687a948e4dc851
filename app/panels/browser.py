"""The part of the page that shows nothing: browser.js keeps the visitor's secret and programs, and follows Back."""

from __future__ import annotations

import json
from pathlib import Path

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from framework.workbench import links
from panels import address, session

_HABITS, _SCRIPT = (Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("habits.js", "browser.js"))
_KEY = "browser-state"


def keep_habits(place: DeltaGenerator) -> None:
    """First on the page, so that the browser fetches Streamlit's code for components while a file is being read."""
    with place:
        st.components.v2.component("stopgrad_habits", js=_HABITS)(key="habits")


def connect(place: DeltaGenerator) -> None:
    desk, state = session.desk(), st.session_state
    data = {
        "session": session.tab(),
        "cookie": f"{session.COOKIE}={session.secret()}",
        "asks": session.awaits_browser(),
        "known": [desk.identity, *desk.taken_back],
        "keep": desk.for_browser(),
        "address": None if session.refusal() or session.awaits_browser() else links.query(state.address),
        "moved": state.get("moved"),
    }
    with place:
        # As text: given dicts or lists, Streamlit imports pandas to look for tables among them.
        st.components.v2.component("stopgrad_browser", js=_SCRIPT)(
            key=_KEY,
            data={"json": json.dumps(data)},
            on_kept_change=_take_back,
            on_moved_change=session.guarded(_move),
            on_woke_change=lambda: None,  # the run that follows is all that is wanted
            on_full_change=_warn,
        )


def _take_back() -> None:
    with session.desk().lock:
        session.desk().take_back(session.sent(_KEY, "kept"))
    st.session_state.awaits_browser = False


def _move() -> None:
    match session.sent(_KEY, "moved"):
        case {"query": str(query), "ticket": str(ticket)} if ticket != st.session_state.get("moved"):
            st.session_state.moved = ticket
            address.move(query)


def _warn() -> None:
    session.desk().notices.append(
        "Your browser's storage is full or switched off, so your programs would not survive a restart of the server. "
        "Download what you want to keep."
    )

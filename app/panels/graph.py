"""The graph: one component, however many variables the program has."""

from __future__ import annotations

import json
from collections.abc import Sequence

import streamlit as st

from framework import Operator
from framework.workbench import Conversation, Timeline, Workbench, assets
from panels import session

_STATE = "graph_conversation"
_COMPONENT = "graph_canvas"


def show_graph(
    bench: Workbench,
    *,
    key: str,
    timeline: Timeline | None,
    focus: int | None = None,
    focus_nonce: int = 0,
    path: Sequence[str] = (),
    current: Operator | None = None,
    hidden_gradients: bool = False,
) -> None:
    """Draw the open program. The view stays as it is for as long as `key` does.

    `focus` is the diagnostic to fly to, again whenever `focus_nonce` changes; `path` names variables to light;
    `current` is the op whose grad op a lesson is on. `timeline` goes into exports.
    """
    if st.session_state.get(_STATE, (None,))[0] != key:
        st.session_state[_STATE] = key, Conversation(bench.diagnosis, bench.name)
    conversation: Conversation = st.session_state[_STATE][1]
    conversation.follow(bench.diagnosis, focus, focus_nonce, path, current, hidden_gradients)

    conversation.viewer.timeline_on_screen = timeline

    @session.guarded
    def toggle(name: str) -> None:
        """To the opposite of what this page shows, which another tab may have overtaken."""
        shown = conversation.viewer.diagnosis.analysis
        if shown.program.var(name) in shown.stopped:
            bench.change(unstop=[name])
        else:
            bench.change(stop=[name])

    def on_request() -> None:
        conversation.answer(session.sent(_COMPONENT, "request"), toggle)

    # Registered on each run, because the registry belongs to the server and this module may outlive one.
    canvas = st.components.v2.component("stopgrad_graph", css=assets.styles(), js=assets.script("streamlit.js"))
    # As text: given dicts or lists, Streamlit imports pandas to look for tables among them.
    stepping = hidden_gradients or current is not None  # Step works from the panel, which must then stay
    message = json.dumps(conversation.message() | {"stepping": stepping})
    canvas(key=_COMPONENT, data={"json": message}, on_request_change=on_request)

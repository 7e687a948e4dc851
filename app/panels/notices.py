"""What the visitor must be told, whichever panel is open: a refusal, and what has expired."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import streamlit as st

from framework.workbench import Workbench
from panels import address, markup, session


def show(bench: Workbench) -> None:
    desk = session.desk()
    with st.container(key="notices", gap="xsmall"):
        if refusal := session.refusal():
            _line("error", refusal, "refusal", session.dismiss_refusal)
        if expired := [entry.shelved for entry in desk.expired()]:
            names, one = ", ".join(each.label for each in expired), len(expired) == 1
            text = (
                f"{names} {'has' if one else 'have'} expired: the server was restarted, or reached a limit on what it "
                "keeps. Open the same file again, and its toggles and history come back."
            )
            _line("warning", text, "expired", partial(_forget, [each.identity for each in expired]))
        if fields := address.earlier(bench):
            text = "That address is of another version of this program. This is the program as you left it."
            _line("note", text, "earlier", address.forget_earlier)
            st.button("Open the address's version too", on_click=session.guarded(address.follow_link), args=(fields,))
        if desk.notices:
            _line("warning", "\n".join(dict.fromkeys(desk.notices)), "notice", desk.notices.clear)


def _line(kind: str, text: str, style: str, dismiss: Callable[[], None]) -> None:
    with st.container(horizontal=True, wrap=False, gap="xsmall"):
        markup.show(markup.box(kind, markup.signed(kind, text)), style=style)
        st.button("Dismiss", key=f"dismiss-{style}", type="tertiary", on_click=dismiss)


@session.guarded
def _forget(identities: list[str]) -> None:
    for identity in identities:
        session.desk().close(identity)

"""The page's address says which program it shows. It is a link, and for a program outside the samples also its place
on the visitor's desk, which means nothing to anyone else."""

from __future__ import annotations

from urllib.parse import parse_qs

import streamlit as st

from framework import NotFoundError
from framework.workbench import Workbench, links
from panels import served, session

_PLACE = "open"


def fields_of(bench: Workbench) -> dict[str, list[str]]:
    if bench.identity == served.identity():
        return {}
    fields = links.link_fields(bench)
    is_the_sample = fields and bench.lesson and session.desk().of_lesson(bench.lesson.name) == bench.identity
    return fields if is_the_sample else {_PLACE: [bench.identity], **fields}


def link(bench: Workbench) -> str | None:
    fields = links.link_fields(bench)
    return f"{st.context.url or ''}?{links.query(fields)}" if fields else None


def arrive() -> None:
    """Open what the address names, once: later runs may carry an address that is out of date."""
    if "bench" not in st.session_state and "address" not in st.session_state:
        session.guarded(_go)({key: st.query_params.get_all(key) for key in st.query_params}, False)


def move(query: str) -> None:
    """Back or Forward. The program is shown as it is now, and not as it was when the visitor left it."""
    st.session_state.address = None
    _go(parse_qs(query.removeprefix("?")), True)


def write(bench: Workbench) -> None:
    """Each write is an entry in the browser's history, unless browser.js sees that it names the same program."""
    fields = fields_of(bench)
    if fields != st.session_state.get("address", fields):
        st.query_params.from_dict(fields)
    st.session_state.address = fields


def earlier(bench: Workbench) -> dict[str, list[str]] | None:
    """What the address said, if the visitor came by one that they have since moved on from."""
    place, fields = st.session_state.get("earlier") or ("", None)
    return fields if place == bench.identity else None


def forget_earlier() -> None:
    st.session_state.earlier = None


def _go(fields: dict[str, list[str]], from_history: bool) -> None:
    desk, place, lesson = session.desk(), fields.pop(_PLACE, [""])[-1], fields.get("lesson", [""])[-1]
    if session.show_kept(place):
        is_earlier = fields and not from_history and desk.entries[place].shelved.link != links.link_mark(fields)
        st.session_state.earlier = (place, fields) if is_earlier else None
        return
    if from_history and lesson and not place and session.show_kept(desk.of_lesson(lesson)):
        return
    if lesson or "text" in fields:
        follow_link(fields)
    elif place and place not in desk.entries:  # one that has expired has a notice of its own
        raise NotFoundError(
            "This address names a program that was closed, or that is open in another browser. An upload never "
            "travels in a link: open the file itself."
        )
    elif not place:
        served.open_file()


def follow_link(fields: dict[str, list[str]]) -> None:
    """It never changes a program that the visitor has worked on: if none is just as the link says, it opens another."""
    desk = session.desk()
    if session.show_kept(desk.with_link(links.link_mark(fields))):
        return
    bench = links.open_link(fields)
    if bench.lesson and (first := desk.of_lesson(bench.lesson.name)) and not desk.entries[first].is_work:
        desk.close(first)
    session.open_bench(bench)
    links.apply_link(bench, fields)

"""The list of the visitor's programs and the samples; starting a program, and closing one."""

from __future__ import annotations

from collections import Counter

import streamlit as st

from framework.workbench import Workbench, editing, lessons, open_text
from panels import markup, served, session

_SERVED = "/"  # no sample has this name


def picker(bench: Workbench) -> None:
    desk, file, file_identity = session.desk(), served.path(), served.identity()
    labels = {_SERVED: file.name} if file else {}
    labels |= {each.identity: each.label for each in desk.own_programs() if each.identity != file_identity}
    shown = bench.identity if bench.identity in labels else bench.lesson.name if bench.lesson else _SERVED
    samples = {}
    for name, lesson in lessons().items():
        is_changed = (identity := desk.of_lesson(name)) and desk.entries[identity].is_work
        samples[name] = lesson.label + " (changed)" * bool(is_changed)
    # A select box tells its options apart by their text.
    seen = Counter(lesson.label for lesson in lessons().values())
    for key, label in labels.items():
        seen[label] += 1
        labels[key] = markup.label(label if seen[label] == 1 else f"{label} ({seen[label]})")
    labels |= samples

    def choose(key: str | None) -> None:
        if key == _SERVED:
            served.open_file()
        elif key in lessons():
            session.open_lesson(str(key))
        else:
            session.show_kept(key)

    st.selectbox(
        "Program",
        [*labels],
        format_func=labels.__getitem__,
        label_visibility="collapsed",
        width=320,
        **session.bound(f"program-{hash((shown, *labels.values()))}", shown, choose),
    )


def start_new(text: str = editing.STARTER) -> None:
    bench = open_text(text)
    bench.turn_to("Edit")
    session.open_bench(bench)


def close_button(bench: Workbench) -> None:
    if not session.desk().entries[bench.identity].is_work:
        return
    with st.popover("Close", type="tertiary", key=f"close-{bench.identity}"):
        left = "The sample stays in the list, as it came." if bench.lesson else "It leaves the list."
        markup.show(
            markup.paragraph(f"Closing drops its history. Only a link can bring its edits and toggles back. {left}")
        )
        st.button("Close this program", type="primary", on_click=session.guarded(session.close), args=(bench,))

"""A watched run's timeline, above the graph of the chosen step."""

from __future__ import annotations

import json
from typing import Any

import streamlit as st

from framework.workbench import MEASURES, PATCHED, Timeline, Workbench, assets, lessons, watched
from panels import markup, served, session

_SCRIPT = markup.script("timeline.js")


def of(bench: Workbench) -> Timeline | None:
    return watched.timeline(bench, _other(bench.view.compared)) if bench.version.moment else None


def show(bench: Workbench, timeline: Timeline) -> None:
    key, moment, ranks = f"timeline-{bench.identity}", timeline.moment, timeline.run.ranks
    is_running = timeline.report.ending == "running"
    data = {
        "figure": timeline.picture().svg() + timeline.strip(),
        "about": f"{timeline.about_graph()} {timeline.about_toggles()}",
        "comparison": timeline.comparison(),
        "status": ("● following the run" if served.is_followed(bench) else "saved while running") * is_running,
        "step": timeline.place,
        "unit": timeline.axis.unit,
        "answered": st.session_state.get("timeline-requests", 0),
        "measures": MEASURES,
        "measure": bench.view.measure,
        "ranks": [[place, f"rank {each.tables.header.rank}"] for place, each in enumerate(ranks)],
        "rank": moment.rank,
        "others": [["", "Compare with…" if timeline.other is None else "No comparison"], *_others(bench)],
        "other": bench.view.compared if timeline.other else "",
    }
    st.components.v2.component("stopgrad_timeline", js=_SCRIPT, css=assets.read("timeline.css"))(
        key=key,
        data={"json": json.dumps(data)},
        on_request_change=session.guarded(lambda: _answer(bench, session.sent(key, "request"))),
    )


def _others(bench: Workbench) -> list[list[str]]:
    runs = [
        [identity, markup.label(entry.shelved.label)]
        for identity, entry in session.desk().entries.items()
        if entry.bench and entry.bench.original.run and entry.bench is not bench and not entry.bench.lesson
    ]
    samples = (each for each in lessons().values() if each.group == "Run" and each is not bench.lesson)
    own = [[PATCHED, "the patched run"]] * watched.has_patched_run(bench)
    return own + runs + [[each.name, each.label] for each in samples]


def _other(name: str) -> Workbench | None:
    desk = session.desk()
    if name not in lessons():
        return desk.get(name)
    return desk.get(desk.of_lesson(name) or "") or desk.open(Workbench.of_lesson(lessons()[name]))


def _answer(bench: Workbench, request: Any) -> None:
    st.session_state["timeline-requests"] = st.session_state.get("timeline-requests", 0) + 1
    match request:
        case {"step": int(step)}:
            watched.go_to_place(bench, step)
        case {"rank": int(rank)}:
            watched.go_to_step(bench, watched.timeline(bench).moment.step, rank)
        case {"finding": int(index)}:
            watched.go_to_finding(bench, index)
        case {"measure": str(measure)} if measure in MEASURES:
            bench.view.measure = measure
        case {"compare": str(other)}:
            bench.view.compared = other

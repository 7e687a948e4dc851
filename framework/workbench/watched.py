"""A workbench that holds a watched run: moving among its steps, following its file, and its source."""

from __future__ import annotations

from dataclasses import replace
from pathlib import PurePath
from typing import Any

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.run_judge import moment_of
from framework.formats.errors import reading
from framework.formats.run_graph import run_program, source_of
from framework.formats.run_moments import Moment, moment_at
from framework.ir import FormatError, Program
from framework.timeline.timeline import Timeline
from framework.workbench.bench import Workbench
from framework.workbench.state import PATCHED

AROUND = 300  # lines of source above and below what is marked


def timeline(bench: Workbench, other: Workbench | None = None) -> Timeline:
    assert bench.version.moment is not None
    compared = (other.label, other.original.run) if other and other.original.run else None
    view = bench.view
    if view.compared == PATCHED and bench.program.run.patched:
        compared = "the patched run", bench.program.run.patched
    return Timeline(bench.program.run, bench.version.moment, bench.thresholds, view.measure, compared, view.call)


def has_patched_run(bench: Workbench) -> bool:
    """`stopgrad fix --save` keeps it in the same file."""
    return bench.program.run is not None and bench.program.run.patched is not None


def patched_run(bench: Workbench) -> Workbench:
    """On a workbench of its own, with this one's run laid over it."""
    with reading("the run", "run"):
        opened = Workbench(run_program(bench.program.run.patched), f"{bench.name} (patched)")
    opened.view.compared = bench.identity
    return opened


def go_to_step(bench: Workbench, step: int, rank: int | None = None) -> None:
    _go(bench, moment_at(bench.program.run, timeline(bench).moment.rank if rank is None else rank, step))


def go_to_place(bench: Workbench, place: int) -> None:
    """On the timeline's axis. One more or less than now goes on to the next that the file has, however thinned."""
    run, now = bench.program.run, timeline(bench)
    moment, found = moment_at(run, now.moment.rank, place), now.axis.nearest(place, now.place)
    if found and now.axis.counts_calls:
        bench.view.call, update = found[0], found[1].update
        moment = moment_at(run, moment.rank, update.step, source_of(run.ranks[moment.rank].tables, update.site))
    elif found and moment.step == now.place and (found[0] - now.place) * (place - now.place) > 0:
        moment = moment_at(run, moment.rank, found[0])
    _go(bench, moment)


def go_to_finding(bench: Workbench, index: int) -> None:
    """`index` is among the run's own findings."""
    diagnostics = timeline(bench).report.diagnostics
    if 0 <= index < len(diagnostics):
        _go(bench, moment_of(bench.program.run, diagnostics[index]))
        bench.view.finding = index if is_as_run(bench) else None
        bench.view.call = timeline(bench).axis.place_of_finding(diagnostics[index])
        bench.view.flights += 1
        bench.turn_to("Findings")


def is_as_run(bench: Workbench) -> bool:
    """Whether the report is the whole run's, and not that of one step under changed flags."""
    return bool(bench.report.ending)


def follow(bench: Workbench, newer: Program) -> None:
    """Take a later state of the run's file. The step, the toggles and the chosen finding stay."""
    if newer.run is None:
        raise FormatError(f"{bench.name} no longer holds a run. This is how it last was.")
    now, chosen, view = timeline(bench).moment, bench.view.finding, replace(bench.view)
    was = bench.report.diagnostics[chosen] if chosen is not None else None
    old_graphs = bench.program.run.ranks[now.rank].tables.graphs
    graphs = newer.run.ranks[now.rank].tables.graphs if now.rank < len(newer.run.ranks) else {}
    is_still_there = now.graph in graphs and _outline(graphs[now.graph]) == _outline(old_graphs[now.graph])
    bench.original.run = bench.program.run = newer.run
    if is_still_there and (newer.run.step is None or now.has_tensors or now.shows != newer.run_moment.shows):
        bench.refresh()
    else:
        bench.start_over(newer)
    if was:
        found = [(each.code, each.source) for each in bench.report.diagnostics]
        view.finding = found.index((was.code, was.source)) if (was.code, was.source) in found else None
    bench.view = view if is_still_there else bench.view


def source_view(bench: Workbench, shown: Timeline) -> dict[str, Any]:
    """The marked places, the first of which is to be shown, and the text around them."""
    places, tables = _places(_chosen(bench)), bench.program.run.ranks[shown.moment.rank].tables
    for failure in tables.failures[:1] if tables.header.ending == "failed" else ():
        if raised := source_of(tables, failure.site):
            places.append(
                {"file": raised.file, "line": raised.line, "label": f"raised {failure.type}", "kind": "blamed"}
            )
    places += [
        {"file": call.file, "line": call.line, "label": call.name, "kind": "call"}
        for _, step in shown.calls
        for call in step.calls
        if call.line
    ]
    sources, files = tables.sources, {}
    for file in dict.fromkeys(each["file"] for each in places if sources.get(each["file"])):
        marked, lines = [each["line"] for each in places if each["file"] == file], sources[file].rstrip().split("\n")
        first = max(min(marked) - AROUND, 1)
        files[file] = {"first": first, "lines": lines[first - 1 : max(marked) + AROUND]}
    return {"places": [each | {"name": PurePath(each["file"]).name} for each in places], "files": files}


def _chosen(bench: Workbench) -> Diagnostic | None:
    if bench.view.finding is not None:
        return bench.report.diagnostics[bench.view.finding]
    return next(iter(bench.report.findings), None)


def _places(finding: Diagnostic | None) -> list[dict[str, Any]]:
    if finding is None or finding.source is None:
        return []
    blamed = {"file": finding.source.file, "line": finding.source.line, "label": finding.code, "kind": "blamed"}
    return [blamed, *(vars(each) | {"kind": "related"} for each in finding.related)]


def _outline(graph: Any) -> list[tuple[str, int | None]]:
    return [(op.name, op.site) for op in graph.ops]


def _go(bench: Workbench, moment: Moment) -> None:
    """Looking at another step is no change to undo, unless it has another graph, on which the toggles do not hold."""
    now, run = bench.version, bench.program.run
    assert now.moment is not None
    here, there = (run.ranks[each.rank].tables.graphs.get(each.graph) for each in (now.moment, moment))
    is_alike = now.moment.has_tensors == moment.has_tensors and here and there and _outline(here) == _outline(there)
    if is_alike or not (now.flags or now.loss or now.given):
        bench.show(replace(now, moment=moment))
        bench.action, bench.before = "", None
    else:
        action = f"Went to step {moment.step:,}. It has another graph, so your toggles stayed behind."
        bench.step_to(replace(now, moment=moment, flags={}, loss=None, given={}), action)
        bench.before = None

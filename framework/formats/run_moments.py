"""One step of a run. Each has its weights' gradients, and borrows its graph from the nearest that was traced."""

from __future__ import annotations

from dataclasses import dataclass

from framework.ir import Source
from framework.measure.history import MeasuredUpdate
from framework.measure.watched import RankRun, WatchedRun
from framework.probe.records import BY_HAND, SeenGraph


@dataclass(frozen=True)
class Moment:
    rank: int  # its place among the run's ranks
    step: int
    graph: int | None  # its key among the rank's graphs
    has_tensors: bool = False  # the step that --tensors kept stands for the graph

    @property
    def shows(self) -> tuple[object, ...]:
        """Two moments that agree in this have one program."""
        return self.rank, self.graph, self.has_tensors


def first_moment(run: WatchedRun) -> Moment:
    """What stands for the whole run: the step with tensors, the call that failed, or the fullest early graph."""
    tables = run.ranks[0].tables
    failed = [each.graph for each in tables.failures if each.graph is not None and each.graph in tables.graphs]
    early = [*tables.graphs][: 4 if run.step is None else 1]
    key = max(
        failed if failed and run.step is None else early, key=lambda key: len(tables.graphs[key].ops), default=None
    )
    return Moment(0, 1 if key is None else tables.graphs[key].step, key, run.step is not None)


def moment_at(run: WatchedRun, rank: int, step: int, line: Source | None = None) -> Moment:
    """The nearest step that the file holds. Of several graphs, one with an op on `line` is preferred."""
    rank = min(max(rank, 0), len(run.ranks) - 1)
    part, tables = run.ranks[rank], run.ranks[rank].tables
    known = {each.update.step for each in part.history.updates} | {each.step for each in tables.graphs.values()}
    step = min(known, key=lambda each: (abs(each - step), each), default=1)
    steppers = {
        each.update.step: each.update.optimizer for each in part.history.updates if each.update.optimizer != BY_HAND
    }
    failed = {each.graph for each in tables.failures}
    sites = {
        number
        for number, site in tables.sites.items()
        if line and site.lines and (site.lines[0].file, site.lines[0].line) == (line.file, line.line)
    }

    def distance(key: int) -> tuple[object, ...]:
        graph: SeenGraph = tables.graphs[key]
        is_anothers = steppers.get(graph.step, steppers.get(step)) != steppers.get(step, steppers.get(graph.step))
        lacks_line = graph.site not in sites and not any(op.site in sites for op in graph.ops)
        return is_anothers, graph.step > step, abs(graph.step - step), key not in failed, lacks_line, -len(graph.ops)

    key = min(tables.graphs, key=distance, default=None)
    is_first = rank == 0 and key == next(iter(tables.graphs), None)
    return Moment(rank, step, key, run.step is not None and is_first)


def updates_at(rank: RankRun, step: int) -> list[MeasuredUpdate]:
    """An optimizer's come first."""
    found = (each for each in rank.history.updates if each.update.step == step)
    return sorted(found, key=lambda each: each.update.optimizer == BY_HAND)

"""`diagnose_graph`, `check_gradient` and `train` for a server.

A small run happens here. One that is large, or whose size cannot be foreseen, moves to a child process.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from framework.backward.graph import Graph, Value
from framework.diagnostics import engine, experiments
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Thresholds
from framework.diagnostics.loss import choose_loss
from framework.diagnostics.numbers import Numbers
from framework.diagnostics.report import Report
from framework.ir import Program, ResourceExhaustedError, Variable
from framework.runtime.guard import TooLargeHere, only_small_runs
from framework.runtime.places import Place
from framework.runtime.runner import Progress
from framework.runtime.worker import run_isolated

T = TypeVar("T")
Feed = Mapping[Any, Any] | None

IN_PROCESS_BYTES = 256 << 20


def diagnose_graph(
    graph: Graph,
    loss: Variable | str | None = None,
    feed: Feed = None,
    *,
    thresholds: Thresholds | None = None,
    device: Place = "cpu",
    progress: Progress | None = None,
    why_no_run: str = "",
) -> Report:
    here = partial(engine.diagnose_graph, graph, loss, feed, thresholds=thresholds, device=device)
    try:
        with only_small_runs(IN_PROCESS_BYTES):
            return here(progress=progress, why_no_run=why_no_run)
    except TooLargeHere:
        pass
    try:
        fields, measured = run_isolated(_diagnose, graph.program, loss, feed, thresholds, device, progress=progress)
    except ResourceExhaustedError as error:
        return here(why_no_run=error.message)
    report = here(why_no_run="it ran in a child process")
    if measured is not None:
        values, gradients, loss_value = measured
        by_value = {value: gradients[key] for key, value in _keyed(graph).items() if key in gradients}
        report.analysis.numbers = Numbers(values, by_value, loss_value)
    return replace(report, **fields)


def check_gradient(
    analysis: Analysis,
    parameter: str,
    feed: Feed = None,
    device: Place = "cpu",
    elements: int = 6,
    progress: Progress | None = None,
) -> experiments.GradientCheck:
    return _experiment(experiments.check_gradient, analysis, (parameter, feed, device, elements), progress)


def train(
    analysis: Analysis,
    steps: int,
    learning_rate: float,
    feed: Feed = None,
    device: Place = "cpu",
    progress: Progress | None = None,
) -> list[float]:
    return _experiment(experiments.train, analysis, (steps, learning_rate, feed, device), progress)


def _experiment(function: Callable[..., T], analysis: Analysis, args: tuple[Any, ...], progress: Progress | None) -> T:
    try:
        with only_small_runs(IN_PROCESS_BYTES):
            return function(analysis, *args, progress=progress)
    except TooLargeHere:
        pass
    loss = analysis.loss.name if analysis.loss else None
    return run_isolated(_in_child, function, analysis.program, loss, set(analysis.stopped), args, progress=progress)


def _in_child(
    function: Callable[..., T],
    program: Program,
    loss: str | None,
    stopped: set[Variable],
    args: tuple[Any, ...],
    progress: Progress,
) -> T:
    graph = Graph(program)
    return function(Analysis(graph, choose_loss(graph, loss), stopped, Thresholds()), *args, progress=progress)


def _diagnose(
    program: Program, loss: Any, feed: Feed, thresholds: Thresholds | None, device: Place, progress: Progress
) -> tuple[dict[str, Any], Any]:
    """The parts of a report that are plain data. The parent has a graph of its own."""
    report = engine.diagnose(program, loss, feed, thresholds=thresholds, device=device, progress=progress)
    fields = {name: getattr(report, name) for name in ("diagnostics", "parameters", "skipped", "notes")}
    numbers = report.numbers
    if numbers is None:
        return fields, None
    keyed = _keyed(report.analysis.graph)
    gradients = {key: numbers.gradient_of[value] for key, value in keyed.items() if value in numbers.gradient_of}
    return fields, (numbers.values, gradients, numbers.loss)


def _keyed(graph: Graph) -> dict[str | tuple[int, int], Value]:
    """Each value under a key that is the same in any graph of the program."""
    written = {(node.order, index): value for node in graph.nodes for index, value in enumerate(node.outputs)}
    return {**graph.leaves, **written}  # type: ignore[dict-item]

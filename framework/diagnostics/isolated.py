"""`diagnose_graph`, `check_gradient` and `train` for a server.

A small run happens here. One that is large, or whose size cannot be foreseen, moves to a child process.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from framework.backward.graph import Graph
from framework.backward.reach import Reach, stopped_variables
from framework.diagnostics import engine
from framework.diagnostics.diagnostic import Thresholds
from framework.diagnostics.judge import Diagnosis
from framework.diagnostics.report import Subject
from framework.ir import ResourceExhaustedError, Variable
from framework.measure import experiments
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
) -> Diagnosis:
    here = partial(engine.diagnose_graph, graph, loss, feed, thresholds=thresholds, device=device)
    try:
        with only_small_runs(IN_PROCESS_BYTES):
            return here(progress=progress)
    except TooLargeHere:
        pass
    subject = Subject(graph.program, stopped_variables(graph.program))
    there = partial(engine.diagnose, thresholds=thresholds, device=device)
    try:
        report = run_isolated(there, graph.program, loss, feed, progress=progress)
    except ResourceExhaustedError as error:
        return here(why_no_run=error.message)
    return Diagnosis.of(replace(report, subject=subject), subject, graph)


def check_gradient(
    reach: Reach,
    parameter: str,
    feed: Feed = None,
    device: Place = "cpu",
    elements: int = 6,
    progress: Progress | None = None,
) -> experiments.GradientCheck:
    return _experiment(experiments.check_gradient, reach, (parameter, feed, device, elements), progress)


def train(
    reach: Reach,
    steps: int,
    learning_rate: float,
    feed: Feed = None,
    device: Place = "cpu",
    progress: Progress | None = None,
) -> list[float]:
    return _experiment(experiments.train, reach, (steps, learning_rate, feed, device), progress)


def _experiment(function: Callable[..., T], reach: Reach, args: tuple[Any, ...], progress: Progress | None) -> T:
    try:
        with only_small_runs(IN_PROCESS_BYTES):
            return function(reach, *args, progress=progress)
    except TooLargeHere:
        pass
    subject, targets = Subject(reach.graph.program, reach.stopped), [target.name for target in reach.targets]
    return run_isolated(_in_child, function, subject, targets, args, progress=progress)


def _in_child(
    function: Callable[..., T], subject: Subject, targets: list[str], args: tuple[Any, ...], progress: Progress
) -> T:
    graph = Graph(subject.program)
    return function(Reach(graph, [*map(graph.value, targets)], subject.stopped), *args, progress=progress)

"""Diagnose a program: check its ops, measure it on our executor if it can run, and have the rules judge."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from framework.backward.graph import Graph
from framework.diagnostics import patches
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Thresholds
from framework.diagnostics.doubts import in_better_mode
from framework.diagnostics.judge import Diagnosis, judge
from framework.diagnostics.report import Report
from framework.ir import (
    EnforceNotMet,
    InvalidArgumentError,
    NotFoundError,
    Program,
    ResourceExhaustedError,
    UnimplementedError,
    Variable,
    words,
)
from framework.ir.collecting import fewer_full_collections
from framework.ir.errors import EndlessLoopError
from framework.measure.readiness import forward_ops, obstacles
from framework.measure.replay import Replay
from framework.measure.training_step import TrainingStep
from framework.ops.call import bind, require_declared
from framework.ops.describe import describe
from framework.ops.flow import LOOPS
from framework.runtime.executor import stray_feeds
from framework.runtime.places import Place, device_of
from framework.runtime.runner import Progress


@fewer_full_collections()
def diagnose(
    program: Program,
    loss: Variable | str | None = None,
    feed: Mapping[Any, Any] | None = None,
    *,
    thresholds: Thresholds | None = None,
    device: Place = "cpu",
    progress: Progress | None = None,
) -> Report:
    """Find everything that keeps a parameter from learning. The program is not changed.

    Numbers are checked too when every input has a value, from `feed` or carried by the program.
    """
    if not isinstance(program, Program):
        raise InvalidArgumentError(f"diagnose takes a Program, from load or capture. But received {type(program)}.")
    return diagnose_graph(Graph(program), loss, feed, thresholds=thresholds, device=device, progress=progress).report


def diagnose_graph(
    graph: Graph,
    loss: Variable | str | None = None,
    feed: Mapping[Any, Any] | None = None,
    *,
    thresholds: Thresholds | None = None,
    device: Place = "cpu",
    progress: Progress | None = None,
    why_no_run: str = "",
) -> Diagnosis:
    """`diagnose` on a graph that is kept across toggles. With `why_no_run`, only structure is checked."""
    if str(device) != "cpu":
        device_of(device)  # a missing GPU is the caller's error, and no finding
    analysis = Analysis.of(graph, loss, thresholds)
    program = graph.program
    is_as_run = program.run is not None and program.run_flags == {var.name for var in analysis.stopped}
    if is_as_run and loss is None and not feed and not program.without_grad_maker:
        from framework.diagnostics.run_judge import diagnose_run  # it needs numpy

        return diagnose_run(program.run, analysis)
    _check_protos(analysis)
    values = {getattr(name, "name", name): value for name, value in (feed or {}).items()}
    why_no_numbers = why_no_run or _measure(analysis, values, device, progress)
    _note_loops(analysis, values, why_no_numbers)
    report = judge(analysis, why_no_numbers)
    report.notes.extend(stray_feeds(program, values))
    return Diagnosis(patches.of_step(report, program), analysis)


def _note_loops(analysis: Analysis, feed: Mapping[str, Any], why_no_numbers: str) -> None:
    """One that has not run may be endless."""
    if len(analysis.program.blocks) == 1 or analysis.failures:
        return
    loops = {op for op in analysis.program.global_block().ops if op.type in LOOPS and op.role == "forward"}
    if loops and (why_no_numbers or not loops.issubset(forward_ops(analysis.reach, feed))):
        analysis.skip("whether its loops end", why_no_numbers or "one that the loss does not depend on was not run")


def _check_protos(analysis: Analysis) -> None:
    """The checks that need no numbers. A reader has made them for a file already, and Paddle's protos are not ours."""
    for op in analysis.program.all_ops() if analysis.program.dialect.hand_written else ():
        info = describe(op)
        try:
            bind(op, info) if info.binding else require_declared(op)
        except (InvalidArgumentError, NotFoundError) as error:
            analysis.failures.append(error)
        except UnimplementedError:
            continue  # the run will say so


def _measure(analysis: Analysis, feed: Mapping[str, Any], device: Place, progress: Progress | None) -> str:
    """Run the step if it can be run. Returns why it was not, or nothing."""
    if analysis.failures:
        return "an op failed its checks"
    lacking, kernelless = obstacles(analysis.reach, feed)
    if lacking:
        return f"no value for {words.listing(lacking)}"
    if kernelless:
        return f"no kernel for {words.listing([*dict.fromkeys(op.type for op in kernelless)], most=20)}"
    step = None
    try:
        step = TrainingStep(analysis.reach, feed, device)
        replay = Replay(step, progress)
        replay = in_better_mode(analysis, replay) if analysis.is_export else replay
        analysis.numbers, analysis.rerun = replay.measurements, replay
    except EndlessLoopError as error:
        error.op = step.original(error.op) if step else error.op
        analysis.failures.append(error)
        return error.message
    except (UnimplementedError, ResourceExhaustedError) as error:
        return error.message
    except EnforceNotMet as error:
        made_up = [*map(analysis.program.var, analysis.program.random_values - {*feed})]
        if any(-1 in (var.shape or ()) for var in made_up):
            return f"the run failed on random feeds, whose sizes are a guess: {error.message}"
        if made_up and analysis.is_export:
            return f"the run failed on random values: {error.message}"
        error.op = step.original(error.op) if step else error.op
        analysis.failures.append(error)
        return "an op failed its checks"
    return ""

"""Run every rule on a program, in one pass."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from framework.backward.graph import Graph, Value
from framework.backward.reach import stopped_variables
from framework.diagnostics import words
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic, Thresholds
from framework.diagnostics.loss import choose_loss
from framework.diagnostics.numbers import LiveNumbers
from framework.diagnostics.report import ParameterState, Report
from framework.diagnostics.rule import rules
from framework.diagnostics.step import TrainingStep, obstacles
from framework.ir import (
    EnforceNotMet,
    InvalidArgumentError,
    NotFoundError,
    Program,
    ResourceExhaustedError,
    UnimplementedError,
    Variable,
)
from framework.ir.allocation import many_objects
from framework.ops.call import bind, require_declared
from framework.ops.info import describe
from framework.runtime.places import Place, device_of
from framework.runtime.runner import Progress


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
    with many_objects():
        graph = Graph(program)
    return diagnose_graph(graph, loss, feed, thresholds=thresholds, device=device, progress=progress)


def diagnose_graph(
    graph: Graph,
    loss: Variable | str | None = None,
    feed: Mapping[Any, Any] | None = None,
    *,
    thresholds: Thresholds | None = None,
    device: Place = "cpu",
    progress: Progress | None = None,
    why_no_run: str = "",
) -> Report:
    """`diagnose` on a graph that is kept across toggles. With `why_no_run`, only structure is checked."""
    program = graph.program
    if str(device) != "cpu":
        device_of(device)  # a missing GPU is the caller's error, and no finding
    analysis = Analysis(graph, choose_loss(graph, loss), stopped_variables(program), thresholds or Thresholds())
    _check_protos(analysis)
    values = {getattr(name, "name", name): value for name, value in (feed or {}).items()}
    why_no_run = why_no_run or _measure(analysis, values, device, progress)
    if why_no_run and not analysis.failures:
        analysis.skip("invalid-argument", why_no_run)
    why_no_gradients = why_no_run or ("the backward pass cannot be built" if analysis.reach.missing else "")
    found: list[Diagnostic] = []
    with many_objects():
        for rule, check in rules().values():
            if rule.needs_loss and analysis.loss is None:
                analysis.skip(rule.code, "the program has no output to take as the loss")
            elif rule.needs_numbers and why_no_gradients:
                analysis.skip(rule.code, why_no_gradients)
            else:
                found += check(analysis)
        parameters = {value.name: _state(analysis, value) for value in graph.parameters}
    ops = sum(len(block.ops) for block in program.blocks)
    loss_name = analysis.loss.name if analysis.loss else None
    return Report(loss_name, ops, found, parameters, analysis.skipped, _notes(analysis), analysis)


def _check_protos(analysis: Analysis) -> None:
    """The checks that need no numbers. A reader has made them for a file already, and Paddle's protos are not ours."""
    for op in analysis.program.all_ops() if analysis.program.dialect == "stopgrad" else ():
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
    lacking, kernelless = obstacles(analysis, feed)
    if lacking:
        return f"no value for {words.listing(lacking)}"
    if kernelless:
        return f"no kernel for {words.listing([*dict.fromkeys(op.type for op in kernelless)], most=20)}"
    step = None
    try:
        step = TrainingStep(analysis, feed, device)
        analysis.numbers = analysis.live = LiveNumbers(step, progress)
    except (UnimplementedError, ResourceExhaustedError) as error:
        return error.message
    except EnforceNotMet as error:
        if any(-1 in (analysis.program.var(name).shape or ()) for name in analysis.program.random_values - {*feed}):
            return f"the run failed on random feeds, whose sizes are a guess: {error.message}"
        error.op = step.original(error.op) if step else error.op
        analysis.failures.append(error)
        return "an op failed its checks"
    return ""


def _state(analysis: Analysis, value: Value) -> ParameterState:
    reach, numbers = analysis.reach, analysis.numbers
    if value in reach.reached:
        stats = numbers.gradient_of.get(value) if numbers else None
        return ParameterState(True, "learns" if value in analysis.nonzero else "zero", stats.norm if stats else None)
    if value.var in analysis.stopped:
        return ParameterState(False, "frozen")
    if value in reach.intended:
        return ParameterState(False, "error")
    return ParameterState(False, "blocked" if value in analysis.ancestors else "unused")


def _notes(analysis: Analysis) -> list[str]:
    program = analysis.program
    notes = [*program.notes, *(analysis.loss.notes if analysis.loss else ())]
    if analysis.live is not None:
        inputs, feed = analysis.live.step.run.inputs, analysis.live.step.feed
        made_up = [
            name
            for name in inputs
            if name not in feed and (name in program.random_values or name not in program.values)
        ]
        if made_up:
            notes.append(f"The numbers come from seeded random values for {words.listing(made_up)}.")
    return notes

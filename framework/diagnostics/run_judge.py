"""Run every rule on a watched run, and make one report of its ranks."""

from __future__ import annotations

import importlib
import statistics
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from weakref import WeakKeyDictionary

from framework.backward.order import grad_op_types
from framework.diagnostics import patches
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic, Thresholds
from framework.diagnostics.judge import Diagnosis
from framework.diagnostics.report import ParameterState, Report, Subject
from framework.diagnostics.run_analysis import Iteration, RunAnalysis
from framework.formats.errors import reading
from framework.formats.run_graph import numbers_at, op_name, run_program, source_of
from framework.formats.run_moments import Moment, moment_at
from framework.ir import OpRef, Program, words
from framework.ir.capture import Skipped
from framework.measure.watched import WatchedRun

# One cause is one finding, so a rule keeps quiet about what an earlier one explains.
ORDER = (
    "freed-graph", "overwritten-variable", "missing-grad-maker", "loss-has-no-gradient", "backward-failed",
    "ignored-targets", "wrong-loss-input", "loss-broadcast", "gradient-blocked", "non-differentiable", "zero-gradient",
    "dead-loss-term", "not-in-optimizer", "gradient-discarded", "no-update", "gradient-not-cleared",
    "exploding-gradient", "learning-rate-too-high", "nan-gradient", "dead-gradient", "vanishing-gradient",
    "learning-rate-too-low", "wrong-mode", "replicas-differ", "unused-parameter", "frozen-parameter",
    "gradient-is-none",
)  # fmt: skip
_SEVERITIES = ("error", "warning", "note")


class RunJudge:
    """Judges one run again and again as it grows."""

    def __init__(self, thresholds: Thresholds | None = None) -> None:
        self._thresholds = thresholds or Thresholds()
        self._kept: dict[int, dict[int, Iteration]] = {}

    def report(self, run: WatchedRun) -> Report:
        analyses = [
            RunAnalysis(rank, run.ranks, self._thresholds, self._kept.setdefault(rank.tables.header.rank, {}))
            for rank in run.ranks
        ]
        for analysis in analyses:
            for code in ORDER:
                module = importlib.import_module(f"framework.diagnostics.rules.{code.replace('-', '_')}")
                analysis.found += [*module.check_run(analysis)]
        first = analyses[0]
        found = sorted(_merged(analyses), key=lambda each: (_SEVERITIES.index(each.severity), each.step or 0))
        skipped = [each for analysis in analyses for each in _unchecked(analysis)]
        if (absent := first.header.ranks - len(run.ranks)) > 0:
            skipped.append(
                Skipped("the other ranks", f"{absent} of {first.header.ranks} have not written to this file")
            )
        endings = [each.header.ending or "running" for each in analyses]
        ending = next((each for each in ("failed", "killed", "interrupted", "running") if each in endings), endings[0])
        states = _states(first)
        notes = [_extent(first), *first.header.notes]
        return Report("loss", 0, found, states, [*dict.fromkeys(skipped)], notes, [], True, ending=ending)


_judged: WeakKeyDictionary[WatchedRun, tuple[Thresholds, Report]] = WeakKeyDictionary()


def judged(run: WatchedRun, thresholds: Thresholds) -> Report:
    """Kept while the run is, since looking at another of its steps does not change it."""
    if run not in _judged or _judged[run][0] != thresholds:
        with reading("the run", "run"):
            _judged[run] = thresholds, patches.of_run(RunJudge(thresholds).report(run), run)
    return _judged[run][1]


def moment_of(run: WatchedRun, finding: Diagnostic) -> Moment:
    rank = next((place for place, each in enumerate(run.ranks) if each.tables.header.rank == finding.rank), 0)
    return moment_at(run, rank, finding.step or 1, finding.source)


def at_first_finding(program: Program) -> Program:
    """The step of a run that is looked at first. One with tensors or toggles stays, as does any other program."""
    if program.run is None or program.run_moment.has_tensors or program.toggles() or program.without_grad_maker:
        return program
    findings = judged(program.run, Thresholds()).findings
    with reading("the run", "run"):
        return run_program(program.run, moment_of(program.run, findings[0])) if findings else program


def diagnose_run(run: WatchedRun, shown: Analysis) -> Diagnosis:
    """The run's report, with its findings placed in the one graph that is shown, and that step's numbers."""
    program, report = shown.program, judged(run, shown.thresholds)
    with reading("the run", "run"):
        shown.numbers = numbers_at(run, program.run_moment, program)
    nans = run.ranks[program.run_moment.rank].tables.nans
    report = replace(
        report,
        loss=program.loss,
        ops=len(program.global_block().ops),
        diagnostics=[_placed(each, program, op_name(nans[0].op) if nans else "") for each in report.diagnostics],
        backward_ops=grad_op_types(shown.reach),
        numbers=shown.numbers,
        subject=Subject(program, shown.stopped),
    )
    return Diagnosis(report, shown)


def _placed(found: Diagnostic, program: Program, first_nan: str) -> Diagnostic:
    """`first_nan` is the name of the op that made it, if one did."""
    block, line = program.global_block(), found.source and (found.source.file, found.source.line)
    there = [op for op in block.ops if op.source and (op.source.file, op.source.line) == line]
    if found.op and any(OpRef.of(op) == found.op for op in there) and all(map(block.has_var, found.vars + found.path)):
        return found
    name = found.op.type.partition(".")[2] if found.op else first_nan * (found.code == "nan-gradient")
    alike = [op for op in there if name and op.type.endswith(name)]
    op = next(iter(alike or there), None) if found.op else alike[0] if len(alike) == 1 else None
    return replace(found, op=OpRef.of(op) if op else None, vars=op.output_names if op else [], path=[])


def _merged(analyses: list[RunAnalysis]) -> Iterator[Diagnostic]:
    """What several ranks find is one finding. A NaN spreads to every rank, and the one that knows its cause speaks."""
    if analyses[0].header.ranks == 1:
        yield from analyses[0].found
        return
    groups: dict[tuple[str, str], list[tuple[int, Diagnostic]]] = {}
    for analysis in analyses:
        for each in analysis.found:
            key = each.code, "" if each.code == "nan-gradient" else str(each.source or each.message)
            groups.setdefault(key, []).append((analysis.header.rank, each))
    is_shared = any(each.sharded or each.replicated for each in analyses[0].tables.weights.values())
    for (code, _), group in groups.items():
        ranks = [*dict.fromkeys(rank for rank, _ in group)]
        if is_shared and code in ("dead-gradient", "unused-parameter") and len(ranks) < len(analyses):
            continue  # another rank trains it
        rank, found = min(group, key=lambda pair: (pair[1].step or 0, "--trace" in pair[1].help))
        where = f"on rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:16]))}{', …' * (len(ranks) > 16)}"
        yield replace(found, rank=rank, detail="\n".join(filter(None, [found.detail, where])))


def _unchecked(run: RunAnalysis) -> Iterator[Skipped]:
    header, rank = run.header, f"rank {run.header.rank}: " * (run.header.ranks > 1)
    yield from (Skipped(*pair) for pair in header.unchecked.items())
    if header.ending != "finished":
        reason = header.exit or (
            "it was stopped" if header.ending else "it is still running, or its watcher was killed"
        )
        for failure in run.tables.failures[:1] if header.ending == "failed" else ():
            place = source_of(run.tables, failure.site)
            reason += f" at {place}" * bool(place) + f": {textwrap.shorten(failure.message, 100, placeholder=' …')}"
        yield Skipped("the rest of the run", f"{rank}after {words.count(header.steps, 'step')}, {reason}")
    if not header.backward_calls and not run.tables.graphs and not run.has("no-update"):
        advice = f"; if the script starts other processes, watch each: {run.say.launch}"
        is_unexplained = header.ending == "finished" and not header.unchecked
        yield Skipped("training", f"{rank}no backward call was seen{advice * is_unexplained}")
    elif run.fleeting & run.had_gradient and not run.has("not-in-optimizer"):
        yield Skipped("some updates", "they make a new tensor in place of the old, which cannot be followed")
    elif header.ending in ("finished", "stopped") and 0 < header.backward_calls < 3:
        yield Skipped("the loop", f"there was only {words.count(header.backward_calls, 'backward call')}")
    for iteration in run.iterations.values():
        yield from iteration.traced.program.capture.skipped if iteration.traced.program.capture else ()


def _extent(run: RunAnalysis) -> str:
    header = run.header
    losses, span = run.losses(next(iter(run.series), 0)), ""
    if losses and len(run.series) == len({each.site for each in run.events if each.kind in ("backward", "grad")}) == 1:
        whose = f"rank {header.rank}'s loss" if header.ranks > 1 else "the loss given to backward"
        span = f"; {whose} went from {losses[0]:.4g} to {losses[-1]:.4g}"
        first, last = (statistics.median(part) for part in (losses[:5], losses[-max(len(losses) // 5, 1) :]))
        if len(losses) >= 30 and (last > 0.98 * first > 0 or not any(losses)) and not run.found:
            span += ". It hardly fell, and no check says why: look at the labels, the inputs and the loss's formula"
    ranks = f" on each of {header.ranks} ranks" if header.ranks > 1 else ""
    steps, calls = words.count(header.steps, "step"), words.count(header.backward_calls, "backward call")
    return f"Watched {steps} and {calls}{ranks}{span}."


def _states(run: RunAnalysis) -> dict[str, ParameterState]:
    """Copies of a model share their names, and the one that fared best stands for them."""
    cut = {name for each in run.found if each.code != "unused-parameter" for name in each.parameters}
    states: dict[str, ParameterState] = {}
    for number, weight in run.tables.weights.items():
        tally = run.tally[number]
        if weight.model is None and (weight.replaced or number not in run.trainable) and states:
            continue  # a passing copy
        if number in run.had_gradient:
            states[weight.name] = ParameterState(True, "learns" if tally.nonzero or not tally.gradients else "zero")
        else:
            state = "frozen" if number not in run.trainable else "blocked" if run.names[number] in cut else "unused"
            states.setdefault(weight.name, ParameterState(False, state))
    return states

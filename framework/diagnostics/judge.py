"""Run every rule on a program and its measurements, whoever made those."""

from __future__ import annotations

from dataclasses import dataclass

from framework.backward.graph import Graph
from framework.backward.order import grad_op_types
from framework.backward.values import Value
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic, Thresholds
from framework.diagnostics.doubts import with_doubts
from framework.diagnostics.heads import is_statistic
from framework.diagnostics.loss import choose_loss
from framework.diagnostics.merging import merged
from framework.diagnostics.report import ParameterState, Report, Subject
from framework.diagnostics.rule import rules
from framework.diagnostics.what_ifs import attributed, what_if_notes
from framework.ir import words


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """A report beside the analysis that it is about, for pictures and further questions."""

    report: Report
    analysis: Analysis

    @classmethod
    def of(cls, report: Report, subject: Subject, graph: Graph | None = None) -> Diagnosis:
        """For a report that has lost its analysis. No rule runs again."""
        graph = graph or Graph(subject.program)
        loss = choose_loss(graph, None) if subject.program.fetches else None
        if loss is None or not loss.heads or not {*loss.notes} <= {*report.notes}:  # the user named it
            loss = choose_loss(graph, report.loss)
        analysis = Analysis(graph, loss, subject.stopped, Thresholds())
        analysis.numbers = report.numbers
        return cls(report, analysis)


def judge(analysis: Analysis, why_no_numbers: str = "nothing was measured") -> Report:
    program, numbers, builds = analysis.program, analysis.numbers, not analysis.reach.missing
    if numbers is None and not analysis.failures:
        analysis.skip("invalid-argument", why_no_numbers)
    why_no_gradients = why_no_numbers if numbers is None else "" if builds else "the backward pass cannot be built"
    found: list[Diagnostic] = []
    for rule, check in rules().values():
        if rule.runs_only:
            continue
        if rule.needs_loss and analysis.loss is None:
            analysis.skip(rule.code, "the program has no output to take as the loss")
        elif rule.needs_numbers and why_no_gradients:
            analysis.skip(rule.code, why_no_gradients)
        else:
            found += check(analysis)
    found = merged(program, with_doubts(analysis, found))
    return Report(
        loss=analysis.loss.name if analysis.loss else None,
        ops=sum(len(block.ops) for block in program.blocks),
        diagnostics=attributed(program, found),
        parameters={value.name: _state(analysis, value) for value in analysis.graph.parameters},
        skipped=[*analysis.skipped, *program.unchecked, *(program.capture.skipped if program.capture else ())],
        notes=[
            *what_if_notes(program),
            *program.notes,
            *(analysis.loss.notes if analysis.loss else ()),
            *_other_loss_notes(analysis),
            *(numbers.notes if numbers else ()),
        ],
        backward_ops=grad_op_types(analysis.reach) if builds else [],
        backward_builds=builds,
        numbers=numbers,
        subject=Subject(program, analysis.stopped),
    )


def _other_loss_notes(analysis: Analysis) -> list[str]:
    names = sorted(analysis.trained_elsewhere)
    return [f"Another loss trains {words.listing(names)}; name that loss to check its gradients."] if names else []


def _state(analysis: Analysis, value: Value) -> ParameterState:
    reach = analysis.reach
    if value in reach.reached:
        stats = analysis.gradient_of.get(value)
        return ParameterState(True, "learns" if value in analysis.nonzero else "zero", stats.norm if stats else None)
    if value.var in analysis.stopped:
        return ParameterState(False, "statistic" if is_statistic(value) else "frozen")
    if value in reach.intended:
        return ParameterState(False, "error")
    return ParameterState(False, "blocked" if value in analysis.ancestors else "unused")

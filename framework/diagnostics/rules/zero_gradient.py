from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.cuts import CutKind
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule, cut_findings
from framework.diagnostics.run_cuts import cut_off

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "zero-gradient",
    "warning",
    "A parameter is connected to the loss, but only through an op whose derivative is zero everywhere.",
    example="""
        x = data(shape=[3, 4])
        encoder = parameter(shape=[4, 4])
        head = parameter(shape=[4, 2])
        loss = mean(round(x @ encoder) @ head)
    """,
    paddle="Use a straight-through estimator: error = paddle.round(x) - x; error.stop_gradient = True; y = x + error.",
    pytorch="Use a straight-through estimator: y = x + (x.round() - x).detach().",
)


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    always_zero = "a gradient that is always zero"
    return cut_findings(RULE, analysis, analysis.cut_off_by(CutKind.ZERO), f"gets {always_zero}", f"get {always_zero}")


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    zero = {
        each for each in run.meant_to_learn if run.is_long(run.tally[each].gradients, 1) and not run.tally[each].nonzero
    }
    return cut_off(run, _flat, zero, "gets a gradient that is always zero", "get a gradient that is always zero")


def _flat(analysis: Analysis) -> Iterator[Diagnostic]:
    """Also where that leaves nothing to learn."""
    return cut_findings(RULE, analysis, [each for each in analysis.cut_off if each.cut.kind is CutKind.ZERO], "", "")

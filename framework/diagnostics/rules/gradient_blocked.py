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
    "gradient-blocked",
    "warning",
    "A stopped or detached variable lies on every path from a trainable parameter to the loss.",
    example="""
        x = data(shape=[3, 4])
        encoder = parameter(shape=[4, 4])
        head = parameter(shape=[4, 2])
        hidden = tanh(x @ encoder)
        hidden.stop_gradient = True
        loss = mean(hidden @ head)
    """,
    paddle="Remove the stop_gradient=True or the detach(). To freeze a layer on purpose, set the flag on its "
    "parameters instead, which raises no alarm.",
    pytorch="Remove the detach() or .data, or move the line out of no_grad. With checkpoint, pass "
    "use_reentrant=False. To freeze a layer on purpose, call requires_grad_(False) on it.",
)


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    return cut_findings(RULE, analysis, analysis.cut_off_by(CutKind.FLAG), "gets no gradient", "get no gradient")


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    return cut_off(run, check, run.starved, "never gets a gradient", "never get a gradient")

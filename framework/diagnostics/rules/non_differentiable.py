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
    "non-differentiable",
    "warning",
    "A trainable parameter reaches the loss only through a discrete or forward-only op, or a cast to integer.",
    example="""
        x = data(shape=[3, 4])
        encoder = parameter(shape=[4, 4])
        head = parameter(shape=[4, 2])
        choice = one_hot(argmax(x @ encoder, axis=1), depth=4)
        loss = mean(choice @ head)
    """,
    paddle="Train through a soft version of the op (softmax or F.gumbel_softmax for argmax, a sigmoid for a "
    "comparison), or use a straight-through estimator.",
    pytorch="Use F.gumbel_softmax(hard=True) for argmax, rsample() for sample(), a sigmoid for a comparison, or "
    "soft + (hard - soft).detach(). Keep the computation in torch rather than numpy.",
)


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    cut_off = analysis.cut_off_by(CutKind.NON_DIFFERENTIABLE)
    return cut_findings(RULE, analysis, cut_off, "gets no gradient", "get no gradient")


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    return cut_off(run, check, run.starved, "never gets a gradient", "never get a gradient")

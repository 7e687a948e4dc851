from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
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
    yield from cut_off(run, check, run.starved, "never gets a gradient", "never get a gradient")
    if not run.has("gradient-blocked", "non-differentiable"):
        yield from itertools.islice(_sampled(run), 1)


def _sampled(run: RunAnalysis) -> Iterator[Diagnostic]:
    """A distribution's sample() goes into a layer. A policy gradient hands it to log_prob instead."""
    for graph in (each.seen for each in run.distinct):
        drawn = {op.outputs[0]: op for op in graph.ops if op.name == "normal" and run.via(op.site) == "torch.sample"}
        for op in (op for op in graph.ops if drawn and op.module and graph.values[op.outputs[0]].gradient):
            for draw in (drawn[each] for each in op.inputs if each in drawn):
                message = f"No gradient goes back from '{op.module}' through sample()"
                advice = "Use rsample(), if what made the distribution should learn from that."
                yield replace(run.finding(RULE, message, draw.site, graph.step, help=advice), severity="note")

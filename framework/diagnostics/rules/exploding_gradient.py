from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.depth import descents
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule
from framework.ir import words

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "exploding-gradient",
    "warning",
    "A parameter's gradient has a norm above the threshold, or grows towards it layer by layer.",
    example="""
        x = data(shape=[3, 4], init="normal")
        w = parameter(shape=[4, 4], init="normal", scale=10.0)
        loss = mean(x @ w @ w @ w @ w @ w @ w @ w @ w)
    """,
    paddle="Initialise with smaller weights, normalise inputs and layers, and pass grad_clip=nn.ClipGradByGlobalNorm.",
    pytorch="Initialise with smaller weights, normalise inputs and layers, and call clip_grad_norm_ before each step.",
    needs_numbers=True,
)


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    if not analysis.finite:
        analysis.skip(RULE.code, "the gradients are not finite")
        return
    threshold, found = analysis.thresholds.exploding, descents(analysis)
    gradual = threshold ** (2 / 3)
    norms = {value: analysis.gradient_of[value].norm for value in analysis.learners if value in found}
    flooded = [
        value
        for value, norm in norms.items()
        if norm > threshold or (norm > gradual and (parent := found[value].parent) and parent.gradual_high > gradual)
    ]
    if not flooded:
        return
    flooded.sort(key=lambda value: -norms[value])
    worst = flooded[0]
    path, bound = found[worst].path(), threshold if norms[worst] > threshold else gradual
    crossing = next((descent for descent in reversed(path) if descent.norm > bound), path[0])
    names = [value.name for value in flooded]
    yield RULE.finding(
        words.subject(names, "gets", "get") + " a huge gradient",
        crossing.node.op if crossing.node else None,
        detail=f"its norm passes {bound:g} here, {words.count(crossing.depth, 'op')} from the loss, "
        f"and is {norms[worst]:.4g} for '{worst.name}'",
        help="No toggle helps. Use smaller initial weights or normalisation, and clip the gradient's norm.",
        vars=[crossing.value.name],
        parameters=names,
        path=[descent.value.name for descent in path],
    )


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    """At the first step, so that no update is to blame."""
    for iteration in (
        each
        for each in run.distinct
        if each.step == 1 and run.is_long(run.header.steps + 50 * bool(run.tables.nans), 1)
    ):
        for found in iteration.findings(check, None, run.thresholds):
            weights = {run.numbers[name] for name in found.parameters}
            falls = all(last < first * 0.99 for first, last in map(run.progress, run.series))
            if run.tables.nans or not falls:
                after = f"; the run turns NaN at step {run.tables.nans[0].step}" if run.tables.nans else ""
                message = run.subject(weights, "gets", "get") + " a huge gradient"
                yield run.lift(
                    replace(
                        found, message=message, detail=found.detail + after, help=found.help + run.advice_on_inputs
                    ),
                    iteration,
                )
                return

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.backward.reach import ancestors
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.depth import descents
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule
from framework.ir import words

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "vanishing-gradient",
    "warning",
    "The gradient shrinks layer by layer, until its norm is below the threshold when it reaches a parameter.",
    example="""
        x = data(shape=[3, 4], init="normal")
        first = parameter(shape=[4, 4])
        h = sigmoid(sigmoid(sigmoid(sigmoid(sigmoid(sigmoid(x @ first))))))
        loss = mean(sigmoid(sigmoid(sigmoid(sigmoid(sigmoid(sigmoid(h)))))))
    """,
    paddle="Add residual connections or nn.LayerNorm, use relu or gelu for sigmoid, and initialise with KaimingNormal.",
    pytorch="Add residual connections or nn.LayerNorm, use ReLU or GELU for Sigmoid, and call kaiming_normal_.",
    needs_numbers=True,
)


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    if not analysis.finite:
        analysis.skip(RULE.code, "the gradients are not finite")
        return
    threshold, found = analysis.thresholds.vanishing, descents(analysis)
    # Judged by what arrives at the parameter's op: a small input makes a small gradient too, but that is no decay.
    arriving = {value: found[value].parent for value in analysis.learners if value in found}
    starved = {
        value: descent
        for value, descent in arriving.items()
        if descent and descent.norm < threshold and descent.gradual_low < threshold ** (2 / 3)
    }
    if not starved:
        return
    worst = min(starved, key=lambda value: starved[value].norm)
    # While earlier layers still learn, a faint side branch, such as a fresh attention's queries, is no decay.
    bypassed = any(value in arriving and value not in starved for value in ancestors([starved[worst].value]))
    if bypassed and starved[worst].norm > threshold**1.5:
        return
    path = found[worst].path()
    crossing = next(descent for descent in reversed(path) if descent.norm < threshold)
    names = [value.name for value in sorted(starved, key=lambda value: starved[value].norm)]
    norm, last = analysis.gradient_of[worst].norm, starved[worst]
    # A large input can lift the parameter's own norm over the threshold, and that number alone would puzzle.
    arrival = f"{last.norm:.4g} for '{last.value.name}' and " if norm >= threshold else ""
    yield RULE.finding(
        words.subject(names, "gets", "get") + " almost no gradient",
        crossing.node.op if crossing.node else None,
        detail=f"its norm falls below {threshold:g} here, {words.count(crossing.depth, 'op')} from the loss, and is "
        f"{arrival}{norm:.4g} for '{worst.name}', {words.count(found[worst].depth, 'op')} from the loss",
        help="No toggle helps. Add residual connections or normalisation, or use an activation that does not saturate.",
        vars=[crossing.value.name],
        parameters=names,
        path=[descent.value.name for descent in path],
    )


def _clipped_while_scaled(run: RunAnalysis) -> Iterator[Diagnostic]:
    scale, clipping = 1.0, None
    for event in run.events:
        if event.kind == "backward":
            scale, clipping = event.scale, None
        elif event.kind == "read" and "clip_grad" in run.via(event.site) and scale > 1:
            clipping = event
        elif event.kind == "unscale" and clipping:
            message = "The gradients are clipped while they are still scaled, so almost nothing is left of them"
            detail, advice = (
                f"the scaler then divides them by {scale:g}",
                "Call scaler.unscale_(optimizer) before clipping.",
            )
            yield run.finding(RULE, message, clipping.site, clipping.step, detail=detail, help=advice)
            return
        elif event.kind == "unscale":
            scale = 1


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    yield from _clipped_while_scaled(run)
    for iteration in run.distinct[:4] if run.is_long(run.header.steps, 1) else ():
        for found in iteration.findings(check, None, run.thresholds):
            weights = {run.numbers[name] for name in found.parameters} & run.meant_to_learn - run.explained
            weights = {each for each in weights if run.last_gradient(each) < 100 * run.thresholds.vanishing}
            if weights and not run.learns(weights):
                found = replace(
                    found,
                    message=run.subject(weights, "gets", "get") + " almost no gradient",
                    help=found.help + run.advice_on_inputs,
                )
                yield run.lift(found, iteration)
                return

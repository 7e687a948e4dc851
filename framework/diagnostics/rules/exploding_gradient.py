from __future__ import annotations

from collections.abc import Iterator

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.depth import descents
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule
from framework.ir import words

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
        f"and is {norms[worst]:.2g} for '{worst.name}'",
        help="No toggle helps. Use smaller initial weights or normalisation, and clip the gradient's norm.",
        vars=[crossing.value.name],
        parameters=names,
        path=[descent.value.name for descent in path],
    )

from __future__ import annotations

import math
from collections.abc import Iterator

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule
from framework.ir import words
from framework.measure.measurements import NonFinite
from framework.ops.describe import describe
from framework.ops.meaning import Meaning

RULE = Rule(
    "nan-gradient",
    "error",
    "The loss, or a parameter's gradient, is NaN or infinite.",
    example="""
        w = parameter(value=[4.0, -1.0])
        safe = where(w > 0, sqrt(w), 0.0)
        loss = mean(safe)
    """,
    paddle="Keep the op's input inside its domain: paddle.sqrt(paddle.clip(x, min=1e-12)). A paddle.where after "
    "the op hides the NaN from the loss but not from the gradient, since 0 × NaN is NaN: guard the input.",
    pytorch="Clamp the input, or add an epsilon: (x + 1e-12).sqrt(). With torch.where, mask the op's input as well "
    "as its output. Prefer log_softmax, logsumexp and the with-logits losses to their parts.",
    needs_numbers=True,
)

_ADVICE = {
    Meaning.TAKES_ROOT: "Add an epsilon to its input, or clip the input above zero",
    Meaning.TAKES_LOG: "Add an epsilon to its input, or use log_softmax, log_sigmoid or a with-logits loss",
    Meaning.DIVIDES: "Add an epsilon to the divisor",
    Meaning.INVERTS: "Add an epsilon to the divisor",
    Meaning.EXPONENTIATES: "Subtract the maximum first, clip the input, or use logsumexp or softplus",
    Meaning.SOFTMAX: "Make sure that no row is masked entirely",
}


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    numbers = analysis.numbers
    if numbers is None or analysis.finite:
        return
    for origin in numbers.non_finite:
        yield _finding(analysis, origin)
    if not numbers.non_finite:
        names = [value.name for value in analysis.not_finite]
        message = _message(names, in_loss=not math.isfinite(numbers.loss or 0))
        yield RULE.finding(message, detail="the op at which that begins was not traced", parameters=names)


def _message(parameters: list[str], in_loss: bool) -> str:
    return "The loss is not finite" if in_loss else f"The gradient of {words.listing(parameters)} is not finite"


def _finding(analysis: Analysis, origin: NonFinite) -> Diagnostic:
    op = analysis.program.blocks[origin.op.block].ops[origin.op.index] if origin.op else None
    fitting = (text for meaning, text in _ADVICE.items() if op and describe(op).means(meaning))
    advice = next(fitting, "Keep its inputs finite and in range")
    if origin.brought_by:
        advice = (
            f"{words.subject(origin.brought_by, 'holds', 'hold')} NaN before any op runs: look at where it comes from"
        )
    elif not origin.in_loss and not origin.backward:
        advice += "; masking its output afterwards does not protect the gradient"
    return RULE.finding(
        _message(origin.parameters, origin.in_loss),
        op,
        detail=f"{origin.what} first appears in the {'backward' if origin.backward else 'forward'} pass, "
        f"in {words.short_type(origin.op_type)}: {origin.count} element(s) of {origin.var}, "
        f"the first at {origin.position}" + (f", from {origin.inputs}" if origin.inputs else ""),
        help=f"No toggle helps. {advice}.",
        vars=op.output_names if op else [],
        parameters=[*origin.parameters],
    )

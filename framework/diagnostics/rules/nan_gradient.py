from __future__ import annotations

from collections.abc import Iterator

from framework.diagnostics import words
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.nan_trace import NonFinite, Tracer
from framework.diagnostics.rule import Rule
from framework.diagnostics.step import TrainingStep
from framework.ops.info import describe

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
    ("sqrt", "rsqrt", "pow", "elementwise_pow", "p_norm"): "Add an epsilon to its input, or clip the input above zero",
    ("log",): "Add an epsilon to its input, or use log_softmax, log_sigmoid or a with-logits loss",
    ("elementwise_div", "reciprocal"): "Add an epsilon to the divisor",
    ("exp",): "Subtract the maximum first, clip the input, or use logsumexp or softplus",
    ("softmax",): "Make sure that no row is masked entirely",
}


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    numbers = analysis.live
    if numbers is None or numbers.finite:
        return
    step, tracer = numbers.step, Tracer()
    step(observer=tracer)
    victims: dict[str | None, list[str]] = {}
    origins: dict[str | None, NonFinite] = {}
    at_loss = tracer.origins.get(step.loss or "")
    for value in (None, *numbers.not_finite):
        # Once the loss is not finite, everything after it follows from that one cause.
        origin = at_loss or (tracer.origins.get(step.gradients[value]) if value else None)
        if origin is not None:
            blamed = step.original(origin.op)
            key = blamed.place if blamed else None
            origins.setdefault(key, origin)
            victims.setdefault(key, []).extend([value.name] if value else [])
    for key, origin in origins.items():
        yield _finding(step, origin, victims[key], at_loss is not None)


def _finding(step: TrainingStep, origin: NonFinite, parameters: list[str], in_loss: bool) -> Diagnostic:
    op = step.original(origin.op)
    kind = describe(op).kind if op else ""
    advice = next((text for kinds, text in _ADVICE.items() if kind in kinds), "Keep its inputs finite and in range")
    backward = step.is_appended(origin.op)
    if origin.brought_by:
        advice = (
            f"{words.subject(origin.brought_by, 'holds', 'hold')} NaN before any op runs: look at where it comes from"
        )
    elif not in_loss and not backward:
        advice += "; masking its output afterwards does not protect the gradient"
    victim = "The loss is" if in_loss else f"The gradient of {words.listing(parameters)} is"
    return RULE.finding(
        f"{victim} not finite",
        op,
        detail=f"{origin.what} first appears in the {'backward' if backward else 'forward'} pass, "
        f"in {words.short_type(origin.op)}: {origin.count} element(s) of {origin.var}, the first at {origin.position}"
        + (f", from {origin.inputs}" if origin.inputs else ""),
        help=f"No toggle helps. {advice}.",
        vars=op.output_names if op else [],
        parameters=parameters,
    )

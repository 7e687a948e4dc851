from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule
from framework.diagnostics.rules import ignored_targets
from framework.ir import words
from framework.measure.measurements import NonFinite
from framework.ops.describe import describe
from framework.ops.meaning import Meaning
from framework.patching.remedies.guards import Guard

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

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
# For a run: what happened, and what to type.
_CAUSES = {
    "data": (
        "it comes in with the data",
        "Look at how that input is loaded and prepared: a division by a norm or a deviation of 0 is enough. "
        "Drop or fill what the data itself lacks, as with x.nan_to_num().",
    ),
    "weights": ("it comes in with a weight", "Look at how that weight is initialised or loaded."),
    "empty": (
        "{op} averages over an empty selection",
        "Divide the sum by count.{clamp}(min=1), or skip such a batch.",
    ),
    "single": ("{op} of a single number is NaN", "Drop a batch of one, with drop_last=True, or pass {say.biased}."),
    "half": ("{op} overflows float16, whose largest number is 65504", "Run this part in float32 or bfloat16."),
    "masked": (
        "{op} meets a row that is -inf throughout",
        "Leave one position of each row unmasked, or mask with -1e4.",
    ),
    "domain": ("{op} is given numbers that it has no finite result for", "Clip its input."),
    "derivative": (
        "the loss is finite, but the derivative of {op} is not",
        "Clip its input; masking its result does not help.",
    ),
    "update": ("the gradients are finite", "Look at the optimizer's rate, epsilon and loaded state."),
    "unknown": (
        "this step was not traced, and its graph does not show where that begins",
        "To find the op, run: {command}",
    ),
}
_UNSEEN = "Look at gradient hooks, at compiled code, and at what changes the gradients before the step."
_DIVERGING = ("learning-rate-too-high", "exploding-gradient", "gradient-not-cleared")
_GUARDS = {
    "sqrt rsqrt pow elementwise_pow": "Keep its input above zero, as in (x + 1e-12).sqrt(); "
    "masking its result does not help.",
    "norm p_norm frobenius_norm dist vector_norm std cdist": "Write it out with an epsilon, as in "
    "(x.square().sum() + 1e-12).sqrt().",
    "log log2 log10 kl_div kldiv_loss xlogy": "Use x.{clamp}(min=1e-12).log(), or log_softmax, a log-sigmoid or a "
    "with-logits loss.",
    "div divide truediv rdiv reciprocal": "Keep the divisor from zero, as in x / y.{clamp}(min=1e-12).",
    "exp": "Use x.{clamp}(max=80).exp(), or logsumexp or softplus.",
    "acos asin arccos arcsin atanh": "Use x.{clamp}(-1 + 1e-6, 1 - 1e-6) as its input.",
}


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    numbers = analysis.numbers
    if numbers is None or analysis.finite:
        return
    ignoring = {each.op for each in ignored_targets.check(analysis) if ignored_targets.leaves_nothing(each)}
    for origin in numbers.non_finite:
        if origin.op not in ignoring:
            yield _finding(analysis, origin)
    if not numbers.non_finite:
        names = [value.name for value in analysis.not_finite]
        message = _message(names, in_loss=not math.isfinite(numbers.loss or 0))
        yield RULE.finding(message, detail="the op at which that begins was not traced", parameters=names)


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    if not run.tables.nans or any(each.code in _DIVERGING for each in run.found):
        return
    first = min(run.tables.nans, key=lambda each: (each.step, each.where != "loss"))
    # A later step that was traced may show the cause of one that was not.
    origin = next((each for each in (first, *run.tables.nans) if each.cause not in ("unknown", "weights")), first)
    origin = origin if origin.where == first.where else first
    if run.has("ignored-targets") and origin.cause in ("empty", "unknown", "domain"):
        return
    op = origin.op.strip("_")
    what = {"loss": "The loss is", "gradient": f"The gradient of {run.summary(first.weights)} is"}.get(first.where)
    detail, advice = _CAUSES.get(origin.cause, _CAUSES["unknown"])
    if origin.cause == "unknown" and any(each.step == first.step for each in run.iterations.values()):
        detail, advice = "no op in the graph of this step shows where that begins", _UNSEEN
    if origin.cause in ("domain", "derivative"):
        advice = next((text for names, text in _GUARDS.items() if op.removeprefix("linalg_") in names.split()), advice)
    updater = run.tables.updaters.get(-1 if first.optimizer is None else first.optimizer)
    if (
        origin.cause == "update"
        and updater
        and any(run.tables.weights[each].dtype == "float16" for each in first.weights)
    ):
        detail = f"the gradients are finite, but the epsilon of {updater.type}, {updater.epsilon}, is 0 in float16"
        advice = "Keep the weights in float32 and use autocast, or give it an epsilon of 1e-4."
    elif origin.cause == "update" and updater and updater.epsilon == 0:
        detail, advice = f"the gradients are finite, but the epsilon of {updater.type} is 0", "Give it one of 1e-8."
    yield run.finding(
        RULE,
        f"{what} not finite" if what else f"The update makes {run.summary(first.weights)} not finite",
        run.header.backward_site if origin.site is None else origin.site,
        first.step,
        [(updater.site, "the optimizer is built here")] if updater and origin.cause == "update" else [],
        first.weights,
        detail="; ".join(filter(None, [detail.format(op=op or "an op"), origin.evidence])),
        help=advice.format(command=run.command_to_trace(first.step), say=run.say, clamp=run.say.clamp),
        remedies=(Guard(run.source(origin.site), op),) if origin.cause in ("domain", "derivative") else (),
    )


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
        remedies=(Guard(op.source, words.short_type(op).rpartition(".")[2]),) if op and not origin.brought_by else (),
    )

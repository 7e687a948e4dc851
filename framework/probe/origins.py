"""Where a NaN or an infinity began, from the statistics of a traced iteration."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .tape import Observed, Operation

_MASKS = ("masked_fill", "masked_fill_", "where", "__setitem__", "setitem", "log_softmax")  # their -inf is meant
_AVERAGES = ("cross_entropy", "nll_loss", "cross_entropy_with_softmax")
# The ops that can make a NaN from finite numbers, in their result or their derivative.
RISKY = {
    "sqrt", "rsqrt", "log", "log2", "log10", "log1p", "div", "divide", "truediv", "rdiv", "pow", "rpow", "acos",
    "arccos", "asin", "arcsin", "atanh", "acosh", "norm", "std", "vector_norm", "reciprocal", "exp", "atan2",
    "logsumexp", "cdist", "xlogy", "svd", "eigh", "logit", "angle", "kl_div", "elementwise_pow", "p_norm",
    "frobenius_norm", "dist", "kldiv_loss",
}  # fmt: skip


@dataclass
class Suspect:
    cause: str
    op: str = ""
    site: int | None = None
    evidence: str = ""


def is_risky(op: Operation) -> bool:
    return op.name.strip("_").removeprefix("linalg_") in RISKY


def in_forward(end: Observed, user: Operation | None = None) -> Suspect:
    """Follow NaN back as far as it goes, then the infinity that made it, unless that is a mask. `user` reads `end`."""
    value = end
    while op := value.producer:
        earlier = next(filter(_has_nan, op.reads), None)
        earlier = earlier or next((each for each in op.reads if _is_bad(each.seen.stats) and not _is_mask(each)), None)
        if earlier is None:
            return _made_by(op, value)
        value, user = earlier, op
    seen = value.seen
    what = f"'{seen.name}'" if seen.name else "an input"
    evidence = f"{what} holds {'NaN' if _has_nan(value) else 'Inf'} before {user.name if user else 'any op'} reads it"
    cause = "data" if seen.weight is None else "weights"
    return Suspect(cause, user.name if user else "", user.site if user else seen.site, evidence)


def in_backward(ops: list[Operation]) -> Suspect:
    """The last op that was given a finite gradient and passed on one that is not."""
    found = [
        op
        for op in reversed(ops)
        if any(_is_bad(each.seen.gradient) for each in op.inputs)
        and any(each.seen.gradient for each in op.outputs)
        and not any(_is_bad(each.seen.gradient) for each in op.outputs)
    ]
    # A tensor's gradient is a sum over its readers, so the innocent ones are among those found.
    op = next((op for op in found if _is_bad(op.outputs[0].seen.stats)), None)
    op = op or next(filter(is_risky, found), None) or next(iter(found), None)
    if op is None:
        return Suspect("unknown")
    if any(_is_bad(each.seen.stats) for each in op.reads):  # hidden from the loss by a mask, but 0 times NaN is NaN
        return in_forward(next(each for each in op.reads if _is_bad(each.seen.stats)), op)
    is_half = op.inputs[0].seen.dtype == "float16" and not is_risky(op)
    return Suspect("half" if is_half else "derivative", op.name, op.site, _ranges(op))


def _made_by(op: Operation, value: Observed) -> Suspect:
    cause, evidence = "domain", _ranges(op)
    target = op.reads[1].seen.stats if op.name in _AVERAGES and len(op.reads) > 1 else None
    if any(0 in each.seen.shape for each in op.reads):
        cause, evidence = "empty", "its input has no elements"
    elif target and target[1] == target[2] == op.args.get("ignore_index"):
        cause, evidence = "empty", f"every label is {op.args['ignore_index']}, its ignore_index"
    elif op.name in ("std", "var") and math.prod(op.reads[0].seen.shape) == math.prod(value.seen.shape):
        cause, evidence = "single", f"its input has shape {tuple(op.reads[0].seen.shape)}"
    elif "div" in op.name and all(each.seen.stats and each.seen.stats[0] == 0 for each in op.reads):
        cause, evidence = "empty", "it divides 0 by 0"
    elif any(_is_bad(each.seen.stats) for each in op.reads):
        cause = "masked"
    elif (
        value.seen.dtype == "float16"
        and not _has_nan(value)
        and (not is_risky(op) or "exp" in op.name or "pow" in op.name)
    ):
        cause = "half"
    return Suspect(cause, op.name, op.site, evidence)


def _ranges(op: Operation) -> str:
    ranges = [f"[{stats[1]:.3g}, {stats[2]:.3g}]" for each in op.reads[:2] if (stats := each.seen.stats)]
    return f"its input{'s are' if ranges[1:] else ' is'} in {' and '.join(ranges)}" if ranges else ""


def _is_bad(stats: list[float] | None) -> bool:
    return stats is not None and not (math.isfinite(stats[1]) and math.isfinite(stats[2]))


def _has_nan(value: Observed) -> bool:
    return value.seen.stats is not None and math.isnan(value.seen.stats[1])


def _is_mask(value: Observed) -> bool:
    """Its only fault is a -inf that was put there on purpose."""
    while value.seen.stats and value.seen.stats[2] != math.inf:
        op = value.producer
        if op is None or op.name in _MASKS:
            return op is not None or value.seen.stats[2] <= 0
        earlier = next((each for each in op.reads if _is_bad(each.seen.stats)), None)
        if earlier is None:
            return False
        value = earlier
    return False

"""The libraries' loss functions. Our loss ops pass no gradient to a target, so one that needs it gets plain ops."""

from __future__ import annotations

from typing import Any

from framework.formats.text.calls import arithmetic, arranging, reducing
from framework.formats.text.calls.arithmetic import operate
from framework.formats.text.calls.emitting import cast, emit, is_float, only, optional, rank, shape, size, tensor, whole
from framework.formats.text.draft import draft
from framework.ir import Variable
from framework.ops.checks import require


def _reduced(losses: Variable, reduction: Any, weight: Any = None) -> Variable:
    only(reduction=(reduction, "mean", "sum", "none"))
    losses = losses if weight is None else operate("multiply", losses, weight)
    return (
        losses
        if reduction == "none"
        else reducing.reduce("mean" if reduction == "mean" else "reduce_sum", losses, None, False)
    )


def _paired(x: Any, target: Any) -> list[Variable]:
    """The libraries broadcast the two, which our loss ops do not."""
    import numpy as np

    pair = [tensor(x), tensor(target)]
    first, second = map(shape, pair)
    if first == second or None in first + second:
        return pair
    draft().note("target", f"The input has shape {first} and the target {second}, so they are broadcast.")
    both = [*np.broadcast_shapes(first, second)]
    return [each if shape(each) == both else arranging.expand(each, both) for each in pair]


def mse(x: Any, target: Any, reduction: Any) -> Variable:
    return _reduced(emit("squared_error", *_paired(x, target)), reduction)


def l1(x: Any, target: Any, reduction: Any) -> Variable:
    return _reduced(emit("abs", operate("subtract", *_paired(x, target))), reduction)


def huber(x: Any, target: Any, reduction: Any, delta: Any, is_divided: bool = False) -> Variable:
    """smooth_l1_loss is huber_loss divided by its threshold."""
    if delta == 0 and is_divided:
        return l1(x, target, reduction)
    losses = emit("huber_loss", *_paired(x, target), delta=float(delta))
    return _reduced(losses, reduction, 1 / delta if is_divided and delta != 1 else None)


def _same_shape(x: Variable, target: Variable) -> None:
    require(shape(x) == shape(target), f"The target must have the input's shape, {shape(x)}, not {shape(target)}.")
    require(is_float(target), "The target must hold floats. Write target.float().")


def _both_ways(target: Variable, if_one: Variable, if_zero: Variable) -> Variable:
    terms = operate("multiply", target, if_one), operate("multiply", operate("subtract", 1, target), if_zero)
    return operate("multiply", operate("add", *terms), -1)


def bce(x: Any, target: Any, weight: Any, reduction: Any) -> Variable:
    x, target = tensor(x), tensor(target)
    _same_shape(x, target)
    if not draft().needs_gradient(target):
        return _reduced(emit("bce_loss", x, target), reduction, weight)
    logs = (emit("log", arithmetic.clamp(each, 1e-44, None)) for each in (x, operate("subtract", 1, x)))
    return _reduced(_both_ways(target, *logs), reduction, weight)


def bce_with_logits(x: Any, target: Any, weight: Any, reduction: Any, pos_weight: Any) -> Variable:
    x, target = tensor(x), tensor(target)
    _same_shape(x, target)
    if draft().needs_gradient(target):
        if_one = (
            emit("log_sigmoid", x) if pos_weight is None else operate("multiply", emit("log_sigmoid", x), pos_weight)
        )
        return _reduced(_both_ways(target, if_one, emit("log_sigmoid", operate("multiply", x, -1))), reduction, weight)
    if pos_weight is not None:  # the op takes it folded with the target
        pos_weight = operate("add", operate("multiply", operate("subtract", pos_weight, 1), target), 1)
    return _reduced(emit("bce_with_logits", x, target, pos_weight), reduction, weight)


def kl_div(x: Any, target: Any, reduction: Any, log_target: Any) -> Variable:
    x, target = tensor(x), tensor(target)
    only(reduction=(reduction, "mean", "sum", "none", "batchmean"))
    if shape(x) == shape(target) and not draft().needs_gradient(target):
        return emit("kldiv_loss", x, target, reduction=reduction, log_target=bool(log_target))
    logs = target if log_target else emit("log", arithmetic.where(operate("greater_than", target, 0), target, 1.0))
    losses = operate("multiply", emit("exp", target) if log_target else target, operate("subtract", logs, x))
    return (
        operate("divide", _reduced(losses, "sum"), size(x, 0))
        if reduction == "batchmean"
        else _reduced(losses, reduction)
    )


def _require_classes(x: Variable, target: Variable) -> None:
    wanted = shape(x)[:1] + shape(x)[2:] if rank(x) > 1 else []
    fits = len(wanted) == rank(target) and all(
        a == b or None in (a, b) for a, b in zip(wanted, shape(target), strict=True)
    )
    require(
        fits,
        f"The classes are on axis 1 of {shape(x)}, so the target needs shape {wanted}, not {shape(target)}.",
    )
    require(not is_float(target), "Classes must be integers. Write target.long().")


def nll(x: Any, target: Any, weight: Any, ignore_index: Any, reduction: Any) -> Variable:
    x, target = tensor(x), tensor(target)
    only(reduction=(reduction, "mean", "sum", "none"))
    _require_classes(x, target)
    sizes = shape(target)
    if rank(x) not in (2, 4):  # the only ranks that the op takes
        first = shape(x)[:2] if sizes else [1, size(x, 0)]
        x, target = arranging.reshape(x, *first, -1, 1), arranging.reshape(target, first[0], -1, 1)
    loss = emit("nll_loss", x, target, optional(weight), ignore_index=whole(ignore_index), reduction=reduction)
    if reduction != "none":
        loss.shape = ()
    return loss if reduction != "none" or shape(loss) == sizes else arranging.reshape(loss, sizes)


def cross_entropy(x: Any, target: Any, weight: Any, ignore_index: Any, reduction: Any, smoothing: Any) -> Variable:
    x, target = tensor(x), tensor(target)
    axis = int(rank(x) > 1)
    if is_float(target) and shape(x) == shape(target):
        if smoothing:
            target = emit("scale", target, scale=1 - smoothing, bias=smoothing / size(x, axis))
        return _soft(emit("log_softmax", x, axis=axis), cast(target, draft().dtype(x)), weight, reduction)
    _require_classes(x, target)
    labels = draft().program.values.get(target.name)
    if weight is None and not smoothing and reduction != "none" and labels is not None and ignore_index not in labels:
        return _reduced(emit("softmax_cross_entropy", x, target, axis=axis), reduction)
    logs = emit("log_softmax", x, axis=axis)
    loss = nll(logs, target, weight, ignore_index, reduction)
    if not smoothing:
        return loss
    only(weight=(weight, None))
    counted = operate("not_equal", target, ignore_index)
    even = _reduced(reducing.mean(logs, axis), "none" if reduction == "none" else "sum", counted)
    even = operate("divide", even, _reduced(counted, "sum")) if reduction == "mean" else even
    return operate("subtract", operate("multiply", loss, 1 - smoothing), operate("multiply", even, smoothing))


def _soft(logs: Variable, target: Variable, weight: Any, reduction: Any) -> Variable:
    terms = operate("multiply", target, logs)
    if weight is not None:
        terms = operate("multiply", terms, arranging.reshape(weight, -1, *[1] * (rank(logs) - 2)))
    return _reduced(operate("multiply", reducing.total(terms, int(rank(logs) > 1), False), -1), reduction)


def paddle_cross_entropy(
    input: Any, label: Any, weight: Any = None, ignore_index: Any = -100, reduction: Any = "mean",
    soft_label: Any = False, axis: Any = -1, use_softmax: Any = True,
) -> Variable:  # fmt: skip
    """The classes are on the last axis, and a label may be a column."""
    x, label = tensor(input), tensor(label)
    only(weight=(weight, None))
    attrs = {"soft_label": bool(soft_label), "axis": whole(axis), "use_softmax": bool(use_softmax), "logit_range": 64.0}
    losses = emit("softmax_cross_entropy", x, label, ignore_index=whole(ignore_index), **attrs)
    if reduction == "mean" and ignore_index >= 0 and not soft_label:
        count = _reduced(operate("not_equal", label, ignore_index), "sum")
        return operate("divide", _reduced(losses, "sum"), arithmetic.clamp(count, 1, None))
    is_column = rank(label) == rank(x)
    return _reduced(losses if reduction != "none" or is_column else arranging.squeeze(losses, axis), reduction)

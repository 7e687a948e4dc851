"""Losses for classification."""

from __future__ import annotations

from typing import Any

from framework.ir import GradState, grad_var_name
from framework.ops.checks import axis_of, has_rank, ids_within, require, same_shape, same_size, supported
from framework.ops.examples import example, floats, ints
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op
from framework.probe import private

Tensors = tuple[Any, ...]
_HUGE = 1e20  # what Paddle's cross entropies give in place of infinity


def chances(*shape: int) -> Any:
    return floats(*shape, low=0.1, high=0.9)


def _picks(scores: Tensor, label: Tensor, axis: int, ignore_index: int) -> tuple[Tensor, Tensor]:
    """Hard labels as an index for `gather`, and where they are ignored."""
    shape = [*scores.shape[:axis], 1, *scores.shape[axis + 1 :]]
    if list(label.shape) not in (shape, shape[:axis] + shape[axis + 1 :]):
        require(
            False,
            f"Label must have shape {shape}, one class a row. But received {list(label.shape)}.",
        )
    label = label.reshape(shape)
    ignored = label == ignore_index
    return label.long().masked_fill(ignored, 0), ignored


def _picked(scores: Tensor, label: Tensor, axis: int, ignore_index: int, otherwise: float) -> Tensor:
    ids_within(scores.shape[axis], "the classes", ignored=ignore_index, Label=label)
    index, ignored = _picks(scores, label, axis, ignore_index)
    return scores.gather(axis, index).masked_fill(ignored, otherwise)


def _log_loss(x: Tensor, label: Tensor, axis: int, soft_label: bool, ignore_index: int) -> Tensor:
    if soft_label:
        same_shape(X=x, Label=label)
        return -(label * _finite_log(x)).sum(axis, keepdim=True)
    return -_finite_log(_picked(x, label, axis, ignore_index, 1.0))


def _finite_log(x: Tensor) -> Tensor:
    """The value is capped but the derivative is not, so a zero probability gives Paddle's infinite gradient."""
    log = x.log()
    with torch.no_grad():
        log.clamp_(min=-_HUGE)  # log's derivative reads its input, not this
    return log


@op(
    "softmax_with_cross_entropy",
    "Logits Label -> Loss Softmax",
    no_grad="Label",
    ignores="numeric_stable_mode",
    spelled="softmax_cross_entropy",
    rule={"Logits": "{dLoss} × ({Softmax} − one_hot({Label}))"},
    examples=[
        example(floats(3, 4), [[1], [2], [0]], ignore_index=2),
        example(floats(2, 3, 2), ints(2, 1, 2, high=3), axis=1),
        example(floats(2, 2), [[0.25, 0.75], [0.5, 0.5]], soft_label=True),
        example(chances(3, 4), ints(3, 1, high=4), use_softmax=False),
    ],
)
def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    *,
    soft_label: bool = False,
    axis: int = -1,
    ignore_index: int = -100,
    use_softmax: bool = True,
    logit_range: float = 0.0,
) -> Tensors:
    axis = axis_of(axis, logits.dim())
    if not use_softmax:
        return _log_loss(logits, label, axis, soft_label, ignore_index), logits
    logs = logits.log_softmax(axis)
    floor = logs.amax(axis, keepdim=True) - logit_range if logit_range else -_HUGE
    if soft_label:
        same_shape(Logits=logits, Label=label)
        loss = -(label * logs.clamp(min=floor)).sum(axis, keepdim=True)
    else:
        loss = -_picked(logs, label, axis, ignore_index, 0.0).clamp(min=floor)
    return loss, logs.exp() if logs.requires_grad else logs.exp_()


@softmax_with_cross_entropy.grad("Label Softmax")
def softmax_with_cross_entropy_grad(
    label: Tensor,
    softmax: Tensor,
    dloss: Tensor | None,
    dsoftmax: Tensor | None,
    *,
    soft_label: bool,
    axis: int,
    ignore_index: int,
    use_softmax: bool,
) -> Tensor:
    axis = axis_of(axis, softmax.dim())
    shape = [*softmax.shape[:axis], 1, *softmax.shape[axis + 1 :]]
    dloss = softmax.new_zeros(shape) if dloss is None else dloss.reshape(shape)
    if soft_label:  # like Paddle, this takes each row of Label to sum to 1
        dlogits = dloss * (softmax - label if use_softmax else -label / softmax)
    else:
        index, ignored = _picks(softmax, label, axis, ignore_index)
        dloss = dloss.masked_fill(ignored, 0)
        if use_softmax:
            dlogits = (softmax * dloss).scatter_add_(axis, index, -dloss)
        else:
            chance = softmax.gather(axis, index).masked_fill(ignored, 1)
            dlogits = torch.zeros_like(softmax).scatter_add_(axis, index, -dloss / chance)
    if dsoftmax is None:
        return dlogits
    return dlogits + (private.softmax_grad(dsoftmax, softmax, axis, softmax.dtype) if use_softmax else dsoftmax)


@op(
    "cross_entropy",
    "X Label -> Y",
    no_grad="Label",
    rule={"X": "−{dY} × one_hot({Label}) / {X}"},
    examples=[example(chances(3, 4), ints(3, 1, high=4)), example(chances(3, 4), chances(3, 4), soft_label=True)],
)
def cross_entropy(x: Tensor, label: Tensor, *, soft_label: bool = False, ignore_index: int = -100) -> Tensor:
    """X holds probabilities."""
    loss = _log_loss(x, label, axis_of(-1, x.dim()), soft_label, ignore_index)
    return loss if soft_label else loss.reshape(label.shape)


@op(
    "cross_entropy2",
    "X Label -> Y XShape? MatchX?",
    no_grad="Label XShape MatchX",
    examples=[example(chances(3, 4), [[1], [2], [0]], ignore_index=2)],
)
def cross_entropy2(x: Tensor, label: Tensor, *, ignore_index: int = -100) -> Tensors:
    matched = _picked(x, label, axis_of(-1, x.dim()), ignore_index, 1.0).reshape(label.shape)
    return -_finite_log(matched), x.new_empty((*x.shape, 0)), matched


@op(
    "cross_entropy_grad2",
    f"Label MatchX XShape {grad_var_name('Y')} -> {grad_var_name('X')}",
    no_grad="Label",
    shape_only="XShape",
    examples=[example([[1], [2]], chances(2, 1), floats(2, 3, 0), floats(2, 1), ignore_index=2)],
)
def cross_entropy_grad2(
    label: Tensor, matched: Tensor, shape: Tensor, dy: Tensor, *, ignore_index: int = -100
) -> Tensor:
    """The grad op of cross_entropy2 in Paddle's own training programs."""
    dx = dy.new_zeros(shape.shape[:-1])
    index, ignored = _picks(dx, label, dx.dim() - 1, ignore_index)
    return dx.scatter_add(-1, index, (-dy / matched).reshape(index.shape).masked_fill(ignored, 0))


@op(
    "nll_loss",
    "X Label Weight? -> Out Total_weight?",
    no_grad="Label Weight Total_weight",
    examples=[
        example(floats(3, 4), ints(3, high=4), chances(4)),
        example(floats(2, 3, 2, 2), ints(2, 2, 2, high=3), None, reduction="none"),
    ],
)
def nll_loss(
    x: Tensor, label: Tensor, weight: Tensor | None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensors:
    supported("reduction", reduction, ("none", "mean", "sum"))
    has_rank((2, 4), X=x)
    losses = -_picked(x, label, 1, ignore_index, 0.0)
    index, ignored = _picks(x, label, 1, ignore_index)
    weights = (~ignored).to(x.dtype)
    if weight is not None:
        same_size("The length of Weight and the classes of X", Weight=weight.numel(), classes=x.shape[1])
        weights = weights * weight.flatten()[index]
    losses, total = (losses * weights).squeeze(1), weights.sum()
    if reduction == "none":
        return losses, total
    return losses.sum() / total.masked_fill(total == 0, 1) if reduction == "mean" else losses.sum(), total


@op(
    "kldiv_loss",
    "X Target -> Loss",
    no_grad="Target",
    examples=[
        example(floats(2, 3), floats(2, 3), reduction="batchmean"),
        example(floats(2, 3), floats(2, 3), log_target=True),
    ],
)
def kldiv_loss(x: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    supported("reduction", reduction, ("none", "mean", "sum", "batchmean"))
    same_shape(X=x, Target=target)
    if log_target:
        loss = target.exp() * (target - x)
    else:
        target = target.clamp(min=0)
        loss = torch.xlogy(target, target) - (target * x).masked_fill(target == 0, 0)
    if reduction == "batchmean":
        return loss.sum() / len(x)
    return loss if reduction == "none" else loss.mean() if reduction == "mean" else loss.sum()


@op("label_smooth", "X PriorDist? -> Out", no_grad="PriorDist", examples=[example(floats(2, 3), None, epsilon=0.1)])
def label_smooth(x: Tensor, prior: Tensor | None, *, epsilon: float = 0.0) -> Tensor:
    if prior is None:
        return (1 - epsilon) * x + epsilon / x.shape[-1]
    same_size("The size of PriorDist and the classes of X", PriorDist=prior.numel(), classes=x.shape[-1])
    return (1 - epsilon) * x + epsilon * prior.flatten()


@op(
    "accuracy",
    "Out Indices Label -> Accuracy Correct? Total?",
    gradient=GradState.NON_DIFFERENTIABLE,
    dtype="float32",
    examples=[example(floats(4, 2), ints(4, 2, high=3), ints(4, 1, high=3))],
)
def accuracy(scores: Tensor, indices: Tensor, label: Tensor) -> Tensors:
    """The share of rows whose label is among the top-k Indices."""
    has_rank(2, Indices=indices)
    same_size("The rows of Indices and of Label", Indices=len(indices), Label=label.numel())
    correct = (indices == label.reshape(-1, 1)).any(1).sum(dtype=torch.int32)
    return correct.float() / max(len(indices), 1), correct, torch.full_like(correct, len(indices))

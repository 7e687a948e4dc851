"""Losses for regression, similarity and ranking."""

from __future__ import annotations

from typing import Any

from framework.ir import GradState
from framework.ops.checks import gradient_covers, require, same_shape, same_size, supported
from framework.ops.examples import example, floats, positive
from framework.ops.lazy import F, Tensor, torch
from framework.ops.registry import op

Tensors = tuple[Any, ...]


def _rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(len(tensor), tensor.shape[1:].numel())


def _paired_rows(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """X and Y as matrices. Y may have one row, which then serves every row of X."""
    require(x.dim() and y.dim(), "X and Y must have at least one dimension. But received a scalar.")
    same_size("The sizes of a row of X and of a row of Y", X=x.shape[1:].numel(), Y=y.shape[1:].numel())
    require(
        len(y) in (1, len(x)),
        f"Y must have one row, or as many as X. But received {len(x)} rows in X and {len(y)} in Y.",
    )
    return _rows(x), _rows(y)


@op(
    "squared_l2_distance",
    "X Y -> Out sub_result",
    no_grad="sub_result",
    rule={"X": "2 × {dOut} × {sub_result}", "Y": "−2 × {dOut} × {sub_result}"},
    examples=[example(floats(2, 3, 2), floats(2, 3, 2)), example(floats(3, 4), floats(1, 4))],
)
def squared_l2_distance(x: Tensor, y: Tensor) -> Tensors:
    difference = torch.sub(*_paired_rows(x, y))
    return difference.square().sum(1, keepdim=True), difference


@squared_l2_distance.grad("X Y sub_result", shape_only="X Y", names_every_output=True)
def squared_l2_distance_grad(
    x: Tensor, y: Tensor, sub_result: Tensor, dout: Tensor, *, wanted: tuple[bool, ...]
) -> Tensors:
    require(
        x.dim() and y.dim() and sub_result.dim(),
        "X, Y and sub_result must have at least one dimension. But received a scalar.",
    )
    gradient_covers(sub_result, x)
    gradient_covers(sub_result, y)
    _paired_rows(x, y)
    same_size("The rows of sub_result and of X", sub_result=len(sub_result), X=len(x))
    same_size("The sizes of sub_result and of X", sub_result=sub_result.numel(), X=x.numel())
    same_size("The size of Out's gradient and the rows of X", gradient=dout.numel(), rows=len(x))
    dx = 2 * dout.reshape(-1, 1) * _rows(sub_result)
    return dx.reshape(x.shape), -dx.sum_to_size(len(y), dx.shape[1]).reshape(y.shape) if wanted[1] else None


# No gradient passes through sub_result, so a second derivative would be a silent zero. Paddle has none either.
squared_l2_distance.grad_def.gradient = GradState.MISSING


@op("squared_l2_norm", "X -> Out", rule={"X": "2 × {dOut} × {X}"}, examples=[example(floats(2, 3))])
def squared_l2_norm(x: Tensor) -> Tensor:
    return x.square().sum().reshape(1)


@op(
    "square_error_cost",
    "X Y -> Out",
    spelled="squared_error",
    rule={"X": "2 × {dOut} × ({X} − {Y})", "Y": "−2 × {dOut} × ({X} − {Y})"},
    examples=[example(floats(2, 3), floats(2, 3))],
)
def square_error_cost(x: Tensor, y: Tensor) -> Tensor:
    same_shape(X=x, Y=y)
    return (x - y).square()


@op(
    "cos_sim",
    "X Y -> Out XNorm? YNorm?",
    no_grad="XNorm YNorm",
    spelled="cosine_similarity",
    examples=[example(floats(3, 4), floats(3, 4)), example(floats(3, 2, 2), floats(1, 2, 2))],
)
def cos_sim(x: Tensor, y: Tensor) -> Tensors:
    x, y = _paired_rows(x, y)
    x_norm, y_norm = x.square().sum(1, keepdim=True).sqrt(), y.square().sum(1, keepdim=True).sqrt()
    return (x * y).sum(1, keepdim=True) / (x_norm * y_norm), x_norm, y_norm


@op("huber_loss", "X Y -> Out Residual?", no_grad="Residual", examples=[example(floats(3, 4), floats(3, 4), delta=0.5)])
def huber_loss(x: Tensor, y: Tensor, *, delta: float = 1.0) -> Tensors:
    same_shape(X=x, Y=y)
    residual = y - x
    size = residual.abs()
    return torch.where(size <= delta, 0.5 * residual.square(), delta * (size - 0.5 * delta)), residual


@op(
    "smooth_l1_loss",
    "X Y InsideWeight? OutsideWeight? -> Out Diff?",
    no_grad="InsideWeight OutsideWeight Diff",
    examples=[example(floats(3, 4), floats(3, 4), positive(3, 4), positive(3, 4), sigma=1.5)],
)
def smooth_l1_loss(
    x: Tensor, y: Tensor, inside: Tensor | None, outside: Tensor | None, *, sigma: float = 1.0
) -> Tensors:
    same_shape(X=x, Y=y)
    difference = x - y if inside is None else (x - y) * inside
    loss = F.smooth_l1_loss(difference, torch.zeros_like(difference), reduction="none", beta=sigma**-2)
    return _rows(loss if outside is None else loss * outside).sum(1, keepdim=True), difference


@op("hinge_loss", "Logits Labels -> Loss", no_grad="Labels", examples=[example(floats(3, 1), [[1.0], [0.0], [1.0]])])
def hinge_loss(logits: Tensor, labels: Tensor) -> Tensor:
    same_shape(Logits=logits, Labels=labels)
    return (1 - logits * (2 * labels - 1)).relu()


@op(
    "rank_loss",
    "Label Left Right -> Out",
    no_grad="Label",
    examples=[example([[1.0], [0.0]], floats(2, 1), floats(2, 1))],
)
def rank_loss(label: Tensor, left: Tensor, right: Tensor) -> Tensor:
    same_shape(Label=label, Left=left, Right=right)
    return F.softplus(left - right) - label * (left - right)


@op(
    "margin_rank_loss",
    "X1 X2 Label -> Out Activated?",
    no_grad="Label Activated",
    examples=[example(floats(2, 1), floats(2, 1), [[1.0], [-1.0]], margin=0.5)],
)
def margin_rank_loss(x1: Tensor, x2: Tensor, label: Tensor, *, margin: float = 0.0) -> Tensors:
    same_shape(X1=x1, X2=x2, Label=label)
    out = (margin - label * (x1 - x2)).relu()
    return out, (out > 0).to(out.dtype)


@op("identity_loss", "X -> Out", examples=[example(floats(2, 3))])
def identity_loss(x: Tensor, *, reduction: int = 1) -> Tensor:
    """`reduction` 0 is the sum, 1 the mean and 2 none."""
    supported("reduction", reduction, (0, 1, 2))
    return x.sum() if reduction == 0 else x.mean() if reduction == 1 else x

"""Losses for yes-or-no predictions."""

from __future__ import annotations

from framework.ops.checks import has_rank, require, same_shape, same_size
from framework.ops.examples import example, floats
from framework.ops.kernels.cross_entropy import chances
from framework.ops.lazy import F, Tensor, torch
from framework.ops.registry import op


@op(
    "sigmoid_cross_entropy_with_logits",
    "X Label pos_weight? -> Out",
    no_grad="Label pos_weight",
    spelled="bce_with_logits",
    rule={"X": "{dOut} × (sigmoid({X}) − {Label})"},
    examples=[
        example(floats(2, 3), chances(2, 3), None),
        example(floats(3), [1.0, -1.0, 0.0], chances(3), ignore_index=-1, normalize=True),
    ],
)
def sigmoid_cross_entropy_with_logits(
    x: Tensor,
    label: Tensor,
    pos_weight: Tensor | None,
    *,
    normalize: bool = False,
    ignore_index: int = -100,
    early_pos_weight: bool = False,
) -> Tensor:
    """Paddle's layer folds Label into pos_weight. With `early_pos_weight` it is applied as Paddle 2.6 does, wrongly."""
    same_shape(X=x, Label=label)
    loss = x.relu() - x * label - F.logsigmoid(x.abs())
    if pos_weight is not None:
        loss = loss - (pos_weight - 1) * F.logsigmoid(x.abs() if early_pos_weight else x)
    return _unless_ignored(loss, label, normalize, ignore_index)


@sigmoid_cross_entropy_with_logits.grad("X Label pos_weight")
def sigmoid_cross_entropy_grad(
    x: Tensor,
    label: Tensor,
    pos_weight: Tensor | None,
    dout: Tensor,
    *,
    normalize: bool,
    ignore_index: int,
    early_pos_weight: bool,
) -> Tensor:
    chance = x.sigmoid()
    slope = chance - label
    if pos_weight is not None:
        slope = slope + (pos_weight - 1) * (chance if early_pos_weight else chance - 1)
    return _unless_ignored(dout * slope, label, normalize, ignore_index)


def _unless_ignored(values: Tensor, label: Tensor, normalize: bool, ignore_index: int) -> Tensor:
    ignored = label == ignore_index
    values = values.masked_fill(ignored, 0)
    return values / (~ignored).sum().clamp(min=1) if normalize else values


@op(
    "bce_loss",
    "X Label -> Out",
    no_grad="Label",
    rule={"X": "{dOut} × ({X} − {Label}) / max({X} × (1 − {X}), 1e-12)"},
    examples=[example(chances(2, 3), chances(2, 3))],
)
def bce_loss(x: Tensor, label: Tensor) -> Tensor:
    same_shape(X=x, Label=label)
    if x.device.type == "cpu":
        require(not ((x < 0) | (x > 1)).any(), "X must hold probabilities, in [0, 1]. But received a value outside.")
    return (label - 1) * (-x).log1p().clamp(min=-100) - label * x.log().clamp(min=-100)


@bce_loss.grad("X Label")
def bce_loss_grad(x: Tensor, label: Tensor, dout: Tensor) -> Tensor:
    return dout * (x - label) / (x * (1 - x)).clamp(min=1e-12)


@op("log_loss", "Predicted Labels -> Loss", no_grad="Labels", examples=[example(chances(3, 1), chances(3, 1))])
def log_loss(predicted: Tensor, labels: Tensor, *, epsilon: float = 1e-4) -> Tensor:
    same_shape(Predicted=predicted, Labels=labels)
    return -labels * (predicted + epsilon).log() - (1 - labels) * (1 - predicted + epsilon).log()


@op(
    "sigmoid_focal_loss",
    "X Label FgNum -> Out",
    no_grad="Label FgNum",
    examples=[example(floats(4, 3), [[1], [0], [-1], [3]], [2])],
)
def sigmoid_focal_loss(
    x: Tensor, label: Tensor, foreground: Tensor, *, gamma: float = 2.0, alpha: float = 0.25
) -> Tensor:
    """Classes count from 1; label 0 is the background and -1 is ignored."""
    has_rank(2, X=x)
    same_size("The rows of X and of Label", X=len(x), Label=label.numel())
    label = label.reshape(-1, 1)
    hit = label == torch.arange(1, x.shape[1] + 1, device=x.device)
    signed = torch.where(hit, x, -x)
    loss = -(-signed).sigmoid().pow(gamma) * F.logsigmoid(signed)
    return torch.where(hit, alpha * loss, (1 - alpha) * loss).masked_fill(label == -1, 0) / foreground.clamp(min=1)

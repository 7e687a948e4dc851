"""YOLOv3's training loss."""

from __future__ import annotations

from collections.abc import Sequence

from framework.ops.checks import has_rank, require, same_size
from framework.ops.examples import example, floats
from framework.ops.kernels.boxes import cells_of
from framework.ops.lazy import F, Tensor, torch
from framework.ops.registry import op


def _overlap(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union of boxes given as (x, y, width, height)."""
    low = torch.maximum(a[..., :2] - a[..., 2:] / 2, b[..., :2] - b[..., 2:] / 2)
    high = torch.minimum(a[..., :2] + a[..., 2:] / 2, b[..., :2] + b[..., 2:] / 2)
    shared = (high - low).clamp(min=0).prod(-1)
    return shared / (a[..., 2:].prod(-1) + b[..., 2:].prod(-1) - shared)


def _binary_loss(logits: Tensor, target: Tensor) -> Tensor:
    return (1 - target) * logits - F.logsigmoid(logits)


@op(
    "yolov3_loss",
    "X GTBox GTLabel GTScore? -> Loss ObjectnessMask? GTMatchMask?",
    no_grad="GTBox GTLabel GTScore ObjectnessMask GTMatchMask",
    examples=[
        example(
            floats(1, 7, 2, 2), [[[0.3, 0.6, 0.2, 0.3]]], [[1]], None, anchors=[10, 13], anchor_mask=[0], class_num=2
        )
    ],
)
def yolov3_loss(
    x: Tensor,
    truth: Tensor,
    label: Tensor,
    score: Tensor | None,
    *,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int = 1,
    ignore_thresh: float = 0.7,
    downsample_ratio: int = 32,
    use_label_smooth: bool = True,
    scale_x_y: float = 1.0,
    exact_gradient: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """GTBox holds (x, y, width, height) as shares of the image; a box with no area is padding.

    Without `exact_gradient`, only the last of the boxes that share a cell passes a gradient, as in Paddle.
    """
    has_rank(4, X=x)
    has_rank(3, GTBox=truth)
    same_size(
        "The channels of X and those of the anchors' predictions",
        X=x.shape[1],
        expected=len(anchor_mask) * (5 + class_num),
    )
    same_size("The height and the width of X", height=x.shape[2], width=x.shape[3])
    require(
        label.shape == truth.shape[:2], f"GTLabel must be {list(truth.shape[:2])}. But received {list(label.shape)}."
    )
    side, truth = x.shape[2], truth.to(x.dtype)
    raw = x.unflatten(1, (len(anchor_mask), -1)).movedim(2, -1)
    sizes = x.new_tensor(anchors).reshape(-1, 2) / (side * downsample_ratio)
    used = truth.new_tensor(anchor_mask, dtype=torch.int64)
    real = (truth[..., 2:] >= 1e-6).all(-1)

    centres = (cells_of(x) + (raw[..., :2].detach().sigmoid() - 0.5) * scale_x_y + 0.5) / side
    guesses = torch.cat([centres, raw[..., 2:4].detach().exp() * sizes[used][:, None, None]], -1).flatten(1, 3)
    nearest = _overlap(guesses[:, :, None], truth[:, None]).masked_fill(~real[:, None], 0).amax(2)
    objectness = -(nearest > ignore_thresh).to(x.dtype)  # -1 is ignored, 0 is background, more is a box's score

    best = _overlap(F.pad(truth[..., None, 2:], (2, 0)), F.pad(sizes, (2, 0))).argmax(-1)
    matched, anchor = ((best[..., None] == used) & real[..., None]).max(-1)
    cell = (truth[..., :2] * side).long().clamp(0, side - 1)
    place = (anchor * side + cell[..., 1]) * side + cell[..., 0]
    weight = matched * (torch.ones_like(truth[..., 0]) if score is None else score)
    for box in range(truth.shape[1]):  # where two boxes share a cell, the later one counts
        at, own = place[:, box, None], slice(box, box + 1)
        objectness.scatter_(1, at, torch.where(matched[:, own], weight[:, own], objectness.gather(1, at)))

    raw = raw.flatten(1, 3)
    chosen = raw.gather(1, place[..., None].expand(-1, -1, raw.shape[2]))
    extent = (truth[..., 2:].clamp(min=1e-6) / sizes[best]).log()
    location = _binary_loss(chosen[..., :2], truth[..., :2] * side - cell) + (chosen[..., 2:4] - extent).abs()
    smoothing = min(1 / class_num, 1 / 40) if use_label_smooth else 0.0
    classes = (label[..., None] == torch.arange(class_num, device=x.device)).to(x.dtype)
    naming = _binary_loss(chosen[..., 5:], classes * (1 - 2 * smoothing) + smoothing)
    per_box = location.sum(-1) * (2 - truth[..., 2:].prod(-1)) + naming.sum(-1)
    if not exact_gradient:
        replaced = ((place[:, :, None] == place[:, None]) & matched[:, None]).triu(1).any(2)
        per_box = torch.where(replaced, per_box.detach(), per_box)
    present = objectness > 1e-5
    per_cell = _binary_loss(raw[..., 4], present.to(x.dtype)) * torch.where(present, objectness, objectness > -0.5)
    loss = (per_box * weight).sum(1) + per_cell.sum(1)
    return loss, objectness.reshape(len(x), -1, side, side), anchor.masked_fill(~matched, -1).int()

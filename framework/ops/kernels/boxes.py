"""The boxes of detection models: anchors, decoding and overlap. A box is (left, top, right, bottom)."""

from __future__ import annotations

import math
from collections.abc import Sequence

from framework.ir import GradState
from framework.ops.checks import has_rank, require, same_size, supported
from framework.ops.examples import example, floats, positive
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

BOXES = [[0.0, 0.0, 4.0, 4.0], [1.0, 0.0, 4.0, 5.0], [6.0, 6.0, 8.0, 9.0]]


def require_boxes(**tensors: Tensor) -> None:
    for name, boxes in tensors.items():
        require(
            boxes.shape[-1:] == (4,), f"{name} must hold boxes of 4 numbers. But received shape {list(boxes.shape)}."
        )


def overlaps(a: Tensor, b: Tensor, normalized: bool) -> Tensor:
    """Intersection over union of each box of `a` with each of `b`. Boxes in pixels include their far edges."""
    edge, a = 0 if normalized else 1, a[:, None]

    def area(low: Tensor, high: Tensor) -> Tensor:
        return (high - low + edge).prod(-1).masked_fill((high < low).any(-1), 0)

    shared = area(torch.maximum(a[..., :2], b[:, :2]), torch.minimum(a[..., 2:], b[:, 2:]))
    return shared / (area(a[..., :2], a[..., 2:]) + area(b[:, :2], b[:, 2:]) - shared).clamp(min=1e-10)


def decoded(prior: Tensor, deltas: Tensor, edge: int) -> Tensor:
    size = prior[..., 2:] - prior[..., :2] + edge
    centre, half = prior[..., :2] + size / 2 + deltas[..., :2] * size, deltas[..., 2:].exp() * size / 2
    return torch.cat([centre - half, centre + half - edge], -1)


def clipped(boxes: Tensor, limit: Tensor) -> Tensor:
    """`limit` is the largest (x, y)."""
    return torch.minimum(boxes, torch.cat([limit, limit], -1)).clamp(min=0)


def cells_of(x: Tensor) -> Tensor:
    """[height, width, 2]: the column and row of each cell of a feature map."""
    rows, columns = (torch.arange(n, dtype=x.dtype, device=x.device) for n in x.shape[-2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)


def _variances(boxes: Tensor, variances: Sequence[float]) -> Tensor:
    same_size("The length of variances and of a box", variances=len(variances), box=4)
    return boxes.new_tensor(variances).expand(boxes.shape)


@op(
    "yolo_box",
    "X ImgSize -> Boxes Scores",
    gradient=GradState.NON_DIFFERENTIABLE,
    examples=[example(floats(1, 7, 2, 2), [[64, 48]], anchors=[10, 13], class_num=2)],
)
def yolo_box(
    x: Tensor,
    image_size: Tensor,
    *,
    anchors: Sequence[int],
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    has_rank(4, X=x)
    count = len(anchors) // 2
    same_size(
        "The channels of X and those of the anchors' predictions",
        X=x.shape[1],
        expected=count * (5 + class_num + iou_aware),
    )
    require(image_size.shape == (len(x), 2), f"ImgSize must be [{len(x)}, 2]. But received {list(image_size.shape)}.")
    raw = x[:, count * iou_aware :].unflatten(1, (count, -1)).movedim(2, -1)
    confidence = raw[..., 4:5].sigmoid()
    if iou_aware:
        confidence = confidence.pow(1 - iou_aware_factor) * x[:, :count, ..., None].sigmoid().pow(iou_aware_factor)
    image = image_size.flip(1).to(x.dtype).reshape(-1, 1, 1, 1, 2)
    cell = image / x.new_tensor([x.shape[3], x.shape[2]])
    centre = (cells_of(x) + (raw[..., :2].sigmoid() - 0.5) * scale_x_y + 0.5) * cell
    half = raw[..., 2:4].exp() * x.new_tensor(anchors).reshape(count, 1, 1, 2) * cell / (2 * downsample_ratio)
    low, high = centre - half, centre + half
    boxes = torch.cat([low.clamp(min=0), torch.minimum(high, image - 1)] if clip_bbox else [low, high], -1)
    doubtful, scores = confidence < conf_thresh, confidence * raw[..., 5:].sigmoid()
    return boxes.masked_fill(doubtful, 0).flatten(1, 3), scores.masked_fill(doubtful, 0).flatten(1, 3)


@op(
    "prior_box",
    "Input Image -> Boxes Variances",
    gradient=GradState.NON_DIFFERENTIABLE,
    examples=[example(floats(1, 1, 2, 2), floats(1, 3, 8, 8), min_sizes=[2.0], max_sizes=[4.0], aspect_ratios=[2.0])],
)
def prior_box(
    x: Tensor,
    image: Tensor,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    has_rank(4, Input=x, Image=image)
    if max_sizes:
        same_size("The lengths of min_sizes and max_sizes", min_sizes=len(min_sizes), max_sizes=len(max_sizes))
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for index, small in enumerate(min_sizes):
        shapes = [[small * math.sqrt(ratio), small / math.sqrt(ratio)] for ratio in ratios]
        if max_sizes:
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), [math.sqrt(small * max_sizes[index])] * 2)
        sizes += shapes
    height, width = image.shape[2:]
    step = [step_w, step_h] if step_w and step_h else [width / x.shape[3], height / x.shape[2]]
    centre, half = ((cells_of(x) + offset) * x.new_tensor(step))[:, :, None], x.new_tensor(sizes) / 2
    boxes = torch.cat([centre - half, centre + half], -1) / x.new_tensor([width, height] * 2)
    return boxes.clamp(0, 1) if clip else boxes, _variances(boxes, variances)


@op(
    "anchor_generator",
    "Input -> Anchors Variances",
    gradient=GradState.NON_DIFFERENTIABLE,
    examples=[example(floats(1, 1, 2, 2), anchor_sizes=[32.0], aspect_ratios=[0.5, 1.0])],
)
def anchor_generator(
    x: Tensor,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Tensor, Tensor]:
    has_rank(4, Input=x)
    sizes = []
    for ratio in aspect_ratios:
        width = int(math.sqrt(stride[0] * stride[1] / ratio) + 0.5)
        sizes += [[size / stride[0] * width, size / stride[1] * int(width * ratio + 0.5)] for size in anchor_sizes]
    step = x.new_tensor(stride)
    centre, half = (cells_of(x) * step + offset * (step - 1))[:, :, None], (x.new_tensor(sizes) - 1) / 2
    boxes = torch.cat([centre - half, centre + half], -1)
    return boxes, _variances(boxes, variances)


@op(
    "box_coder",
    "PriorBox PriorBoxVar? TargetBox -> OutputBox",
    gradient=GradState.NON_DIFFERENTIABLE,
    examples=[
        example(BOXES, None, BOXES),
        example(BOXES, positive(3, 4), floats(2, 3, 4), code_type="decode_center_size"),
    ],
)
def box_coder(
    prior: Tensor,
    spread: Tensor | None,
    target: Tensor,
    *,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> Tensor:
    supported("code_type", code_type, ("encode_center_size", "decode_center_size"))
    supported("axis", axis, (0, 1))
    has_rank(2, PriorBox=prior)
    require_boxes(PriorBox=prior, TargetBox=target)
    edge = 0 if box_normalized else 1
    spread = _variances(prior, variance or [1.0] * 4) if spread is None else spread
    if code_type == "decode_center_size":
        has_rank(3, TargetBox=target)
        return decoded(prior.unsqueeze(axis), target * spread.unsqueeze(axis), edge)
    has_rank(2, TargetBox=target)
    low, high, size = target[:, None, :2], target[:, None, 2:], prior[:, 2:] - prior[:, :2] + edge
    shift = (low + high) / 2 - (prior[:, :2] + size / 2)
    return torch.cat([shift / size, ((high - low + edge) / size).abs().log()], -1) / spread


@op("iou_similarity", "X Y -> Out", gradient=GradState.NON_DIFFERENTIABLE, examples=[example(BOXES, BOXES)])
def iou_similarity(x: Tensor, y: Tensor, *, box_normalized: bool = True) -> Tensor:
    has_rank(2, X=x, Y=y)
    require_boxes(X=x, Y=y)
    return overlaps(x, y, box_normalized)

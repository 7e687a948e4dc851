"""Choosing among detected boxes. How many survive depends on their values, so these ops read them."""

from __future__ import annotations

import math

from framework.ir import GradState
from framework.ops.checks import has_rank, require, same_size
from framework.ops.examples import example, floats, positive
from framework.ops.kernels.boxes import BOXES, clipped, decoded, overlaps, require_boxes
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

Found = tuple[int, Tensor, Tensor]  # a class, the rows of its boxes that are kept, and their scores

_LARGEST_LOG_SCALE = math.log(1000 / 16)


def _best(scores: Tensor, above: float = -math.inf, most: int = -1) -> Tensor:
    """The positions of the highest scores, best first."""
    order = scores.argsort(descending=True, stable=True)
    return order[scores[order] > above][: most if most > -1 else None]


def _survivors(boxes: Tensor, order: Tensor, threshold: float, eta: float = 1.0, normalized: bool = True) -> Tensor:
    """Of the rows in `order`, those that no earlier survivor overlaps by more than the threshold."""
    kept, worst = [], boxes.new_zeros(len(order))
    while len(order):
        kept.append(order[:1])
        worst = torch.maximum(worst, overlaps(boxes[order[:1]], boxes[order], normalized)[0])[1:]
        if eta < 1 and threshold > 0.5:
            threshold *= eta
        clear = worst <= threshold
        order, worst = order[1:][clear], worst[clear]
    return torch.cat([*kept, order])


def _counts(parts: list[Tensor]) -> Tensor:
    return parts[0].new_tensor([len(part) for part in parts], dtype=torch.int32)


def _detections(boxes: Tensor, found: list[Found]) -> tuple[Tensor, Tensor]:
    """Rows of (class, score, box), and the row of `boxes` that each came from."""
    tables = [torch.cat([torch.full_like(s, label)[:, None], s[:, None], boxes[rows]], 1) for label, rows, s in found]
    nothing = boxes.new_empty(0, 6)
    return torch.cat([nothing, *tables]), torch.cat([nothing[:, 0].long(), *(rows for _, rows, _ in found)])


def _require_candidates(boxes: Tensor, scores: Tensor) -> None:
    has_rank(3, BBoxes=boxes, Scores=scores)
    require_boxes(BBoxes=boxes)
    same_size("The boxes of BBoxes and of Scores", BBoxes=boxes.shape[1], Scores=scores.shape[2])


@op(
    "nms",
    "Boxes -> KeepBoxesIdxs",
    gradient=GradState.NON_DIFFERENTIABLE,
    dtype="int64",
    examples=[example(BOXES, iou_threshold=0.5)],
)
def nms(boxes: Tensor, *, iou_threshold: float = 1.0) -> Tensor:
    """Boxes come best first."""
    has_rank(2, Boxes=boxes)
    require_boxes(Boxes=boxes)
    return _survivors(boxes, torch.arange(len(boxes), device=boxes.device), iou_threshold)


@op(
    "multiclass_nms3",
    "BBoxes Scores RoisNum? -> Out Index? NmsRoisNum?",
    gradient=GradState.NON_DIFFERENTIABLE,
    examples=[example([BOXES], positive(1, 2, 3), None)],
)
def multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    counts: Tensor | None,
    *,
    score_threshold: float = 0.0,
    nms_top_k: int = -1,
    keep_top_k: int = -1,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
    normalized: bool = True,
    background_label: int = 0,
    empty_is_minus_one: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Scores are [image, class, box]; or [box, class], when each class has boxes of its own."""
    if scores.dim() == 2:
        require(
            boxes.shape == (*scores.shape, 4), f"BBoxes must be {[*scores.shape, 4]}. But received {list(boxes.shape)}."
        )
        each = [len(boxes)] if counts is None else counts.tolist()
        images = [(b.flatten(0, 1), s.T) for b, s in zip(boxes.split(each), scores.split(each), strict=True)]
    else:
        _require_candidates(boxes, scores)
        images = list(zip(boxes, scores, strict=True))
    tables, indices, start = [], [], 0
    for candidates, by_class in images:
        found = []
        for label, own in enumerate(by_class):
            if label != background_label:
                rows = torch.arange(len(own), device=own.device)
                rows = rows * len(by_class) + label if scores.dim() == 2 else rows
                kept = _survivors(
                    candidates[rows], _best(own, score_threshold, nms_top_k), nms_threshold, nms_eta, normalized
                )
                kept = kept.sort().values if scores.dim() == 2 else kept
                found.append((label, rows[kept], own[kept]))
        table, rows = _detections(candidates, found)
        chosen = _best(table[:, 1], most=keep_top_k).sort().values
        tables.append(table[chosen])
        indices.append(rows[chosen] + start)
        start += len(candidates)
    out = torch.cat(tables)
    out = out.new_full((1, 1), -1) if empty_is_minus_one and not len(out) else out
    return out, torch.cat(indices).int()[:, None], _counts(tables)


@op(
    "matrix_nms",
    "BBoxes Scores -> Out Index? RoisNum?",
    gradient=GradState.NON_DIFFERENTIABLE,
    examples=[example([BOXES], positive(1, 2, 3))],
)
def matrix_nms(
    boxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float = 0.0,
    post_threshold: float = 0.0,
    nms_top_k: int = -1,
    keep_top_k: int = -1,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    normalized: bool = True,
    background_label: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Lowers the score of each box by how much better boxes overlap it."""
    _require_candidates(boxes, scores)
    tables, indices = [], []
    for image, (candidates, by_class) in enumerate(zip(boxes, scores, strict=True)):
        found = []
        for label, own in enumerate(by_class):
            rows = _best(own, score_threshold, nms_top_k)
            if label != background_label and len(rows):
                iou = overlaps(candidates[rows], candidates[rows], normalized).tril(-1)
                suffered = iou.amax(1)
                decay = (
                    ((suffered.square() - iou.square()) * gaussian_sigma).exp()
                    if use_gaussian
                    else (1 - iou) / (1 - suffered)
                )
                lowered = own[rows] * decay.nan_to_num(1).amin(1).clamp(max=1)
                found.append((label, rows, lowered))
        table, rows = _detections(candidates, found)
        chosen = _best(table[:, 1], post_threshold, keep_top_k)
        tables.append(table[chosen])
        indices.append(rows[chosen] + image * len(candidates))
    return torch.cat(tables), torch.cat(indices).int()[:, None], _counts(tables)


@op(
    "generate_proposals_v2",
    "Scores BboxDeltas ImShape Anchors Variances -> RpnRois RpnRoiProbs RpnRoisNum?",
    gradient=GradState.NON_DIFFERENTIABLE,
    examples=[example(positive(1, 3, 1, 1), floats(1, 12, 1, 1), [[9.0, 9.0]], BOXES, positive(3, 4))],
)
def generate_proposals(
    scores: Tensor,
    deltas: Tensor,
    image_sizes: Tensor,
    anchors: Tensor,
    variances: Tensor,
    *,
    pre_nms_topN: int = 6000,
    post_nms_topN: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    has_rank(4, Scores=scores, BboxDeltas=deltas)
    same_size(
        "The sizes of an image's BboxDeltas, Anchors and Variances",
        BboxDeltas=deltas[0].numel(),
        Anchors=anchors.numel(),
        Variances=variances.numel(),
    )
    edge, proposals, chances = int(pixel_offset), [], []
    for own, shifts, size in zip(
        scores.movedim(1, -1).flatten(1), deltas.movedim(1, -1), image_sizes.flip(1), strict=True
    ):
        rows = _best(own, most=pre_nms_topN or -1)
        shifts = shifts.reshape(-1, 4)[rows] * variances.reshape(-1, 4)[rows]
        shifts = torch.cat([shifts[:, :2], shifts[:, 2:].clamp(max=_LARGEST_LOG_SCALE)], 1)
        boxes, own = clipped(decoded(anchors.reshape(-1, 4)[rows], shifts, edge), size - edge), own[rows]
        kept = (boxes[:, 2:] - boxes[:, :2] + edge >= max(min_size, 1)).all(1).nonzero()[:, 0]
        if nms_thresh > 0:
            kept = _survivors(boxes, kept, nms_thresh, eta, not pixel_offset)[
                : post_nms_topN if post_nms_topN > 0 else None
            ]
        proposals.append(boxes[kept] if len(kept) else boxes.new_zeros(1, 4))
        chances.append(own[kept] if len(kept) else own.new_zeros(1))
    return torch.cat(proposals), torch.cat(chances)[:, None], _counts(proposals)


@op(
    "distribute_fpn_proposals",
    "FpnRois RoisNum? -> MultiFpnRois* RestoreIndex MultiLevelRoIsNum*?",
    gradient=GradState.NON_DIFFERENTIABLE,
    examples=[example(BOXES, [2, 1], min_level=2, max_level=3, refer_level=3, refer_scale=4)],
)
def distribute_fpn_proposals(
    rois: Tensor,
    counts: Tensor | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Tensor], Tensor, list[Tensor]]:
    """Sends each box to the level of the feature pyramid that suits its size."""
    has_rank(2, FpnRois=rois)
    require_boxes(FpnRois=rois)
    extent = rois[:, 2:] - rois[:, :2]
    side = (extent + int(pixel_offset)).prod(1).masked_fill((extent < 0).any(1), 0).sqrt()
    levels = ((side / refer_scale + 1e-6).log2() + refer_level).floor().clamp(min_level, max_level)
    each = [len(rois)] if counts is None else counts.tolist()
    members = [levels == level for level in range(min_level, max_level + 1)]
    numbers = [torch.stack([part.sum(dtype=torch.int32) for part in member.split(each)]) for member in members]
    return [rois[member] for member in members], levels.argsort(stable=True).argsort().int()[:, None], numbers

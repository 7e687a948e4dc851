"""Pooling over regions of interest."""

from __future__ import annotations

import math

from framework.ops.checks import has_rank, require, same_size
from framework.ops.examples import example, floats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op
from framework.ops.windows import padded, per_axis

_ROIS_AT_ONCE = 64  # bounds the memory of roi_align


def _rois_by_image(
    x: Tensor, rois: Tensor, counts: Tensor | None, offsets: Tensor | None
) -> list[tuple[Tensor, Tensor]]:
    if counts is None and offsets is None:
        require(
            len(x) == 1, f"With more than one image, RoisNum must say whose the ROIs are. But X has {len(x)} images."
        )
        return [(x[0], rois)]
    each = (offsets.diff() if counts is None else counts).tolist()  # type: ignore[union-attr]
    same_size("The length of RoisNum and the batch size of X", RoisNum=len(each), X=len(x))
    same_size("The sum of RoisNum and the rows of ROIs", sum=sum(each), rows=len(rois))
    return list(zip(x, rois.split(each), strict=True))


def _check_rois(x: Tensor, rois: Tensor, *bins: int) -> tuple[int, ...]:
    has_rank(4, X=x)
    require(rois.shape[1:] == (4,), f"ROIs must have shape [N, 4]. But received {list(rois.shape)}.")
    return len(rois), x.shape[1], *per_axis("The pooled size", bins, 2)


def _bin_weights(start: Tensor, length: Tensor, bins: int, size: int, samples: int) -> Tensor:
    """[roi, bin, pixel]: along one axis, each pixel's share in the average of a bin."""
    width = (length / bins)[:, None, None]
    count = torch.full_like(width, samples) if samples > 0 else width.ceil().clamp(min=0)
    sample = torch.arange(samples if samples > 0 else int(count.max()), device=start.device)
    count = count.clamp(min=1)
    at = start[:, None, None] + width * (torch.arange(bins, device=start.device)[:, None] + (sample + 0.5) / count)
    share = ((sample < count) & (at >= -1) & (at <= size) & ((width > 0) | (samples > 0))) / count
    nearness = 1 - (at.clamp(0, size - 1)[..., None] - torch.arange(size, device=start.device)).abs()
    return (nearness.clamp(min=0) * share[..., None]).sum(2)


_ROI_SLOTS = "X ROIs RoisNum? RoisLod? -> Out"
_ROI_INPUTS = floats(2, 2, 4, 4), [[0.2, 0.4, 2.7, 3.1], [1.0, 0.0, 3.0, 2.0]], [1, 1], None


@op("roi_align", _ROI_SLOTS, no_grad="ROIs RoisNum RoisLod", examples=[example(*_ROI_INPUTS, pooled_height=2)])
def roi_align(
    x: Tensor,
    rois: Tensor,
    counts: Tensor | None,
    offsets: Tensor | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    shape = _check_rois(x, rois, pooled_height, pooled_width)
    if x.is_meta or not len(rois):
        return x.new_empty(shape)
    pooled = []
    for image, boxes in _rois_by_image(x, rois.to(x.dtype) * spatial_scale - 0.5 * aligned, counts, offsets):
        for some in boxes.split(_ROIS_AT_ONCE) if len(boxes) else ():
            extent = (some[:, 2:] - some[:, :2]).clamp(min=-math.inf if aligned else 1)
            down = _bin_weights(some[:, 1], extent[:, 1], pooled_height, x.shape[2], sampling_ratio)
            across = _bin_weights(some[:, 0], extent[:, 0], pooled_width, x.shape[3], sampling_ratio)
            pooled.append(torch.einsum("rcpw,rqw->rcpq", torch.einsum("rph,chw->rcpw", down, image), across))
    return torch.cat(pooled)


@op(
    "roi_pool",
    _ROI_SLOTS + " Argmax?",
    no_grad="ROIs RoisNum RoisLod Argmax",
    examples=[example(*_ROI_INPUTS, pooled_width=2)],
)
def roi_pool(
    x: Tensor,
    rois: Tensor,
    counts: Tensor | None,
    offsets: Tensor | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    shape = _check_rois(x, rois, pooled_height, pooled_width)
    if x.is_meta or not len(rois):
        return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    height, width = x.shape[2:]
    positions = torch.arange(height * width, device=x.device).reshape(1, height, width)
    pooled, winners = [], []
    for image, boxes in _rois_by_image(x, (rois * spatial_scale + 0.5 * rois.sign()).long(), counts, offsets):
        framed, places = padded(image, [(1, 1)] * 2, -math.inf), padded(positions, [(1, 1)] * 2, -1)
        for left, top, right, bottom in boxes.tolist():
            rows = torch.arange(top, max(bottom, top) + 1, device=x.device).clamp(-1, height)[:, None] + 1
            columns = torch.arange(left, max(right, left) + 1, device=x.device).clamp(-1, width) + 1
            best, index = torch.ops.aten.adaptive_max_pool2d(framed[:, rows, columns], shape[2:])
            winners.append(places[:, rows, columns].flatten()[index])
            pooled.append(best.masked_fill(winners[-1] < 0, 0))
    return torch.stack(pooled), torch.stack(winners)

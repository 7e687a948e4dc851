"""Ops that move an image's pixels between space and channels."""

from __future__ import annotations

from collections.abc import Sequence

from framework.ops.checks import divides, has_rank, require
from framework.ops.examples import example, floats
from framework.ops.lazy import F, Tensor, torch
from framework.ops.registry import op
from framework.ops.windows import (
    Margins,
    channels_first,
    in_layout,
    padded,
    per_axis,
    reach_of,
    unpadded,
    with_overhang,
)


def _image(x: Tensor, layout: str) -> Tensor:
    has_rank(4, X=x)
    return channels_first(x, layout)


@op("pixel_shuffle", "X -> Out", examples=[example(floats(1, 4, 2, 3), upscale_factor=2)])
def pixel_shuffle(x: Tensor, *, upscale_factor: int = 1, data_format: str = "NCHW") -> Tensor:
    x = _image(x, data_format)
    divides("The square of upscale_factor", upscale_factor * abs(upscale_factor), "the channels of X", x.shape[1])
    return in_layout(F.pixel_shuffle(x, upscale_factor), data_format)


@op("pixel_unshuffle", "X -> Out", examples=[example(floats(1, 2, 4, 1), downscale_factor=2, data_format="NHWC")])
def pixel_unshuffle(x: Tensor, *, downscale_factor: int = 1, data_format: str = "NCHW") -> Tensor:
    x = _image(x, data_format)
    for size in x.shape[2:]:
        divides("downscale_factor", downscale_factor, "each side of X", size)
    return in_layout(F.pixel_unshuffle(x, downscale_factor), data_format)


@op("channel_shuffle", "X -> Out", examples=[example(floats(1, 6, 1, 2), groups=2)])
def channel_shuffle(x: Tensor, *, groups: int = 1, data_format: str = "NCHW") -> Tensor:
    x = _image(x, data_format)
    divides("groups", groups, "the channels of X", x.shape[1])
    return in_layout(x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2), data_format)


@op("temporal_shift", "X -> Out", examples=[example(floats(4, 4, 1, 2), seg_num=2)])
def temporal_shift(x: Tensor, *, seg_num: int = 1, shift_ratio: float = 0.25, data_format: str = "NCHW") -> Tensor:
    x = _image(x, data_format)
    divides("seg_num", seg_num, "the first dimension of X", len(x))
    require(0 < shift_ratio <= 0.5, f"shift_ratio must be in (0, 0.5]. But received {shift_ratio}.")
    # The small term undoes the rounding of shift_ratio to float32.
    first, second = (int(x.shape[1] * share * shift_ratio + 1e-5) for share in (1, 2))
    clips = F.pad(x.unflatten(0, (-1, seg_num)), (0, 0, 0, 0, 0, 0, 1, 1))
    shifted = torch.cat([clips[:, :-2, :first], clips[:, 2:, first:second], clips[:, 1:-1, second:]], 2)
    return in_layout(shifted.flatten(0, 1), data_format)


def _margins(paddings: Sequence[int] | int) -> Margins:
    twice = not isinstance(paddings, int) and len(paddings) == 2
    top, left, bottom, right = per_axis("paddings", [*paddings] * 2 if twice else paddings, 4, least=0)  # type: ignore[misc]
    return [(top, bottom), (left, right)]


@op(
    "unfold",
    "X -> Y",
    examples=[example(floats(1, 2, 3, 4), kernel_sizes=[2, 2], strides=[1, 2], paddings=[1, 0, 0, 1])],
)
def unfold(
    x: Tensor,
    *,
    kernel_sizes: Sequence[int] | int,
    strides: Sequence[int] | int = 1,
    paddings: Sequence[int] | int = 0,
    dilations: Sequence[int] | int = 1,
) -> Tensor:
    """Each window of an image as one column. `paddings` is top, left, bottom, right."""
    has_rank(4, X=x)
    window, gaps = per_axis("kernel_sizes", kernel_sizes, 2), per_axis("dilations", dilations, 2)
    steps = per_axis("strides", strides, 2)
    margins = with_overhang(x.shape[2:], _margins(paddings), reach_of(window, gaps), steps)
    return torch.ops.aten.im2col(padded(x, margins), window, gaps, [0, 0], steps)


@op("fold", "X -> Y", examples=[example(floats(1, 4, 6), output_sizes=[3, 4], kernel_sizes=[2, 2])])
def fold(
    x: Tensor,
    *,
    output_sizes: Sequence[int],
    kernel_sizes: Sequence[int] | int,
    strides: Sequence[int] | int = 1,
    paddings: Sequence[int] | int = 0,
    dilations: Sequence[int] | int = 1,
) -> Tensor:
    has_rank(3, X=x)
    window, gaps = per_axis("kernel_sizes", kernel_sizes, 2), per_axis("dilations", dilations, 2)
    sizes, steps = per_axis("output_sizes", output_sizes, 2), per_axis("strides", strides, 2)
    margins = with_overhang(sizes, _margins(paddings), reach_of(window, gaps), steps)
    size = [n + sum(pair) for n, pair in zip(sizes, margins, strict=True)]
    return unpadded(torch.ops.aten.col2im(x, size, window, gaps, [0, 0], steps), margins)

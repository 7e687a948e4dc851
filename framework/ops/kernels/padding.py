"""Padding."""

from __future__ import annotations

from collections.abc import Sequence

from framework.ops.checks import has_rank, require, same_size, supported
from framework.ops.examples import example, floats
from framework.ops.lazy import F, Tensor, torch
from framework.ops.registry import op
from framework.ops.windows import Margins, channels_first, in_layout, padded, unpadded


def _pairs(paddings: Sequence[int], axes: int) -> Margins:
    require(
        len(paddings) == 2 * axes, f"paddings must hold {2 * axes} numbers, two an axis. But received {list(paddings)}."
    )
    return list(zip(paddings[::2], paddings[1::2], strict=True))


def _pad_image(x: Tensor, margins: Margins, mode: str, value: float, layout: str) -> Tensor:
    x = channels_first(x, layout)
    if mode == "constant":
        return in_layout(padded(x, margins, value), layout)
    if mode == "circular":  # torch wraps around only once
        for axis, (size, (before, after)) in enumerate(zip(x.shape[2:], margins, strict=True), 2):
            x = x.index_select(axis, torch.arange(-before, size + after, device=x.device) % size)
        return in_layout(x, layout)
    for size, pair in zip(x.shape[2:], margins, strict=True):
        require(
            mode != "reflect" or max(pair) < size,
            f"Mode {mode!r} can pad an axis of size {size} by {size - 1} at most. But received {max(pair)}.",
        )
    return in_layout(F.pad(x, [amount for pair in reversed(margins) for amount in pair], mode), layout)


@op("pad", "X -> Out", examples=[example(floats(2, 3), paddings=[1, 0, 0, 2], pad_value=0.5)])
def pad(x: Tensor, *, paddings: Sequence[int], pad_value: float = 0.0) -> Tensor:
    return padded(x, _pairs(paddings, x.dim()), pad_value)


@pad.grad()
def pad_grad(dout: Tensor, *, paddings: Sequence[int]) -> Tensor:
    return unpadded(dout, _pairs(paddings, dout.dim()))


@op(
    "pad2d",
    "X -> Out",
    from_tensor={"Paddings": "paddings"},
    examples=[
        example(floats(1, 1, 3, 3), paddings=[1, 0, 2, 1], mode=mode) for mode in ("constant", "reflect", "edge")
    ],
)
def pad2d(
    x: Tensor, *, paddings: Sequence[int], mode: str = "constant", pad_value: float = 0.0, data_format: str = "NCHW"
) -> Tensor:
    """`paddings` is top, bottom, left, right."""
    supported("mode", mode, ("constant", "reflect", "edge"))
    has_rank(4, X=x)
    return _pad_image(x, _pairs(paddings, 2), "replicate" if mode == "edge" else mode, pad_value, data_format)


@op(
    "pad3d",
    "X -> Out",
    from_tensor={"Paddings": "paddings"},
    examples=[
        example(floats(1, 1, 2, 3, 3), paddings=[1, 0, 2, 1, 0, 1], mode=mode) for mode in ("replicate", "circular")
    ],
)
def pad3d(
    x: Tensor, *, paddings: Sequence[int], mode: str = "constant", value: float = 0.0, data_format: str = "NCDHW"
) -> Tensor:
    """`paddings` is left, right, top, bottom, front, back."""
    supported("mode", mode, ("constant", "reflect", "replicate", "circular"))
    has_rank(5, X=x)
    return _pad_image(x, _pairs(paddings, 3)[::-1], mode, value, data_format)


@op("pad_constant_like", "X Y -> Out", shape_only="X", examples=[example(floats(3, 4), floats(2, 2), pad_value=1.0)])
def pad_constant_like(x: Tensor, y: Tensor, *, pad_value: float = 0.0) -> Tensor:
    same_size("The ranks of X and Y", X=x.dim(), Y=y.dim())
    margins = [(0, wanted - size) for wanted, size in zip(x.shape, y.shape, strict=True)]
    require(
        all(after >= 0 for _, after in margins),
        f"Y must fit in X. But received shapes {list(y.shape)} and {list(x.shape)}.",
    )
    return padded(y, margins, pad_value)

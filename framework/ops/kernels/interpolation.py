"""Resizing. Every method is a weighted sum of a few source positions, applied one axis at a time."""

from __future__ import annotations

from collections.abc import Sequence
from struct import pack, unpack
from typing import Any

from framework.ops.checks import has_rank, require, same_size, supported
from framework.ops.examples import Example, example, floats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op
from framework.ops.windows import channels_first, in_layout, per_axis

Taps = list[tuple[Tensor, Any]]  # source positions and their weights; None weighs 1

_RANKS = {"nearest": (3, 4, 5), "linear": (3,), "bilinear": (4,), "bicubic": (4,), "trilinear": (5,)}
_CUBIC = -0.75


def _scales(scale: Sequence[float] | float, axes: int) -> list[float]:
    """A factor for each axis, or zeros where the op gives none."""
    factors = [scale] if isinstance(scale, int | float) else list(scale)
    if not factors or min(factors) <= 0:
        return [0.0] * axes
    require(len(factors) == 1 or len(factors) >= axes, f"scale must hold 1 or {axes} numbers. But received {factors}.")
    return (factors * axes)[:axes]


def _single(number: float) -> float:
    """Paddle works out sizes and positions in float32, which decides where they round."""
    return unpack("f", pack("f", number))[0]


def _taps(size: int, out: int, scale: float, method: str, corners: bool, align_mode: int, device: torch.device) -> Taps:
    step = 0.0 if out == 1 else (size - 1) / (out - 1) if corners else 1 / scale if scale else size / out
    counter, step = torch.arange(out, dtype=torch.float32, device=device), _single(step)
    if method == "nearest":
        return [((counter * step + 0.5 * corners).long().clamp(max=size - 1), None)]
    centred = not corners and (align_mode == 0 or method == "bicubic")
    position = (counter + 0.5) * step - 0.5 if centred else counter * step
    position = position if method == "bicubic" else position.clamp(min=0)
    low = position.floor()
    t = position - low
    weights = {0: 1 - t, 1: t}
    if method == "bicubic":
        weights = {shift: ((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1 for shift, d in ((0, t), (1, 1 - t))}
        weights |= {shift: _CUBIC * (((d - 5) * d + 8) * d - 4) for shift, d in ((-1, 1 + t), (2, 2 - t))}
    return [((low.long() + shift).clamp(0, size - 1), weight) for shift, weight in weights.items()]


def _weighted(x: Tensor, weight: Tensor | None, axis: int) -> Tensor:
    return x if weight is None else x * weight.to(x.dtype).reshape(-1, *[1] * (x.dim() - axis - 1))


def _declare(method: str, *examples: Example) -> None:
    @op(
        f"{method}_interp_v2",
        "X -> Out",
        from_tensor={"SizeTensor": "size", "OutSize": "size", "Scale": "scale"},
        spelled=f"resize_{method}",
        examples=examples,
    )
    def resize(
        x: Tensor,
        *,
        size: Sequence[int] = (),
        out_d: int = 0,
        out_h: int = 0,
        out_w: int = 0,
        scale: Sequence[float] | float = (),
        interp_method: str = method,
        align_corners: bool = True,
        align_mode: int = 1,
        scale_sets_step: bool = True,
        data_layout: str = "NCHW",
    ) -> Tensor:
        """Without `scale_sets_step`, as in the ops before _v2, the scale only chooses the output's size."""
        supported("interp_method", interp_method, _RANKS)
        has_rank(_RANKS[interp_method], X=x)
        x = channels_first(x, data_layout)
        sizes = x.shape[2:]
        factors = _scales(() if size else scale, len(sizes))
        scaled = [int(_single(n * _single(factor))) for n, factor in zip(sizes, factors, strict=True)]
        target = size or (scaled if all(factors) else [out_d, out_h, out_w][-len(sizes) :])
        same_size("The length of the output size and the spatial axes of X", length=len(target), axes=len(sizes))
        target = per_axis("The output size", target, len(sizes))
        if target != list(sizes):
            for axis, (n, out, factor) in enumerate(zip(sizes, target, factors, strict=True), 2):
                taps = _taps(n, out, factor * scale_sets_step, interp_method, align_corners, align_mode, x.device)
                first, *others = (_weighted(x.index_select(axis, index), weight, axis) for index, weight in taps)
                x = sum(others, first)
        return in_layout(x, data_layout)

    @resize.grad("X", shape_only="X")
    def resize_grad(
        x: Tensor,
        dout: Tensor,
        *,
        size: Sequence[int],
        scale: Sequence[float] | float,
        interp_method: str,
        align_corners: bool,
        align_mode: int,
        scale_sets_step: bool,
        data_layout: str,
    ) -> Tensor:
        sizes, dx = channels_first(x, data_layout).shape[2:], channels_first(dout, data_layout)
        factors = _scales(() if size else scale, len(sizes))
        if sizes != dx.shape[2:]:
            for axis, (n, factor) in enumerate(zip(sizes, factors, strict=True), 2):
                taps = _taps(
                    n, dx.shape[axis], factor * scale_sets_step, interp_method, align_corners, align_mode, dx.device
                )
                total = dx.new_zeros(*dx.shape[:axis], n, *dx.shape[axis + 1 :])
                for index, weight in taps:
                    total.index_add_(axis, index, _weighted(dx, weight, axis))
                dx = total
        return in_layout(dx, data_layout)


_declare("nearest", example(floats(1, 2, 2, 3), scale=[2.0, 1.5], align_corners=False))
_declare("linear", example(floats(1, 2, 3), out_w=5))
_declare(
    "bilinear",
    example(floats(1, 1, 3, 4), out_h=5, out_w=3, align_corners=False, align_mode=0),
    example(floats(1, 2, 3, 2), scale=1.7, align_corners=False, data_layout="NHWC"),
)
_declare("bicubic", example(floats(1, 1, 3, 3), size=[4, 5], align_corners=False))
_declare("trilinear", example(floats(1, 1, 2, 2, 2), out_d=3, out_h=2, out_w=3))

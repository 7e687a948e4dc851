"""Ops that read an image at computed positions: sampling grids and deformed windows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from framework.ops.checks import divides, has_rank, require, same_size, supported
from framework.ops.examples import example, floats
from framework.ops.lazy import F, Tensor, torch
from framework.ops.registry import op
from framework.ops.windows import per_axis, reach_of, window_counts


def _pixels(x: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
    """`x` at whole coordinates, one tensor [batch, ...] for each spatial axis; zero outside."""
    flat: Any = 0
    inside: Any = True
    for size, coordinate in zip(x.shape[2:], coordinates, strict=True):
        flat = flat * size + coordinate.long().clamp(0, size - 1).flatten(1)[:, None]
        inside = inside & ((coordinate >= 0) & (coordinate < size)).flatten(1)[:, None]
    values = x.flatten(2).gather(2, flat.expand(-1, x.shape[1], -1)) * inside
    return values.reshape(*x.shape[:2], *coordinates[0].shape[1:])


def _blended(x: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
    """Linear interpolation. Unlike torch's grid_sample it takes exact pixel positions, and has every derivative."""
    neighbours = []
    for coordinate in coordinates:
        low = coordinate.detach().floor()
        neighbours.append([(low, 1 - (coordinate - low)), (low + 1, coordinate - low)])
    terms: Any = (
        _pixels(x, [at for at, _ in corner]) * math.prod(weight[:, None] for _, weight in corner)
        for corner in itertools.product(*neighbours)
    )
    return sum(terms)  # type: ignore[return-value]


def _in_pixels(position: Tensor, size: int, corners: bool, padding_mode: str) -> Tensor:
    position = (position + 1) * ((size - 1) / 2) if corners else (position + 1) * (size / 2) - 0.5
    if padding_mode == "reflection" and size > 1:
        start, period = (0.0, 2 * (size - 1)) if corners else (-0.5, 2 * size)
        phase = (position - start) % period
        position = torch.where(phase <= period / 2, phase, period - phase) + start
    if padding_mode == "zeros":
        return position
    # Paddle passes the gradient on the very edge. Whether torch's clamp does depends on its release.
    inside = position.detach().clamp(0, size - 1)
    return torch.where(inside == position, position, inside)


@op(
    "grid_sampler",
    "X Grid -> Output",
    spelled="grid_sample",
    examples=[
        example(floats(1, 2, 3, 4), floats(1, 2, 2, 2, low=-1.3, high=1.3)),
        example(floats(1, 1, 3, 4), floats(1, 2, 3, 2, low=-2, high=2), align_corners=False, padding_mode="reflection"),
    ],
)
def grid_sampler(
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    ties_to_even: bool = False,
) -> Tensor:
    supported("mode", mode, ("bilinear", "nearest"))
    supported("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    has_rank((4, 5), X=x)
    has_rank(x.dim(), Grid=grid)
    same_size("The batch sizes of X and Grid", X=len(x), Grid=len(grid))
    same_size("The last dimension of Grid and the spatial axes of X", Grid=grid.shape[-1], axes=x.dim() - 2)
    axes = zip(grid.unbind(-1)[::-1], x.shape[2:], strict=True)
    coordinates = [_in_pixels(position, size, align_corners, padding_mode) for position, size in axes]
    if mode == "nearest":
        return _pixels(x, [c.round() if ties_to_even else (c + 0.5 * c.sign()).trunc() for c in coordinates])
    return _blended(x, coordinates)


@op(
    "affine_grid",
    "Theta -> Output",
    from_tensor={"OutputShape": "output_shape"},
    examples=[example(floats(2, 2, 3), output_shape=[2, 1, 2, 3], align_corners=False)],
)
def affine_grid(theta: Tensor, *, output_shape: Sequence[int], align_corners: bool = True) -> Tensor:
    sizes = output_shape[2:]
    require(
        len(sizes) in (2, 3) and theta.shape[1:] == (len(sizes), len(sizes) + 1),
        "Theta must be [N, 2, 3] for an image or [N, 3, 4] for a volume. "
        f"But received {list(theta.shape)} for output_shape {list(output_shape)}.",
    )
    reaches = [1.0 if align_corners else (size - 1) / size for size in sizes]
    ticks = [
        torch.linspace(-r, r, n, dtype=theta.dtype, device=theta.device) for r, n in zip(reaches, sizes, strict=True)
    ]
    points = torch.stack([*torch.meshgrid(*ticks, indexing="ij")[::-1], theta.new_ones(tuple(sizes))], -1)
    return torch.einsum("...k,njk->n...j", points, theta)


@op(
    "deformable_conv",
    "Input Offset Filter Mask? -> Output",
    ignores="im2col_step",
    examples=[example(floats(1, 2, 3, 3), floats(1, 8, 2, 2), floats(2, 2, 2, 2), floats(1, 4, 2, 2))],
)
def deformable_conv(
    x: Tensor,
    offset: Tensor,
    w: Tensor,
    mask: Tensor | None,
    *,
    strides: Sequence[int] | int = 1,
    paddings: Sequence[int] | int = 0,
    dilations: Sequence[int] | int = 1,
    groups: int = 1,
    deformable_groups: int = 1,
) -> Tensor:
    has_rank(4, Input=x, Offset=offset, Filter=w)
    same_size("The channels of Input and those that Filter takes", Input=x.shape[1], Filter=w.shape[1] * groups)
    divides("deformable_groups", deformable_groups, "the channels of Input", x.shape[1])
    steps, pads, gaps = (
        per_axis("strides", strides, 2),
        per_axis("paddings", paddings, 2, least=0),
        per_axis("dilations", dilations, 2),
    )
    sizes, window = x.shape[2:], w.shape[2:]
    out = window_counts(sizes, [(pad, pad) for pad in pads], reach_of(window, gaps), steps)
    expected = [len(x), deformable_groups * 2 * window.numel(), *out]
    require(list(offset.shape) == expected, f"Offset must have shape {expected}. But received {list(offset.shape)}.")
    shifts = offset.reshape(-1, *window, 2, *out).unbind(3)
    *within, rows, columns = torch.meshgrid(*(torch.arange(n, device=x.device) for n in (*window, *out)), indexing="ij")
    at = [shifts[a] + (place * steps[a] - pads[a] + within[a] * gaps[a]) for a, place in enumerate((rows, columns))]
    weight = (at[0] > -1) & (at[1] > -1)  # on the very edge the value is zero, and Paddle makes the slope so too
    if mask is not None:
        same_size("The size of Mask and half that of Offset", Mask=mask.numel(), half=offset.numel() // 2)
        weight = weight * mask.reshape(weight.shape)
    patches = _blended(x.reshape(len(x) * deformable_groups, -1, *sizes), at) * weight[:, None]
    return F.conv2d(patches.reshape(len(x), -1, *out), w.reshape(len(w), -1, 1, 1), groups=groups)

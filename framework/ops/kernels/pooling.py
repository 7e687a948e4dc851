"""Max and average pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from framework.ops.checks import has_rank, require, same_shape, supported
from framework.ops.examples import example, floats, positive
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op
from framework.ops.windows import (
    Margins,
    channels_first,
    in_layout,
    margins_of,
    padded,
    per_axis,
    unpadded,
    window_counts,
)

Sizes = Sequence[int] | int


@dataclass(frozen=True)
class _Windows:
    """Where the windows lie. Torch's kernels do the `inner` padding; where they cannot, we add `outer` first."""

    sizes: Sequence[int]
    window: list[int]
    strides: list[int]
    margins: Margins
    out: list[int]

    @property
    def native(self) -> bool:
        return all(
            0 <= before <= k // 2 and k <= n and (n + 2 * before - k) // s + 1 == out
            for n, k, s, (before, _), out in zip(
                self.sizes, self.window, self.strides, self.margins, self.out, strict=True
            )
        )

    @property
    def inner(self) -> list[int]:
        return [before for before, _ in self.margins] if self.native else [0] * len(self.sizes)

    @property
    def outer(self) -> Margins:
        axes = zip(self.sizes, self.window, self.strides, self.margins, self.out, strict=True)
        return [] if self.native else [(before, (out - 1) * s + k - n - before) for n, k, s, (before, _), out in axes]

    def counts(self, like: Tensor, exclusive: bool, whole_window: bool) -> Tensor:
        """What each window's sum is divided by."""
        counts = like.new_ones(())
        for n, k, s, (before, _), out in zip(
            self.sizes, self.window, self.strides, self.margins, self.out, strict=True
        ):
            start = torch.arange(out, device=like.device) * s - before
            if exclusive:
                count = (start + k).clamp(0, n) - start.clamp(0, n)
            else:
                count = torch.full_like(start, k) if whole_window else (start + k).clamp(max=n + before) - start
            counts = counts[..., None] * count
        return counts


def _windows(x: Tensor, ksize: Sizes, strides: Sizes, paddings: Sizes, algorithm: str, ceil_mode: bool) -> _Windows:
    sizes = x.shape[2:]
    window, steps = per_axis("ksize", ksize, len(sizes)), per_axis("strides", strides, len(sizes))
    margins = margins_of(paddings, algorithm, sizes, window, steps)
    return _Windows(sizes, window, steps, margins, window_counts(sizes, margins, window, steps, ceil_mode))


def _aten(name: str, x: Tensor) -> Any:
    return getattr(torch.ops.aten, name.format(x.dim() - 2))


def _adaptive_size(x: Tensor, ksize: Sizes, global_pooling: bool, adaptive: bool) -> list[int] | None:
    has_rank((4, 5), X=x)
    return per_axis("ksize", 1 if global_pooling else ksize, x.dim() - 2) if global_pooling or adaptive else None


def _max_pool(x: Tensor, at: _Windows) -> tuple[Tensor, ...]:
    """The padded input, the maxima, and their positions in it."""
    source = padded(x, at.outer, torch.finfo(x.dtype).min)
    return source, *_aten("max_pool{}d_with_indices", x)(source, at.window, at.strides, at.inner)


def pool(
    x: Tensor,
    *,
    pooling_type: str = "max",
    ksize: Sequence[int] | int = (),
    strides: Sequence[int] | int = 1,
    paddings: Sequence[int] | int = 0,
    padding_algorithm: str = "EXPLICIT",
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
    whole_window: bool = False,
    data_format: str = "NCHW",
) -> Tensor:
    """With `whole_window`, an average that counts padding also counts what `ceil_mode` adds, as in Paddle 1.x."""
    supported("pooling_type", pooling_type, ("max", "avg"))
    x = channels_first(x, data_format)
    if size := _adaptive_size(x, ksize, global_pooling, adaptive):
        out = (
            _aten("adaptive_avg_pool{}d", x)(x, size)
            if pooling_type == "avg"
            else _aten("adaptive_max_pool{}d", x)(x, size)[0]
        )
        return in_layout(out, data_format)
    at = _windows(x, ksize, strides, paddings, padding_algorithm, ceil_mode)
    if pooling_type == "max":
        out = _max_pool(x, at)[1]
    elif at.native:
        out = _aten("avg_pool{}d", x)(x, at.window, at.strides, at.inner, False, not exclusive)
    else:
        sums = _aten("avg_pool{}d", x)(padded(x, at.outer), at.window, at.strides, at.inner, False, True, 1)
        out = sums / at.counts(x, exclusive, whole_window)
    return in_layout(out, data_format)


def pool_grad(
    x: Tensor,
    dout: Tensor,
    *,
    pooling_type: str,
    ksize: Sizes,
    strides: Sizes,
    paddings: Sizes,
    padding_algorithm: str,
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool,
    exclusive: bool,
    whole_window: bool,
    data_format: str,
) -> Tensor:
    x, dout = channels_first(x, data_format), channels_first(dout, data_format)
    if size := _adaptive_size(x, ksize, global_pooling, adaptive):
        return in_layout(_adaptive_grad(x, dout, size, pooling_type), data_format)
    at = _windows(x, ksize, strides, paddings, padding_algorithm, ceil_mode)
    geometry = at.window, at.strides, at.inner
    if pooling_type == "max":
        source, _, winners = _max_pool(x, at)
        dx = _aten("max_pool{}d_with_indices_backward", x)(dout, source, *geometry, [1] * len(at.out), False, winners)
    elif at.native:
        dx = _aten("avg_pool{}d_backward", x)(dout, x, *geometry, False, not exclusive, None)
    else:
        shares = dout / at.counts(x, exclusive, whole_window).clamp(min=1)
        dx = _aten("avg_pool{}d_backward", x)(shares, padded(x, at.outer), *geometry, False, True, 1)
    return in_layout(unpadded(dx, at.outer), data_format)


def _adaptive_grad(x: Tensor, dout: Tensor, size: list[int], pooling_type: str) -> Tensor:
    if pooling_type == "max":
        winners = _aten("adaptive_max_pool{}d", x)(x, size)[1]
        return _aten("adaptive_max_pool{}d_backward", x)(dout, x, winners)
    if math.prod(size) == 1:
        return (dout / math.prod(x.shape[2:])).expand(x.shape)
    return _aten("_adaptive_avg_pool{}d_backward", x)(dout, x)


_IMAGE, _VOLUME = floats(1, 2, 5, 5), floats(1, 1, 4, 4, 4)
pool2d = op(
    "pool2d",
    "X -> Out",
    examples=[
        example(_IMAGE, ksize=[3, 3], strides=[2, 2], paddings=[1, 1]),
        example(_IMAGE, ksize=[2, 2], strides=[2, 2], ceil_mode=True),
        example(_IMAGE, pooling_type="avg", ksize=[3, 3], paddings=[1, 1], exclusive=False),
        example(floats(1, 5, 5, 2), pooling_type="avg", ksize=[2, 2], padding_algorithm="SAME", data_format="NHWC"),
        example(_IMAGE, pooling_type="avg", ksize=[2, 3], adaptive=True),
        example(_IMAGE, pooling_type="avg", global_pooling=True),
        example(_IMAGE, global_pooling=True),
    ],
)(pool)
pool3d = op(
    "pool3d",
    "X -> Out",
    examples=[
        example(_VOLUME, ksize=[2, 2, 2]),
        example(_VOLUME, pooling_type="avg", ksize=3, strides=2, ceil_mode=True),
    ],
)(pool)
pool2d.grad("X")(pool_grad)
pool3d.grad("X")(pool_grad)


@op(
    "lp_pool2d", "X -> Out", examples=[example(positive(1, 1, 4, 5), ksize=2, strides=2, ceil_mode=True, norm_type=3.0)]
)
def lp_pool2d(
    x: Tensor,
    *,
    ksize: Sequence[int] | int,
    norm_type: float = 2.0,
    strides: Sequence[int] | int = 1,
    paddings: Sequence[int] | int = 0,
    padding_algorithm: str = "EXPLICIT",
    ceil_mode: bool = False,
    exclusive: bool = True,
    pooling_type: str = "lp",
    global_pooling: bool = False,
    adaptive: bool = False,
    data_format: str = "NCHW",
) -> Tensor:
    supported("pooling_type", pooling_type, ("lp",))
    supported("adaptive", adaptive, (False,))
    has_rank(4, X=x)
    require(0 < abs(norm_type) < math.inf, f"norm_type must be finite and not 0. But received {norm_type}.")
    x = channels_first(x, data_format)
    at = _windows(
        x, *((x.shape[2:], 1, 0) if global_pooling else (ksize, strides, paddings)), padding_algorithm, ceil_mode
    )
    sums = torch.ops.aten.avg_pool2d(
        padded(x.pow(norm_type), at.outer), at.window, at.strides, at.inner, False, True, 1
    )
    return in_layout(sums.pow(1 / norm_type), data_format)


def max_pool_with_index(
    x: Tensor,
    *,
    ksize: Sequence[int] | int = (),
    strides: Sequence[int] | int = 1,
    paddings: Sequence[int] | int = 0,
    dilations: Sequence[int] | int = 1,
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    """Mask holds each maximum's position in its flattened image."""
    if size := _adaptive_size(x, ksize, global_pooling, adaptive):
        out, winners = _aten("adaptive_max_pool{}d", x)(x, size)
        return out, winners.int()
    supported("dilations", max(per_axis("dilations", dilations, x.dim() - 2)), (1,))
    at = _windows(x, ksize, strides, paddings, "EXPLICIT", ceil_mode)
    _, out, winners = _max_pool(x, at)
    if at.outer:
        positions = torch.arange(math.prod(at.sizes), device=x.device).reshape(at.sizes)
        winners = padded(positions, at.outer).flatten()[winners]
    return out, winners.int()


def max_pool_with_index_grad(x: Tensor, mask: Tensor, dout: Tensor) -> Tensor:
    zeros = dout.new_zeros(*x.shape[:2], math.prod(x.shape[2:]))
    return zeros.scatter_add(2, mask.flatten(2).long(), dout.flatten(2)).reshape(x.shape)


for _type, _input in (("max_pool2d_with_index", _IMAGE), ("max_pool3d_with_index", _VOLUME)):
    _examples = [example(_input, ksize=3, strides=2, ceil_mode=True), example(_input, ksize=2, adaptive=True)]
    _definition = op(_type, "X -> Out Mask", no_grad="Mask", examples=_examples)(max_pool_with_index)
    _definition.grad("X Mask", shape_only="X")(max_pool_with_index_grad)


@op(
    "unpool",
    "X Indices -> Out",
    no_grad="Indices",
    ignores="unpooling_type",
    examples=[example(floats(1, 1, 2, 2), [[[[0, 3], [9, 14]]]], ksize=[2, 2], strides=[2, 2])],
)
def unpool(
    x: Tensor,
    indices: Tensor,
    *,
    ksize: Sequence[int] | int,
    strides: Sequence[int] | int = 1,
    paddings: Sequence[int] | int = 0,
    output_size: Sequence[int] = (),
    data_format: str = "NCHW",
) -> Tensor:
    supported("data_format", data_format, ("NCHW",))
    has_rank(4, X=x)
    same_shape(X=x, Indices=indices)
    axes = zip(
        x.shape[2:],
        per_axis("ksize", ksize, 2),
        per_axis("strides", strides, 2),
        per_axis("paddings", paddings, 2, least=0),
        strict=True,
    )
    size = list(output_size[-2:]) if any(output_size) else [(n - 1) * s - 2 * pad + k for n, k, s, pad in axes]
    require(min(size) > 0, f"The output size must be positive. But received {size}.")
    return torch.ops.aten.max_unpool2d(x, indices.long(), size)

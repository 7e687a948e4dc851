"""Sums, means and extremes over axes. No axes means all of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from framework.ir import GradState
from framework.ops.checks import axes_of, axis_of, require, supported, torch_dtype
from framework.ops.examples import bools, example, floats, ints
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

_DTYPES = "in_dtype out_dtype"
_AXIS_TENSORS = {"AxisTensor": "dim", "AxisTensorList": "dim"}
_EXAMPLES = [
    example(floats(2, 3)),
    example(floats(2, 3, 2), dim=[0, -1]),
    example(floats(2, 3, 2), dim=[1], keep_dim=True),
    example(floats(2, 3), dim=[0], keep_dim=True, reduce_all=True),
    example(floats()),
]


def reduced_axes(x: Tensor, dim: int | Sequence[int], reduce_all: bool = False) -> list[int]:
    axes = [] if reduce_all else axes_of(dim, x.dim(), "dim")
    return sorted(axes) if axes and x.dim() else list(range(x.dim()))


def kept_shape(x: Tensor, axes: Sequence[int]) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(x.shape)]


def as_rows(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` with `axes` merged into a last one, for the torch functions that take a single axis."""
    others = [axis for axis in range(x.dim()) if axis not in axes]
    return x.permute([*others, *axes]).reshape([*(x.shape[a] for a in others), math.prod(x.shape[a] for a in axes)])


def _count(x: Tensor, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _optional_dtype(dtype: Any) -> torch.dtype | None:
    return None if dtype in (None, -1) else torch_dtype(dtype)


@op(
    "mean",
    "X -> Out",
    rule={"X": "broadcast({dOut} / size({X}), shape({X}))"},
    examples=[example(floats(2, 3)), example(floats())],
)
def mean(x: Tensor) -> Tensor:
    return reduce_mean(x)


@mean.grad("X", shape_only="X")
def mean_grad(x: Tensor, dout: Tensor) -> Tensor:
    return reduce_mean_grad(x, dout, dim=(), reduce_all=True)


@op(
    "reduce_mean",
    "X -> Out",
    ignores=_DTYPES,
    rule={"X": "broadcast({dOut} × size({Out}) / size({X}), shape({X}))"},
    examples=_EXAMPLES,
)
def reduce_mean(x: Tensor, *, dim: Sequence[int] = (), keep_dim: bool = False, reduce_all: bool = False) -> Tensor:
    axes = reduced_axes(x, dim, reduce_all)
    if x.is_floating_point() or x.is_complex():
        return x.mean(axes, keep_dim)
    return x.double().mean(axes, keep_dim).to(x.dtype)


@reduce_mean.grad("X", shape_only="X")
def reduce_mean_grad(x: Tensor, dout: Tensor, *, dim: Sequence[int], reduce_all: bool) -> Tensor:
    share = dout / _count(x, reduced_axes(x, dim, reduce_all))
    return reduce_sum_grad(x, share, dim=dim, reduce_all=reduce_all)


@op(
    "reduce_sum",
    "X -> Out",
    ignores="in_dtype",
    spelled="total",
    rule={"X": "broadcast({dOut}, shape({X}))"},
    examples=[*_EXAMPLES, example(ints(2, 3, high=5), dim=[1], out_dtype="float32")],
)
def reduce_sum(
    x: Tensor, *, dim: Sequence[int] = (), keep_dim: bool = False, reduce_all: bool = False, out_dtype: Any = None
) -> Tensor:
    return x.sum(reduced_axes(x, dim, reduce_all), keep_dim, dtype=_optional_dtype(out_dtype))


@reduce_sum.grad("X", shape_only="X")
def reduce_sum_grad(x: Tensor, dout: Tensor, *, dim: Sequence[int], reduce_all: bool) -> Tensor:
    shape = kept_shape(x, reduced_axes(x, dim, reduce_all))
    require(
        dout.numel() == math.prod(shape),
        f"The gradient of Out must have {math.prod(shape)} elements. But received shape {list(dout.shape)}.",
    )
    return dout.to(x.dtype).reshape(shape).expand(x.shape)


def _extreme(type: str, function: str, spelled: str, default_ties: str) -> None:
    rule = {"X": "{dOut} × [{X} = {Out}]"}

    @op(type, "X -> Out", ignores=_DTYPES, from_tensor=_AXIS_TENSORS, spelled=spelled, rule=rule, examples=_EXAMPLES)
    def extreme(
        x: Tensor,
        *,
        dim: Sequence[int] = (),
        keep_dim: bool = False,
        reduce_all: bool = False,
        ties: str = default_ties,
    ) -> Tensor:
        """Equal extremes each get the whole gradient, or split it."""
        supported("ties", ties, ("each", "split"))
        return getattr(torch, function)(x, reduced_axes(x, dim, reduce_all), keep_dim)

    @extreme.grad("X Out")
    def extreme_grad(
        x: Tensor, out: Tensor, dout: Tensor, *, dim: Sequence[int], reduce_all: bool, ties: str
    ) -> Tensor:
        axes = reduced_axes(x, dim, reduce_all)
        shape = kept_shape(x, axes)
        chosen, share = x == out.reshape(shape), dout.reshape(shape)
        return chosen * (share / chosen.sum(axes, True) if ties == "split" else share)


_extreme("reduce_max", "amax", "max", "each")
_extreme("reduce_min", "amin", "min", "each")
_extreme("reduce_amax", "amax", "amax", "split")
_extreme("reduce_amin", "amin", "amin", "split")


@op("reduce_prod", "X -> Out", ignores=_DTYPES, spelled="prod", rule={"X": "{dOut} × {Out} / {X}"}, examples=_EXAMPLES)
def reduce_prod(x: Tensor, *, dim: Sequence[int] = (), keep_dim: bool = False, reduce_all: bool = False) -> Tensor:
    axes = reduced_axes(x, dim, reduce_all)
    out = as_rows(x, axes).prod(-1, dtype=x.dtype)
    return out.reshape(kept_shape(x, axes)) if keep_dim else out


@reduce_prod.grad("X Out")
def reduce_prod_grad(x: Tensor, out: Tensor, dout: Tensor, *, dim: Sequence[int], reduce_all: bool) -> Tensor:
    shape = kept_shape(x, reduced_axes(x, dim, reduce_all))
    return dout.reshape(shape) * out.reshape(shape) / x  # NaN at a zero factor, as in Paddle


def _logical(name: str) -> None:
    @op(
        f"reduce_{name}",
        "X -> Out",
        gradient=GradState.NON_DIFFERENTIABLE,
        ignores=_DTYPES,
        from_tensor=_AXIS_TENSORS,
        dtype="bool",
        spelled=name,
        examples=[example(bools(2, 3), dim=[1])],
    )
    def logical(x: Tensor, *, dim: Sequence[int] = (), keep_dim: bool = False, reduce_all: bool = False) -> Tensor:
        return getattr(torch, name)(x.bool(), reduced_axes(x, dim, reduce_all), keep_dim)


_logical("all")
_logical("any")

_AXIS_EXAMPLES = [example(floats(2, 3)), example(floats(2, 3, 2), axis=[0, -1], keepdim=True)]


@op("logsumexp", "X -> Out", rule={"X": "{dOut} × exp({X} − {Out})"}, examples=_AXIS_EXAMPLES)
def logsumexp(x: Tensor, *, axis: Sequence[int] = (), keepdim: bool = False, reduce_all: bool = False) -> Tensor:
    return x.logsumexp(reduced_axes(x, axis, reduce_all), keepdim) if x.dim() else x


@op("nansum", "X -> Out", examples=_AXIS_EXAMPLES)
def nansum(x: Tensor, *, axis: Sequence[int] = (), keepdim: bool = False, dtype: Any = None) -> Tensor:
    return x.nansum(reduced_axes(x, axis), keepdim, dtype=_optional_dtype(dtype))


def _spread(type: str) -> None:
    @op(type, "X -> Out", ignores="unbiased", examples=[*_AXIS_EXAMPLES, example(floats(4), correction=0.0)])
    def spread(x: Tensor, *, axis: Sequence[int] = (), keepdim: bool = False, correction: float = 1.0) -> Tensor:
        return getattr(torch, type)(x, reduced_axes(x, axis), correction=correction, keepdim=keepdim)


_spread("var")
_spread("std")


@op("reduce_as", "X Target -> Out", shape_only="Target", examples=[example(floats(2, 3, 2), floats(3, 1))])
def reduce_as(x: Tensor, target: Tensor) -> Tensor:
    return x.sum_to_size(target.shape)


def _position(name: str) -> None:
    @op(
        f"arg_{name}",
        "X -> Out",
        gradient=GradState.NON_DIFFERENTIABLE,
        dtype="int64",
        spelled=f"arg{name}",
        examples=[example(floats(2, 3), axis=1), example(floats(2, 3), flatten=True, keepdims=True, dtype="int32")],
    )
    def position(
        x: Tensor, *, axis: int = -1, keepdims: bool = False, flatten: bool = False, dtype: Any = "int64"
    ) -> Tensor:
        found = getattr(torch, f"arg{name}")(x, None if flatten else axis_of(axis, x.dim()), keepdims)
        return found.to(_optional_dtype(dtype) or torch.int64)


_position("max")
_position("min")

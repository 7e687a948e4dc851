"""Ops that read a tensor's shape, or view its elements in another. None copies where a view will do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from framework.ir import GradState
from framework.ops.checks import axes_of, axis_of, listed, require, torch_dtype
from framework.ops.examples import example, floats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

_DISCRETE = GradState.NON_DIFFERENTIABLE
_PROTO = "X -> Out XShape?"
_RESHAPED = {"X": "reshape({dOut}, shape({X}))"}

Viewed = tuple[Tensor, Tensor]


@op("shape", "Input -> Out", gradient=_DISCRETE, shape_only="Input", dtype="int32", examples=[example(floats(2, 3))])
def shape(x: Tensor, *, dtype: Any = "int32", device: torch.device) -> Tensor:
    return torch.tensor(x.shape, dtype=torch_dtype(dtype), device=device)


@op(
    "size",
    "Input -> Out",
    gradient=_DISCRETE,
    shape_only="Input",
    dtype="int64",
    spelled="numel",
    examples=[example(floats(2, 3))],
)
def size(x: Tensor, *, device: torch.device) -> Tensor:
    return torch.full((), x.numel(), device=device)


@op("is_empty", "X -> Out", gradient=_DISCRETE, shape_only="X", dtype="bool", examples=[example(floats(2, 3))])
def is_empty(x: Tensor, *, device: torch.device) -> Tensor:
    return torch.full((), x.numel() == 0, device=device)


def _x_shape(x: Tensor) -> Tensor:
    """Paddle's note of the input's shape, which holds no element."""
    return _no_elements(x.shape, x.dtype, x.device)


@lru_cache(maxsize=1024)
def _no_elements(shape: tuple[int, ...], dtype: Any, device: Any) -> Tensor:
    with torch.inference_mode(False):
        return torch.empty((0, *shape), dtype=dtype, device=device)


def _restored(x: Tensor, dout: Tensor) -> Tensor:
    if dout.numel() != x.numel():
        require(False, f"The gradient of Out must have {x.numel()} elements. But received shape {list(dout.shape)}.")
    return dout.reshape(x.shape)


@op(
    "reshape2",
    _PROTO,
    no_grad="XShape",
    from_tensor={"ShapeTensor": "shape", "Shape": "shape"},
    spelled="reshape",
    rule=_RESHAPED,
    examples=[example(floats(2, 3, 2), shape=[0, -1]), example(floats(1), shape=[])],
)
def reshape(x: Tensor, *, shape: Sequence[int] = ()) -> Viewed:
    """A size of 0 copies X's size on that axis, and one size of -1 takes what is left."""
    return x.reshape(_sizes(x.shape, *listed(shape))), _x_shape(x)


@lru_cache(maxsize=1024, typed=True)
def _sizes(old: tuple[int, ...], *shape: int) -> tuple[int, ...]:
    sizes, count = [*shape], math.prod(old)
    if 0 in sizes and (count or -1 in sizes):
        sizes = [old[axis] if size == 0 and axis < len(old) else size for axis, size in enumerate(sizes)]
    known = abs(math.prod(sizes))
    fits = known and count % known == 0 if -1 in sizes else known == count
    require(
        fits and sizes.count(-1) <= 1 and min(sizes, default=0) >= -1,
        f"shape must hold the {count} elements of X, with at most one size of -1. "
        f"But received X of shape {list(old)} and shape = {list(shape)}.",
    )
    return tuple(sizes)


@op(
    "flatten_contiguous_range",
    _PROTO,
    no_grad="XShape",
    spelled="flatten",
    rule=_RESHAPED,
    examples=[example(floats(2, 3, 2), start_axis=0, stop_axis=1), example(floats())],
)
def flatten(x: Tensor, *, start_axis: int = 0, stop_axis: int = -1) -> Viewed:
    start, stop = axis_of(start_axis, x.dim(), "start_axis"), axis_of(stop_axis, x.dim(), "stop_axis")
    require(start <= stop, f"start_axis must not come after stop_axis. But received {start_axis} and {stop_axis}.")
    return x.flatten(start, stop), _x_shape(x)


@op("flatten2", _PROTO, no_grad="XShape", rule=_RESHAPED, examples=[example(floats(2, 3, 2), axis=2)])
def flatten_to_matrix(x: Tensor, *, axis: int = 1) -> Viewed:
    require(0 <= axis <= x.dim(), f"axis must be in [0, {x.dim()}]. But received axis = {axis}.")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])), _x_shape(x)


@op(
    "squeeze2",
    _PROTO,
    no_grad="XShape",
    spelled="squeeze",
    rule=_RESHAPED,
    examples=[example(floats(1, 3, 1)), example(floats(1, 3, 1), axes=[-1, 1])],
)
def squeeze(x: Tensor, *, axes: Sequence[int] = ()) -> Viewed:
    chosen = {axis_of(axis, x.dim(), "axes") for axis in listed(axes)}
    return x.squeeze(tuple(chosen)) if chosen else x.squeeze(), _x_shape(x)


@op(
    "unsqueeze2",
    _PROTO,
    no_grad="XShape",
    from_tensor={"AxesTensorList": "axes", "AxesTensor": "axes"},
    spelled="unsqueeze",
    rule=_RESHAPED,
    examples=[example(floats(2, 3), axes=[0, -1]), example(floats(), axes=[0])],
)
def unsqueeze(x: Tensor, *, axes: Sequence[int] = ()) -> Viewed:
    out = x
    for axis in listed(axes):
        out = out.unsqueeze(axis_of(axis, out.dim() + 1, "axes"))
    return out, _x_shape(x)


for _view in (reshape, flatten, flatten_to_matrix, squeeze, unsqueeze):
    _view.grad("X", shape_only="X")(_restored)


@op(
    "transpose2",
    _PROTO,
    no_grad="XShape",
    ignores="data_format",
    spelled="transpose",
    examples=[example(floats(2, 3, 4), axis=[2, 0, -2]), example(floats(2, 3))],
)
def transpose(x: Tensor, *, axis: Sequence[int] = ()) -> Viewed:
    """With no `axis`, the axes are reversed."""
    return x.permute(_permutation(x.dim(), *listed(axis))[0]), _x_shape(x)


@transpose.grad()
def transpose_grad(dout: Tensor, *, axis: Sequence[int]) -> Tensor:
    return dout.permute(_permutation(dout.dim(), *listed(axis))[1])


@lru_cache(maxsize=1024, typed=True)
def _permutation(rank: int, *axis: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The order, and the one that undoes it."""
    order = axes_of([*axis], rank) or list(reversed(range(rank)))
    require(len(order) == rank, f"axis must name each of the {rank} axes of X. But received {list(axis)}.")
    return tuple(order), tuple(sorted(range(rank), key=order.__getitem__))


@op("as_strided", "input -> out", examples=[example(floats(2, 3), dims=[2, 2], stride=[1, 2], offset=8)])
def as_strided(x: Tensor, *, dims: Sequence[int], stride: Sequence[int], offset: int = 0) -> Tensor:
    """`offset` is in bytes."""
    return x.reshape(-1)[strided_positions(x, dims, stride, offset // x.element_size())]


def strided_positions(x: Tensor, dims: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    """Where a strided view's elements lie in flattened `x`. A real view could reach outside it."""
    require(len(dims) == len(strides), f"Each size needs a stride. But received {list(dims)} and {list(strides)}.")
    positions = torch.full((), offset, device=x.device)
    for count, stride in zip(dims, strides, strict=True):
        positions = positions.unsqueeze(-1) + torch.arange(count, device=x.device) * stride
    return positions


@op("tensor_unfold", "input -> out", examples=[example(floats(2, 5), axis=1, size=3, step=2)])
def tensor_unfold(x: Tensor, *, axis: int, size: int, step: int) -> Tensor:
    return x.unfold(axis_of(axis, x.dim()), size, step)


@op("shape_broadcast", "X Y -> Out", gradient=_DISCRETE, examples=[example([2, 1, 3], [4, 1])])
def shape_broadcast(first: Tensor, second: Tensor) -> Tensor:
    """The shape to which two shapes broadcast."""
    rank = max(len(first), len(second))
    first, second = (torch.cat([sizes.new_ones(rank - len(sizes)), sizes]) for sizes in (first, second))
    return torch.where(first == 1, second, first)

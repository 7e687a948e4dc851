"""Ops that order, search or count elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from framework.ir import GradState
from framework.ops.checks import axis_of, has_rank, listed, require, supported, torch_dtype
from framework.ops.examples import example, floats, ints
from framework.ops.kernels.reductions import as_rows, kept_shape, reduced_axes
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

_DISCRETE = GradState.NON_DIFFERENTIABLE
_PROTO = "X -> Out Indices?"

Found = tuple[Tensor, Tensor]


def _axis_with(k: int, x: Tensor, axis: int) -> int:
    axis = axis_of(axis, x.dim())
    size = x.shape[axis] if x.dim() else 1
    require(0 <= k <= size, f"k must be at most {size}, the size of axis {axis}, and not negative. But received {k}.")
    return axis


@op(
    "top_k_v2",
    _PROTO,
    no_grad="Indices",
    from_tensor={"K": "k"},
    ignores="sorted",
    spelled="topk",
    examples=[example(floats(2, 4), k=2), example(floats(3, 2), k=2, axis=0, largest=False)],
)
def top_k(x: Tensor, *, k: int = 1, axis: int = -1, largest: bool = True) -> Found:
    values, indices = x.topk(int(k), _axis_with(k, x, axis), largest)
    return values, indices


@top_k.grad("X Indices", shape_only="X")
def top_k_grad(x: Tensor, indices: Tensor, dout: Tensor, *, axis: int) -> Tensor:
    return dout.new_zeros(x.shape).scatter_(axis, indices, dout)


@op("argsort", _PROTO, no_grad="Indices", ignores="stable", examples=[example(floats(3, 2), axis=0, descending=True)])
def argsort(x: Tensor, *, axis: int = -1, descending: bool = False) -> Found:
    values, indices = x.sort(dim=axis_of(axis, x.dim()), descending=descending, stable=True)
    return values, indices


@op("kthvalue", _PROTO, no_grad="Indices", examples=[example(floats(2, 4), k=2, keepdim=True)])
def kthvalue(x: Tensor, *, k: int = 1, axis: int = -1, keepdim: bool = False) -> Found:
    values, indices = x.kthvalue(k, _axis_with(k, x, axis), keepdim)
    return values, indices


@op("mode", _PROTO, no_grad="Indices", examples=[example(floats(2, 3))])
def mode(x: Tensor, *, axis: int = -1, keepdim: bool = False) -> Found:
    values, indices = x.mode(axis_of(axis, x.dim()), keepdim)
    return values, indices


def _extreme_with_index(name: str) -> None:
    @op(f"{name}_with_index", _PROTO, no_grad="Indices", examples=[example(floats(2, 3), dim=1)])
    def kernel(x: Tensor, *, dim: int, keepdim: bool = False, flatten: bool = False) -> Found:
        x = x.reshape(-1) if flatten else x
        values, indices = getattr(torch, name)(x, axis_of(dim, x.dim(), "dim"), keepdim)
        return values, indices


_extreme_with_index("max")
_extreme_with_index("min")


def _median(type: str, skips_nan: bool) -> None:
    @op(
        type,
        "X -> Out MedianIndex?",
        no_grad="MedianIndex",
        examples=[example(floats(2, 4), axis=[1]), example(floats(2, 3), keepdim=False, mode="min")],
    )
    def median(x: Tensor, *, axis: Sequence[int] = (), keepdim: bool = True, mode: str = "avg") -> Found:
        supported("mode", mode, ("avg", "min"))
        axes = reduced_axes(x, axis)
        ordered, order = as_rows(x, axes).sort(dim=-1, stable=True)  # NaN sorts last
        count = (~ordered.isnan()).sum(-1, True)
        middle = torch.cat([(count - 1).clamp(min=0) // 2, count // 2][: 2 if mode == "avg" else 1], -1)
        if not skips_nan:
            middle = torch.where(count < ordered.shape[-1], count, middle)
        values, indices = ordered.gather(-1, middle), order.gather(-1, middle)
        shape = kept_shape(x, axes) if keepdim else list(ordered.shape[:-1])
        if mode == "min":
            return values.reshape(shape), indices.reshape(shape)
        return (values.sum(-1) / 2).reshape(shape), indices.reshape([*shape, 2])


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


@op(
    "searchsorted",
    "SortedSequence Values -> Out",
    gradient=_DISCRETE,
    dtype="int64",
    examples=[example([-0.5, 0.0, 0.5], floats(2, 2), right=True)],
)
def searchsorted(sequence: Tensor, values: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return torch.searchsorted(sequence.contiguous(), values.contiguous(), out_int32=out_int32, right=right)


@op(
    "unique",
    "X -> Out Indices? Index? Counts?",
    gradient=_DISCRETE,
    ignores="return_index return_inverse return_counts",
    examples=[example(ints(6, high=4)), example(ints(4, 2, high=2), axis=[0], is_sorted=True)],
)
def unique(x: Tensor, *, axis: Sequence[int] = (), dtype: Any = "int64", is_sorted: bool = False) -> tuple[Tensor, ...]:
    """Each value once, where it first occurs, each element's place in Out, and the counts."""
    x, dim = (x, axis_of(listed(axis)[0], x.dim())) if listed(axis) else (x.reshape(-1), None)
    values, inverse, counts = x.unique(return_inverse=True, return_counts=True, dim=dim)
    places = torch.arange(len(inverse), device=x.device)
    first = torch.zeros_like(counts).scatter_reduce(0, inverse, places, "amin", include_self=False)
    if not is_sorted:
        first, order = first.sort()
        values, inverse, counts = values.index_select(dim or 0, order), order.argsort()[inverse], counts[order]
    return values, *(each.to(torch_dtype(dtype)) for each in (first, inverse, counts))


@op(
    "unique_consecutive",
    "X -> Out Index? Counts?",
    gradient=_DISCRETE,
    ignores="return_inverse return_counts",
    examples=[example(ints(6, high=2))],
)
def unique_consecutive(x: Tensor, *, axis: Sequence[int] = (), dtype: Any = "int64") -> tuple[Tensor, ...]:
    x, dim = (x, axis_of(listed(axis)[0], x.dim())) if listed(axis) else (x.reshape(-1), None)
    values, inverse, counts = x.unique_consecutive(return_inverse=True, return_counts=True, dim=dim)
    return values, inverse.to(torch_dtype(dtype)), counts.to(torch_dtype(dtype))


@op("bincount", "X Weights? -> Out", gradient=_DISCRETE, examples=[example(ints(5, high=3), floats(5), minlength=4)])
def bincount(x: Tensor, weights: Tensor | None, *, minlength: int = 0) -> Tensor:
    has_rank(1, X=x)
    return x.bincount(weights, minlength)


@op("histogram", "X Weight? -> Out", gradient=_DISCRETE, dtype="int64", examples=[example(floats(6), None, bins=3)])
def histogram(
    x: Tensor, weight: Tensor | None, *, bins: int = 100, min: float = 0, max: float = 0, density: bool = False
) -> Tensor:
    require(bins > 0 and min <= max, f"bins must be positive and min <= max. But received {bins}, {min} and {max}.")
    x = x.reshape(-1).double()
    low, high = x.aminmax() if min == max else (x.new_full((), min), x.new_full((), max))
    margin = (low == high).double()
    low, high = low - margin, high + margin
    inside = (x >= low) & (x <= high)
    amounts = inside.long() if weight is None else inside * weight.reshape(-1)
    chosen = ((x - low) * bins / (high - low)).long().clamp(0, bins - 1)
    counts = amounts.new_zeros(bins).index_add_(0, chosen, amounts)
    return (counts * bins / (counts.sum() * (high - low))).float() if density else counts

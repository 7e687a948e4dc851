"""Sums, extremes, spreads and lengths along axes."""

from __future__ import annotations

import math
from typing import Any

from framework.formats.text.calls import arranging, indexing
from framework.formats.text.calls.arithmetic import operate
from framework.formats.text.calls.emitting import (
    Fields,
    axis_in,
    cast,
    emit,
    emit_several,
    floats,
    is_float,
    rank,
    tensor,
    whole,
    wholes,
)  # fmt: skip
from framework.formats.text.draft import draft
from framework.formats.text.errors import BeyondSubset
from framework.ir import Variable
from framework.ops.checks import require


def _axes(dim: Any) -> list[int]:
    require(dim != [], "Name at least one axis, or None for all.")
    return [] if dim is None else wholes(dim)


def reduce(op: str, x: Any, dim: Any, keep: Any, dtype: Any = None, **attrs: Any) -> Variable:
    x = tensor(x) if dtype is None else cast(x, dtype)
    if dim is None and not keep:
        out = emit(op, x, **attrs)
        out.shape = ()
        return out
    return emit(op, x, dim=_axes(dim), keepdim=bool(keep), **attrs)


def total(x: Any, dim: Any, keep: Any, dtype: Any = None) -> Variable:
    return reduce("reduce_sum", x, dim, keep, dtype)


def mean(x: Any, dim: Any = None, keep: Any = False, dtype: Any = None) -> Variable:
    x = tensor(x) if dtype is None else cast(x, dtype)
    require(draft().library != "torch" or is_float(x), "PyTorch takes the mean of floats alone. Write x.float().")
    return reduce("mean", floats(x), dim, keep)


def variance(op: str, x: Any, dim: Any, keep: Any, correction: Any) -> Variable:
    return reduce(op, floats(x), dim, keep, correction=float(correction))


def prod(x: Any, dim: Any, keep: Any) -> Variable:
    """reduce_prod's gradient divides by x, so it is NaN at a zero, where PyTorch's is not."""
    x = arranging.flatten(x) if dim is None else tensor(x)
    last = slice(-1, None) if keep and dim is not None else -1
    require(dim is not None or not keep, "keepdim needs an axis here.")
    axis = 0 if dim is None else axis_in(x, dim)
    return indexing.get_item(emit("cumprod", x, dim=axis), (*[slice(None)] * axis, last))


def extreme(name: str, x: Any, dim: Any, keep: Any) -> Any:
    """torch.max is three functions, told apart by its second argument."""
    if isinstance(dim, Variable):
        return operate(f"{name}imum", x, dim)
    if dim is None:
        return reduce(f"a{name}", x, None, keep)
    return Fields(emit_several(f"{name}_with_index", 2, tensor(x), dim=whole(dim), keepdim=bool(keep)))


def position(op: str, x: Any, dim: Any, keep: Any) -> Variable:
    where = {"flatten": True} if dim is None else {"axis": whole(dim)}
    return emit(op, tensor(x), keepdims=bool(keep), **where)


def cumsum(x: Any, dim: Any) -> Variable:
    x = cast(x, "int64") if draft().dtype(tensor(x)) == "bool" else tensor(x)
    return emit("cumsum", arranging.flatten(x) if dim is None else x, axis=0 if dim is None else whole(dim))


def top(x: Any, k: Any, dim: Any, largest: Any) -> Fields:
    return Fields(emit_several("topk", 2, tensor(x), k=whole(k), axis=whole(dim), largest=bool(largest)))


def sort(x: Any, dim: Any, descending: Any = False) -> Fields:
    return Fields(emit_several("argsort", 2, tensor(x), axis=whole(dim), descending=bool(descending)))


def length(x: Any, p: Any, dim: Any, keep: Any) -> Variable:
    """The p-norm of the elements along `dim`, as one vector. Its gradient at zero is zero."""
    x = floats(x)
    if p in (2, "fro", None):
        return reduce("frobenius_norm", x, dim, keep)
    if p in (1, math.inf):
        return reduce("reduce_sum" if p == 1 else "amax", emit("abs", x), dim, keep)
    if isinstance(p, str) or not p > 1 or len(_axes(dim)) > 1 or (dim is None and keep):
        raise BeyondSubset(f"The norm {p!r:.20} over these axes is not part of the text form.")
    where = {"asvector": True} if dim is None else {"axis": _axes(dim)[0]}
    return emit("p_norm", x, porder=float(p), keepdim=bool(keep), **where)


def linalg_norm(x: Any, order: Any, dim: Any, keep: Any) -> Variable:
    """Over two axes, an order names a matrix norm, which is another thing."""
    x = tensor(x)
    if order not in (None, "fro") and (len(_axes(dim)) or rank(x)) != 1:
        raise BeyondSubset(f"The matrix norm {order!r:.20} is not part of the text form.")
    return length(x, order, dim, keep)

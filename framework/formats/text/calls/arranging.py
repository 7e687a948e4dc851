"""The same numbers in another shape or order, and tensors joined or parted."""

from __future__ import annotations

import math
from typing import Any

from framework.formats.text.calls.emitting import (
    axis_in,
    emit,
    emit_several,
    rank,
    shape,
    size,
    spread,
    tensor,
    tensors,
    whole,
    wholes,
)  # fmt: skip
from framework.formats.text.draft import draft
from framework.ir import Variable
from framework.ops.checks import require


def _sizes(given: Any) -> list[int]:
    """An open size is whatever is left."""
    return [-1 if each is None else whole(each) for each in spread(given)]


def reshape(x: Any, *sizes: Any) -> Variable:
    wanted = _sizes(sizes)
    require(0 not in wanted or draft().library == "paddle", "A size of 0 copies a size only in Paddle.")
    x, given = tensor(x), spread(sizes)
    if given.count(None) == 1 and shape(x).count(None) == 1 and given.index(None) == shape(x).index(None):
        wanted[given.index(None)] = 0  # the op then copies that size, as x.view(x.size(0), -1) means to
    return emit("reshape", x, shape=wanted)


def flatten(x: Any, start: Any = 0, end: Any = -1) -> Variable:
    return emit("flatten", tensor(x), start_axis=whole(start), stop_axis=whole(end))


def unflatten(x: Any, dim: Any, sizes: Any) -> Variable:
    x = tensor(x)
    axis = axis_in(x, dim)
    return reshape(x, [*shape(x)[:axis], *sizes, *shape(x)[axis + 1 :]])


def permute(x: Any, *order: Any) -> Variable:
    """Without an order, the axes are reversed."""
    return emit("transpose", tensor(x), axis=wholes(*order) if order and order != (None,) else [])


def swap(x: Any, first: Any, second: Any) -> Variable:
    x = tensor(x)
    order, first, second = [*range(rank(x))], axis_in(x, first), axis_in(x, second)
    order[first], order[second] = second, first
    return permute(x, order)


def matrix_transpose(x: Any) -> Variable:
    require(rank(x) <= 2, f"t() takes at most 2 dimensions, not {rank(x)}. Use transpose(-2, -1).")
    return permute(x)


def squeeze(x: Any, dim: Any) -> Variable:
    x = tensor(x)
    if draft().library == "numpy" and dim is not None:
        require(all(size(x, axis) == 1 for axis in wholes(dim)), "NumPy squeezes only an axis of size 1.")
    return emit("squeeze", x, axes=[] if dim is None else wholes(dim))


def unsqueeze(x: Any, dim: Any) -> Variable:
    return emit("unsqueeze", tensor(x), axes=[whole(dim)])


def expand(x: Any, *sizes: Any) -> Variable:
    return emit("expand", tensor(x), shape=_sizes(sizes))


def tile(x: Any, *times: Any) -> Variable:
    return emit("tile", tensor(x), repeat_times=wholes(*times))


def repeat_each(x: Any, times: Any, dim: Any) -> Variable:
    x = flatten(x) if dim is None else tensor(x)
    return emit("repeat_interleave", x, Repeats=whole(times), dim=0 if dim is None else whole(dim))


def flip(x: Any, *dims: Any) -> Variable:
    x = tensor(x)
    return emit("flip", x, axis=[*range(rank(x))] if dims == (None,) else wholes(*dims))


def roll(x: Any, shifts: Any, dims: Any) -> Variable:
    return emit("roll", tensor(x), shifts=wholes(shifts), axis=[] if dims is None else wholes(dims))


def triangle(x: Any, diagonal: Any, lower: bool) -> Variable:
    return emit("tril_triu", tensor(x), diagonal=whole(diagonal), lower=lower)


def join(op: str, parts: Any, dim: Any) -> Variable:
    return emit(op, tensors(parts), axis=whole(dim))


def hstack(parts: Any) -> Variable:
    parts = tensors(parts)
    return join("concat", parts, int(rank(parts[0]) > 1))


def vstack(parts: Any) -> Variable:
    return join("concat", [each if rank(each) > 1 else reshape(each, 1, -1) for each in tensors(parts)], 0)


def split_into(x: Any, sections: Any, dim: Any) -> list[Variable]:
    """A number is how many equal parts, and a list holds their sizes."""
    if isinstance(sections, list):
        return emit_several("split", len(sections), tensor(x), axis=whole(dim), sections=wholes(sections))
    require(whole(sections) > 0, f"The number of parts must be positive. But received {sections}.")
    return emit_several("split", sections, tensor(x), axis=whole(dim), num=sections)


def split_by_size(x: Any, sections: Any, dim: Any) -> list[Variable]:
    """A number is the size of each part but the last."""
    if not isinstance(sections, list):
        require(whole(sections) > 0, f"The size of a part must be positive. But received {sections}.")
        count, rest = divmod(size(tensor(x), dim), sections)
        draft().count(count)
        sections = [sections] * count + [rest] * bool(rest)
    return split_into(x, sections, dim)


def split_at(x: Any, sections: Any, dim: Any) -> list[Variable]:
    """A list holds the places to cut at."""
    if isinstance(sections, list):
        end = size(tensor(x), dim)
        cuts = [slice(each).indices(end)[1] for each in wholes(sections)]
        sections = [stop - start for start, stop in zip([0, *cuts], [*cuts, end], strict=True)]
    return split_into(x, sections, dim)


def chunk(x: Any, count: Any, dim: Any) -> list[Variable]:
    return split_by_size(x, math.ceil(size(tensor(x), dim) / whole(count)), dim)


def unbind(x: Any, dim: Any) -> list[Variable]:
    return emit_several("unbind", size(tensor(x), dim), tensor(x), axis=whole(dim))

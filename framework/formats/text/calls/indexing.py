"""x[...], read and assigned to."""

from __future__ import annotations

import sys
from typing import Any

from framework.formats.text.calls import arranging
from framework.formats.text.calls.emitting import cast, emit, emit_several, rank, shape, tensor, whole
from framework.formats.text.draft import draft
from framework.formats.text.errors import BeyondSubset
from framework.ir import Variable
from framework.ops.checks import require

_ALL = slice(None)


def rows(x: Variable) -> list[Variable]:
    return arranging.unbind(x, 0)


def get_item(x: Variable, index: tuple[Any, ...]) -> Variable:
    parts = _spelled_out(x, index)
    if len(parts) == 1 and _is_mask(parts[0]) and rank(parts[0]) == rank(x):
        return emit("masked_select", x, parts[0])
    parts = _without_masks(parts)
    if window := _window(parts):
        steps = window.pop("steps")
        x = emit("slice", x, **window) if {*steps} == {1} else emit("strided_slice", x, strides=steps, **window)
    parts = [each for each in parts if not isinstance(each, int)]
    if None in parts:
        x = emit("unsqueeze", x, axes=[axis for axis, each in enumerate(parts) if each is None])
    arrays = {axis: each for axis, each in enumerate(parts) if isinstance(each, Variable)}
    return _gathered(x, arrays) if arrays else x


def set_item(x: Variable, index: tuple[Any, ...], value: Any) -> Variable:
    parts, dtype = _spelled_out(x, index), draft().dtype(x)
    value = cast(value, dtype) if isinstance(value, Variable | list) else value
    if len(parts) == 1 and _is_mask(parts[0]) and rank(parts[0]) == rank(x) and not isinstance(value, Variable):
        return emit("masked_fill", x, parts[0], value)
    if all(isinstance(each, int | slice) for each in parts):
        window = _window(parts)
        window["decrease_axes"] = window.pop("decrease_axis", [])
        return (
            emit("set_value", x, value, **window)
            if isinstance(value, Variable)
            else emit("set_value", x, values=[value], **window)
        )
    parts = _without_masks(parts)
    if not all(isinstance(each, int | Variable) for each in parts):
        raise BeyondSubset("Assigning by slices and tensors at once is not part of the text form.")
    return emit("index_put", x, [*map(tensor, parts)], cast(value, dtype))


def scatter(x: Any, dim: Any, index: Any, values: Any) -> Variable:
    x, index = tensor(x), tensor(index)
    values = cast(values, draft().dtype(x))
    require(shape(values) in ([], shape(index)), "The text form needs src to be a number, or to have index's shape.")
    return emit("put_along_axis", x, index, arranging.expand(values, shape(index)), Axis=whole(dim))


def _is_mask(part: Any) -> bool:
    return isinstance(part, Variable) and draft().dtype(part) == "bool"


def _spelled_out(x: Variable, index: tuple[Any, ...]) -> list[Any]:
    """With tensors for lists, and slices for the ellipsis."""
    parts = [tensor(each) if isinstance(each, list | Variable) else each for each in index]
    for part in parts:
        is_valid = (
            part is None or part is ... or (isinstance(part, int | slice | Variable) and not isinstance(part, bool))
        )
        require(is_valid, f"An index is a whole number, a slice, None, ... or a tensor. But received {part!r:.60}.")
    used = sum(rank(each) if _is_mask(each) else each is not None and each is not ... for each in parts)
    require(used <= rank(x) and parts.count(...) < 2, f"There are too many indices for a tensor of shape {shape(x)}.")
    if ... in parts:
        at = parts.index(...)
        parts[at : at + 1] = [_ALL] * (rank(x) - used)
    axis = 0
    for part in parts:
        sizes = shape(x)[axis:]
        if _is_mask(part) and None not in sizes + shape(part):
            require(shape(part) == sizes[: rank(part)], f"A mask of shape {shape(part)} does not fit {shape(x)}.")
        if isinstance(part, int) and sizes[0] is not None:
            require(-sizes[0] <= part < sizes[0], f"The index {part} is outside axis {axis}, of size {sizes[0]}.")
        axis += rank(part) if _is_mask(part) else part is not None
    return parts


def _without_masks(parts: list[Any]) -> list[Any]:
    found: list[Any] = []
    for part in parts:
        found += emit_several("unbind", rank(part), emit("nonzero", part), axis=1) if _is_mask(part) else [part]
    arrays = [at for at, each in enumerate(found) if isinstance(each, Variable)]
    picks = [at for at, each in enumerate(found) if isinstance(each, int | Variable)]
    if draft().library == "numpy" and arrays and picks[-1] - picks[0] >= len(picks):
        # In x[0, :, rows], NumPy counts the number as an array too, which moves the picked axis to the front.
        return [tensor(each) if isinstance(each, int) else each for each in found]
    return found


def _window(parts: list[Any]) -> dict[str, Any]:
    """The attributes of a slice op, for the numbers and slices among the parts."""
    found: dict[str, Any] = {}
    for axis, part in enumerate(each for each in parts if each is not None):
        if isinstance(part, int):
            found.setdefault("decrease_axis", []).append(axis)
            part = slice(part, part + 1 or None)
        if isinstance(part, slice) and part != _ALL:
            step = 1 if part.step is None else whole(part.step)
            require(step > 0 or draft().library != "torch", "PyTorch's slices have no negative step. Use flip.")
            start = (0 if step > 0 else -1) if part.start is None else whole(part.start)
            end = (sys.maxsize if step > 0 else -sys.maxsize) if part.stop is None else whole(part.stop)
            for name, number in (("axes", axis), ("starts", start), ("ends", end), ("steps", step)):
                found.setdefault(name, []).append(number)
    return found


def _gathered(x: Variable, arrays: dict[int, Variable]) -> Variable:
    axes, indices = [*arrays], [*arrays.values()]
    if len(axes) == 1 and rank(indices[0]) < 2:
        return emit("gather", x, indices[0], axis=axes[0])
    others = [axis for axis in range(rank(x)) if axis not in axes]
    if any(shape(each) != shape(indices[0]) for each in indices):
        indices = emit_several("broadcast_tensors", len(indices), indices)
    source = x if axes[-1] < len(axes) else arranging.permute(x, axes + others)
    out, count = emit("gather_nd", source, emit("stack", indices, axis=-1)), rank(indices[0])
    # Picked axes that were neighbours stay where they were; any others come first.
    if axes[0] == 0 or axes[-1] - axes[0] >= len(axes):
        return out
    rest = [*range(count, count + len(others))]
    return arranging.permute(out, [*rest[: axes[0]], *range(count), *rest[axes[0] :]])

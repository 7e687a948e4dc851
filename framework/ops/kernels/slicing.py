"""Reading and writing ranges of a tensor, as `x[a:b:c]` does."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from framework.ops.checks import axes_of, require, same_length
from framework.ops.examples import example, floats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op


def _tensors_for(*attributes: str) -> dict[str, str]:
    return {name.title() + suffix: name for name in attributes for suffix in ("Tensor", "TensorList")}


def _window(
    x: Tensor, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int], steps: Sequence[int]
) -> tuple[Any, list[int]]:
    """The index of the chosen elements in ascending order, and the axes on which they are wanted in reverse."""
    require(x.dim() or not axes, "Input must have an axis to slice. But received a tensor of shape [].")
    index, backwards = [slice(None)] * x.dim(), []
    for axis, start, end, step in zip(axes_of(axes, x.dim(), "axes"), starts, ends, steps, strict=True):
        require(step != 0, "No step may be 0.")
        chosen = range(x.shape[axis])[start:end:step]
        if step < 0:
            chosen = chosen[::-1]
            backwards.append(axis)
        index[axis] = slice(chosen[0], chosen[-1] + 1, chosen.step) if chosen else slice(0, 0)
    return tuple(index), backwards


def _without(x: Tensor, axes: Sequence[int]) -> Tensor:
    if not axes:
        return x
    dropped = axes_of(axes, x.dim(), "decrease_axis")
    for axis in dropped:
        require(x.shape[axis] == 1, f"The index on axis {axis} must pick one element. But it picks {x.shape[axis]}.")
    return x.squeeze(dropped)


def _python_ends(
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    steps: Sequence[int],
    dropped: Sequence[int],
    open_end: bool,
) -> list[int]:
    """Two ends that Python would read as an empty range.

    The index -1 may be written as the range from -1 to 0. With `open_end`, as before Paddle 3, an end
    of -1 on a backward step means past the first element.
    """
    same_length(axes=axes, starts=starts, ends=ends, steps=steps)
    found = list(ends)
    for place, (axis, start, end, step) in enumerate(zip(axes, starts, ends, steps, strict=True)):
        if (start, end) == (-1, 0) and axis in dropped:
            found[place] = sys.maxsize
        elif open_end and end == -1 and step < 0:
            found[place] = -sys.maxsize
    return found


def _strided_window(
    x: Tensor,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    steps: Sequence[int],
    dropped: Sequence[int],
    open_end: bool,
) -> tuple[Any, list[int]]:
    """With `open_end`, any end before the first element but -1 is that element, so a backward step leaves it out."""
    found = _python_ends(axes, starts, ends, steps, dropped, open_end)
    for place, axis in enumerate(axes_of(axes, x.dim(), "axes") if open_end and x.dim() else ()):
        if ends[place] < min(-x.shape[axis], -1):
            found[place] = 0
    return _window(x, axes, starts, found, steps)


@op(
    "strided_slice",
    "Input -> Out",
    from_tensor=_tensors_for("starts", "ends", "strides"),
    ignores="infer_flags",
    examples=[example(floats(5, 4), axes=[0, 1], starts=[0, 3], ends=[9, -9], strides=[2, -2])],
)
def strided_slice(
    x: Tensor,
    *,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int],
    decrease_axis: Sequence[int] = (),
    open_end: bool = False,
) -> Tensor:
    index, backwards = _strided_window(x, axes, starts, ends, strides, decrease_axis, open_end)
    return _without(x[index].flip(backwards) if backwards else x[index], decrease_axis)


@strided_slice.grad("Input", shape_only="Input")
def strided_slice_grad(
    x: Tensor,
    dout: Tensor,
    *,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int],
    decrease_axis: Sequence[int],
    open_end: bool,
) -> Tensor:
    index, backwards = _strided_window(x, axes, starts, ends, strides, decrease_axis, open_end)
    dx = dout.new_zeros(x.shape)
    window = dx[index]
    dout = dout.reshape(window.shape)
    window.copy_(dout.flip(backwards) if backwards else dout)
    return dx


@op(
    "slice",
    "Input -> Out",
    from_tensor=_tensors_for("starts", "ends"),
    ignores="infer_flags",
    examples=[
        example(floats(4, 3), axes=[0, 1], starts=[1, -1], ends=[-1, 9], decrease_axis=[1]),
        example(floats(3), axes=[0], starts=[1], ends=[2], decrease_axis=[0]),
    ],
)
def plain_slice(
    x: Any, *, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int], decrease_axis: Sequence[int] = ()
) -> Any:
    if isinstance(x, list):  # a tensor array
        require(not decrease_axis or -len(x) <= starts[0] < len(x), f"The array has no item {starts[0]}.")
        return x[starts[0]] if decrease_axis else x[starts[0] : ends[0]]
    return strided_slice(x, axes=axes, starts=starts, ends=ends, strides=[1] * len(axes), decrease_axis=decrease_axis)


@plain_slice.grad("Input", shape_only="Input")
def plain_slice_grad(
    x: Any, dout: Any, *, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int], decrease_axis: Sequence[int]
) -> Any:
    if isinstance(x, list):
        skipped, _, _ = slice(starts[0], None).indices(len(x))
        return [*[None] * skipped, *([dout] if decrease_axis else dout)]
    strides = [1] * len(axes)
    return strided_slice_grad(
        x, dout, axes=axes, starts=starts, ends=ends, strides=strides, decrease_axis=decrease_axis, open_end=False
    )


@op(
    "crop_tensor",
    "X Y? -> Out",
    shape_only="Y",
    from_tensor={"Shape": "shape", "ShapeTensor": "shape", "Offsets": "offsets", "OffsetsTensor": "offsets"},
    examples=[example(floats(3, 4), None, shape=[2, -1], offsets=[1, 1]), example(floats(3, 4), floats(2, 2))],
)
def crop(x: Tensor, like: Tensor | None, *, shape: Sequence[int] = (), offsets: Sequence[int] = ()) -> Tensor:
    shape, offsets = shape if like is None else like.shape, offsets or [0] * x.dim()
    same_length(X=x.shape, shape=shape, offsets=offsets)
    for axis, (size, offset) in enumerate(zip(shape, offsets, strict=True)):
        room = x.shape[axis] - offset
        require(
            offset >= 0 and -1 <= size <= room,
            f"The crop must lie inside X's {x.shape[axis]} on axis {axis}. But received size {size} from {offset}.",
        )
        x = x.narrow(axis, offset, room if size == -1 else size)
    return x


@op(
    "set_value",
    "Input ValueTensor? -> Out",
    from_tensor=_tensors_for("starts", "ends", "steps"),
    ignores="dtype",
    examples=[
        example(floats(4, 3), None, axes=[0], starts=[0], ends=[4], steps=[2], values=[1.5], shape=[1]),
        example(floats(4, 3), floats(4), axes=[1], starts=[1], ends=[2], steps=[1], decrease_axes=[1]),
        example(floats(4, 3), floats(3), axes=[0], starts=[3], ends=[0], steps=[-2]),
    ],
)
def set_value(
    x: Tensor,
    value: Tensor | None,
    *,
    axes: Sequence[int] = (),
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    steps: Sequence[int] = (),
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    shape: Sequence[int] = (),
    values: Sequence[float] = (),
    fp32_values: Sequence[float] = (),
    fp64_values: Sequence[float] = (),
    int32_values: Sequence[int] = (),
    int64_values: Sequence[int] = (),
    bool_values: Sequence[int] = (),
    open_end: bool = False,
) -> Tensor:
    if value is None:
        values = values or fp32_values or fp64_values or int32_values or int64_values or bool_values
        value = torch.tensor(values, dtype=x.dtype, device=x.device).reshape(tuple(shape) if len(values) != 1 else ())
    steps = steps or [1] * len(axes)
    index, backwards = _window(x, axes, starts, _python_ends(axes, starts, ends, steps, decrease_axes, open_end), steps)
    out = x.clone()
    window = out[index]
    sizes = _indexed_shape(window, decrease_axes, none_axes)
    while value.dim() > len(sizes) and value.shape[0] == 1:
        value = value[0]
    require(
        value.dim() <= len(sizes) and all(a in (1, b) for a, b in zip(value.shape[::-1], sizes[::-1], strict=False)),
        f"The value must broadcast to the slice's shape, {sizes}. But received shape {list(value.shape)}.",
    )
    value = value.expand(sizes).reshape(window.shape)
    window.copy_(value.flip(backwards) if backwards else value)
    return out


def _indexed_shape(window: Tensor, decrease_axes: Sequence[int], none_axes: Sequence[int]) -> list[int]:
    """The shape that the indexing expression has, with the axes of integers dropped and those of None added."""
    sizes = list(_without(window, decrease_axes).shape)
    for axis in none_axes:
        sizes.insert(axis - sum(dropped < axis for dropped in decrease_axes), 1)
    return sizes

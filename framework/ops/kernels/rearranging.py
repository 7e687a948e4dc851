"""Ops that repeat or reorder elements, or keep a triangle or a diagonal of them."""

from __future__ import annotations

from collections.abc import Sequence

from framework.ir import GradState
from framework.ops.checks import axes_of, axis_of, has_rank, listed, require, same_length, same_size, sizes_of
from framework.ops.examples import example, floats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op


@op(
    "expand_v2",
    "X -> Out",
    from_tensor={"Shape": "shape", "expand_shapes_tensor": "shape"},
    spelled="expand broadcast_to",
    examples=[example(floats(3, 1), shape=[2, -1, 4]), example(floats(), shape=[2])],
)
def expand(x: Tensor, *, shape: Sequence[int] = ()) -> Tensor:
    sizes = listed(shape)
    new = len(sizes) - x.dim()
    require(
        new >= 0
        and min(sizes[:new], default=0) >= 0
        and all(size in (-1, old) or (old == 1 and size >= 0) for old, size in zip(x.shape, sizes[new:], strict=True)),
        f"X must broadcast to shape. But received X of shape {list(x.shape)} and shape = {sizes}.",
    )
    return x.expand(sizes)


@expand.grad("X", shape_only="X")
def expand_grad(x: Tensor, dout: Tensor) -> Tensor:
    return dout.sum_to_size(x.shape)


@op(
    "expand_as_v2",
    "X Y? -> Out",
    shape_only="Y",
    examples=[example(floats(3, 1), floats(2, 3, 2)), example(floats(3), None, target_shape=[2, 3])],
)
def expand_as(x: Tensor, like: Tensor | None, *, target_shape: Sequence[int] = ()) -> Tensor:
    return expand(x, shape=target_shape if like is None else like.shape)


@op(
    "tile",
    "X -> Out",
    from_tensor={"RepeatTimes": "repeat_times", "repeat_times_tensor": "repeat_times"},
    examples=[example(floats(2, 3), repeat_times=[2, 1, 2]), example(floats(2, 2), repeat_times=[2])],
)
def tile(x: Tensor, *, repeat_times: Sequence[int] = ()) -> Tensor:
    return x.tile(sizes_of(repeat_times, "repeat_times"))


@op("expand_as", "X target_tensor -> Out", shape_only="target_tensor", examples=[example(floats(2, 1), floats(4, 3))])
def tile_as(x: Tensor, like: Tensor) -> Tensor:
    require(
        x.dim() == like.dim() and all(old and new % old == 0 for old, new in zip(x.shape, like.shape, strict=True)),
        f"Each size of target_tensor must be a multiple of X's. But received {list(like.shape)} and {list(x.shape)}.",
    )
    return x.tile([new // old for old, new in zip(x.shape, like.shape, strict=True)])


@op(
    "repeat_interleave",
    "X RepeatsTensor? -> Out",
    no_grad="RepeatsTensor",
    ignores="output_size",
    examples=[example(floats(2, 3), None, Repeats=2, dim=-1), example(floats(3, 2), [2, 0, 1])],
)
def repeat_interleave(x: Tensor, repeats: Tensor | None, *, Repeats: int = 0, dim: int = 0) -> Tensor:
    return x.repeat_interleave(Repeats if repeats is None else repeats, axis_of(dim, x.dim(), "dim"))


@op("flip", "X -> Out", examples=[example(floats(2, 3), axis=[0, -1])])
def flip(x: Tensor, *, axis: Sequence[int]) -> Tensor:
    return x.flip(axes_of(axis, x.dim()))


@op(
    "roll",
    "X -> Out",
    from_tensor={"ShiftsTensor": "shifts"},
    examples=[example(floats(2, 3), shifts=[2]), example(floats(2, 3), shifts=[1, -1], axis=[0, -1])],
)
def roll(x: Tensor, *, shifts: Sequence[int] = (), axis: Sequence[int] = ()) -> Tensor:
    """With no `axis`, the flattened tensor is rolled."""
    axes = [axis_of(each, x.dim()) for each in listed(axis)]
    same_length(shifts=listed(shifts), axis=axes or [0])
    return x.roll(listed(shifts), axes)


@op("tril_triu", "X -> Out", examples=[example(floats(3, 3), lower=True), example(floats(2, 2, 3), diagonal=1)])
def tril_triu(x: Tensor, *, diagonal: int = 0, lower: bool = False) -> Tensor:
    require(x.dim() >= 2, f"X must have 2 dimensions or more. But received X of shape {list(x.shape)}.")
    return x.tril(diagonal) if lower else x.triu(diagonal)


@op("diag_v2", "X -> Out", examples=[example(floats(3), offset=1, padding_value=2.0), example(floats(2, 3), offset=-1)])
def diag(x: Tensor, *, offset: int = 0, padding_value: float = 0.0) -> Tensor:
    has_rank((0, 1, 2), X=x)
    if x.dim() == 2:
        return x.diagonal(offset)
    side = x.numel() + abs(offset)
    return x.new_full((side, side), padding_value).diagonal_scatter(x.reshape(-1), offset)


@op("diag_embed", "Input -> Out", gradient=GradState.NON_DIFFERENTIABLE, examples=[example(floats(2, 3), offset=1)])
def diag_embed(x: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return x.diag_embed(offset, *axes_of([dim1, dim2], x.dim() + 1, "dim1 and dim2"))


@op("diagonal", "Input -> Out", examples=[example(floats(2, 3, 3), offset=1, axis1=-1, axis2=1)])
def diagonal(x: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return x.diagonal(offset, *axes_of([axis1, axis2], x.dim(), "axis1 and axis2"))


@op("trace", "Input -> Out", examples=[example(floats(3, 3)), example(floats(2, 3, 3), offset=1, axis1=1, axis2=2)])
def trace(x: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return diagonal(x, offset=offset, axis1=axis1, axis2=axis2).sum(-1, dtype=x.dtype)


@op(
    "fill_diagonal", "X -> Out", examples=[example(floats(3, 4), value=2.0, offset=1), example(floats(5, 2), wrap=True)]
)
def fill_diagonal(x: Tensor, *, value: float = 0.0, offset: int = 0, wrap: bool = False) -> Tensor:
    require(x.dim() >= 2, f"X must have 2 dimensions or more. But received X of shape {list(x.shape)}.")
    if x.dim() > 2:
        same_size("The sizes of X", **{f"axis {axis}": size for axis, size in enumerate(x.shape)})
    rows, *middle, columns = torch.meshgrid([torch.arange(size, device=x.device) for size in x.shape], indexing="ij")
    rows = rows % (x.shape[-1] + 1) if wrap else rows
    chosen = (columns == rows + offset) & (rows < x.shape[-1])
    for positions in middle:
        chosen = chosen & (positions == rows)
    return x.masked_fill(chosen, value)


@op("fill_diagonal_tensor", "X Y -> Out", no_grad="Y", examples=[example(floats(3, 4), floats(3), offset=1)])
def fill_diagonal_tensor(x: Tensor, y: Tensor, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    shape = diagonal(x, offset=offset, axis1=dim1, axis2=dim2).shape
    same_size("The elements of Y and of the diagonal", Y=y.numel(), diagonal=shape.numel())
    return x.diagonal_scatter(y.reshape(shape), offset, dim1, dim2)

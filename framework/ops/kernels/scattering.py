"""Writing elements chosen by indices into a copy of a tensor."""

from __future__ import annotations

import math

from framework.ops.checks import axis_of, positions_in, require, same_size, supported
from framework.ops.examples import example, floats, ints
from framework.ops.kernels.gathering import coordinates, last_repeats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op


def _fits(slot: str, tensor: Tensor, shape: list[int]) -> Tensor:
    require(
        list(tensor.shape) == shape or tensor.numel() == math.prod(shape) == 1,
        f"{slot} must have the shape of what the indices pick, {shape}. But received {list(tensor.shape)}.",
    )
    return tensor.reshape(shape)


@op(
    "scatter",
    "X Ids Updates -> Out",
    no_grad="Ids",
    examples=[
        example(floats(4, 2), [2, 0], floats(2, 2)),
        example(floats(4, 2), [2, 0, 2], floats(3, 2), overwrite=False),
    ],
)
def scatter(x: Tensor, ids: Tensor, updates: Tensor, *, overwrite: bool = True) -> Tensor:
    """Replace rows of X. Of several updates for one row the last counts, or without `overwrite` their sum."""
    require(x.dim(), "X must have rows. But received a tensor of shape [].")
    rows = positions_in(len(x), ids.reshape(-1), "Ids")
    updates = _fits("Updates", updates[: len(rows)] if ids.dim() else updates[None], [len(rows), *x.shape[1:]])
    if not overwrite:
        return x.index_fill(0, rows, 0).index_add_(0, rows, updates)
    return x.index_copy(0, rows, updates[last_repeats(rows, len(x))])


@scatter.grad("Ids Updates", shape_only="Updates")
def scatter_grad(ids: Tensor, updates: Tensor, dout: Tensor) -> tuple[Tensor, Tensor]:
    rows = positions_in(len(dout), ids.reshape(-1), "Ids")
    picked = dout.index_select(0, rows)  # as in Paddle, also for an update that a later one overwrote
    if ids.dim() and len(updates) > len(rows):
        picked = torch.cat([picked, picked.new_zeros(len(updates) - len(rows), *picked.shape[1:])])
    return dout.index_fill(0, rows, 0), picked.reshape(updates.shape)


@op(
    "scatter_nd_add",
    "X Index Updates -> Out",
    no_grad="Index",
    examples=[example(floats(2, 3, 2), ints(4, 2, high=2), floats(4, 2))],
)
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    where = coordinates(x, index)
    updates = _fits("Updates", updates, [*index.shape[:-1], *x.shape[index.shape[-1] :]])
    return x[None].index_put(where, updates[None], accumulate=True)[0]


@op(
    "index_add",
    "X Index AddValue -> Out",
    no_grad="Index",
    examples=[example(floats(2, 3), [2, 0, 2], floats(2, 3), axis=-1)],
)
def index_add(x: Tensor, index: Tensor, value: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.dim())
    value = _fits("AddValue", value, [*x.shape[:axis], index.numel(), *x.shape[axis + 1 :]])
    return x.index_add(axis, positions_in(x.shape[axis], index.reshape(-1)), value)


@op(
    "index_put",
    "x indices* value -> out",
    no_grad="indices",
    examples=[
        example(floats(3, 3), ([0, 2], [1, -1]), floats(2)),
        example(floats(3, 2), ([1, 1, 0],), floats(1), accumulate=True),
    ],
)
def index_put(x: Tensor, indices: list[Tensor], value: Tensor, *, accumulate: bool = False) -> Tensor:
    where = tuple(index if index.dtype == torch.bool else index.long() for index in indices)
    return x.index_put(where, value.reshape(()) if value.numel() == 1 else value, accumulate)


_REDUCTIONS = {"add": "sum", "mul": "prod", "multiply": "prod", "mean": "mean", "amax": "amax", "amin": "amin"}


@op(
    "put_along_axis",
    "Input Index Value -> Result",
    no_grad="Index",
    examples=[
        example(floats(2, 3), [[0, 2], [1, 0]], floats(2, 2), Axis=1),
        example(floats(2, 3), [[0, 0], [1, 0]], floats(2, 2), Axis=-1, Reduce="add"),
        example(floats(2, 3), [[0, 0], [1, 0]], floats(2, 2), Axis=0, Reduce="mul", Include_self=False),
    ],
)
def put_along_axis(
    x: Tensor, index: Tensor, value: Tensor, *, Axis: int, Reduce: str = "assign", Include_self: bool = True
) -> Tensor:
    supported("Reduce", Reduce, ("assign", *_REDUCTIONS))
    same_size("The ranks of Input and Index", Input=x.dim(), Index=index.dim())
    axis = axis_of(Axis, x.dim(), "Axis")
    index = positions_in(x.shape[axis], index)
    value = value.reshape(()).expand(index.shape) if value.numel() == 1 else value
    value = value[tuple(map(slice, index.shape))].to(x.dtype)
    if Reduce != "assign":
        return x.scatter_reduce(axis, index, value, _REDUCTIONS[Reduce], include_self=Include_self)
    # Of several values for one place the last counts, and it alone gets the gradient.
    order = torch.arange(index.numel(), device=x.device).reshape(index.shape)
    last = torch.full_like(x, -1, dtype=torch.int64).scatter_reduce_(axis, index, order, "amax")
    return torch.where(last >= 0, value.reshape(-1)[last], x) if index.numel() else x

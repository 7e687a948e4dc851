"""Reading elements chosen by indices or by a mask."""

from __future__ import annotations

from collections.abc import Sequence

from framework.ir import GradState
from framework.ops.checks import axis_of, broadcastable, has_rank, positions_in, require, same_shape, same_size
from framework.ops.examples import bools, example, floats, ints
from framework.ops.kernels.elementwise import summed_to
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op


@op(
    "where",
    "Condition X Y -> Out",
    no_grad="Condition",
    rule={"X": "{dOut} × [{Condition}]", "Y": "{dOut} × (1 − [{Condition}])"},
    examples=[example(bools(2, 3), floats(2, 3), floats(2, 3)), example(bools(3), floats(2, 1), floats())],
)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    broadcastable(Condition=condition, X=x, Y=y)
    return torch.where(condition.bool(), x, y)


@where.grad("Condition X Y", shape_only="X Y")
def where_grad(
    condition: Tensor, x: Tensor, y: Tensor, dout: Tensor, *, wanted: tuple[bool, ...]
) -> tuple[Tensor | None, Tensor | None]:
    return (
        summed_to(torch.where(condition.bool(), dout, 0), x, x) if wanted[0] else None,
        summed_to(torch.where(condition.bool(), 0, dout), y, y) if wanted[1] else None,
    )


@op("masked_fill", "X Mask Value -> Out", no_grad="Mask", examples=[example(floats(2, 3), bools(3), floats(1))])
def masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    broadcastable(X=x, Mask=mask, Value=value)
    return torch.where(mask.bool(), (value.reshape(()) if value.numel() == 1 else value).to(x.dtype), x)


@op("masked_select", "X Mask -> Y", no_grad="Mask", examples=[example(floats(2, 3), [True, False, True])])
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    broadcastable(X=x, Mask=mask)
    return x.masked_select(mask.bool())


@op(
    "where_index",
    "Condition -> Out",
    gradient=GradState.NON_DIFFERENTIABLE,
    dtype="int64",
    spelled="nonzero",
    examples=[example(bools(2, 3))],
)
def nonzero(condition: Tensor) -> Tensor:
    return condition.nonzero()


@op(
    "gather",
    "X Index -> Out",
    no_grad="Index",
    from_tensor={"Axis": "axis"},
    examples=[example(floats(3, 2), ints(5, high=3)), example(floats(2, 3), ints(high=3), axis=-1)],
)
def gather(x: Tensor, index: Tensor, *, axis: int = 0, overwrite: bool = False) -> Tensor:
    """With `overwrite`, Paddle 1's default, a row that is picked twice gets only its last gradient."""
    require(
        index.dim() <= 1 or index.shape[1:] == (1,),
        f"Index must be a number, a vector or one column. But received Index of shape {list(index.shape)}.",
    )
    out = index_select(x, index.reshape(-1), dim=axis)
    return out if index.dim() else out.squeeze(axis)


@gather.grad("X Index", shape_only="X")
def gather_grad(x: Tensor, index: Tensor, dout: Tensor, *, axis: int, overwrite: bool) -> Tensor:
    shape, rows = list(x.shape), positions_in(x.shape[axis], index.reshape(-1))
    shape[axis] = len(rows)
    dx, dout = dout.new_zeros(x.shape), dout.reshape(shape)
    if overwrite:
        return dx.index_copy_(axis, rows, dout.index_select(axis, last_repeats(rows, x.shape[axis])))
    return dx.index_add_(axis, rows, dout)


def last_repeats(rows: Tensor, size: int) -> Tensor:
    """For each of `rows`, where it last occurs. Torch leaves the winner among repeated writes to chance."""
    order = torch.arange(len(rows), device=rows.device)
    return order.new_zeros(size).scatter_reduce_(0, rows, order, "amax")[rows]


@op("index_select", "X Index -> Out", no_grad="Index", examples=[example(floats(2, 3), ints(4, low=-3, high=3), dim=1)])
def index_select(x: Tensor, index: Tensor, *, dim: int = 0) -> Tensor:
    require(x.dim(), "X must have an axis to index. But received a tensor of shape [].")
    axis = axis_of(dim, x.dim())
    return x.index_select(axis, positions_in(x.shape[axis], index.reshape(-1)))


@index_select.grad("X Index", shape_only="X")
def index_select_grad(x: Tensor, index: Tensor, dout: Tensor, *, dim: int) -> Tensor:
    return gather_grad(x, index, dout, axis=dim, overwrite=False)


def coordinates(x: Tensor, index: Tensor) -> tuple[Tensor, ...]:
    """An index for `x[None]`, from one whose last axis holds coordinates. The extra axis lets it hold none."""
    require(
        index.dim() and index.shape[-1] <= x.dim(),
        f"The last size of Index must be at most {x.dim()}, the rank of X. But received shape {list(index.shape)}.",
    )
    columns = (positions_in(size, column) for size, column in zip(x.shape, index.unbind(-1), strict=False))
    return index.new_zeros((1, *index.shape[:-1]), dtype=torch.int64), *columns


@op(
    "gather_nd",
    "X Index -> Out",
    no_grad="Index",
    examples=[example(floats(3, 3, 2), ints(2, 2, 2, high=3)), example(floats(3, 3), ints(2, high=3))],
)
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    return torch.ops.aten.index(x[None], coordinates(x, index))[0]


@op("index_sample", "X Index -> Out", no_grad="Index", examples=[example(floats(2, 3), ints(2, 4, high=3))])
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    has_rank(2, X=x, Index=index)
    same_size("The rows of X and of Index", X=x.shape[0], Index=index.shape[0])
    return x.gather(1, positions_in(x.shape[1], index))


@op(
    "take_along_axis",
    "Input Index -> Result",
    no_grad="Index",
    examples=[example(floats(2, 3), ints(2, 4, high=3), Axis=-1)],
)
def take_along_axis(x: Tensor, index: Tensor, *, Axis: int) -> Tensor:
    same_size("The ranks of Input and Index", Input=x.dim(), Index=index.dim())
    axis = axis_of(Axis, x.dim(), "Axis")
    return x.gather(axis, positions_in(x.shape[axis] if x.dim() else 1, index))


@op("multiplex", "X* Ids -> Out", no_grad="Ids", examples=[example((floats(3, 2),) * 2, ints(3, 1, high=2))])
def multiplex(candidates: Sequence[Tensor], ids: Tensor) -> Tensor:
    same_shape(**{f"X[{number}]": candidate for number, candidate in enumerate(candidates)})
    chosen = positions_in(len(candidates), ids.reshape(-1), "Ids")
    return torch.stack(list(candidates))[chosen, torch.arange(len(chosen), device=ids.device)]

"""Ops of a recorded Paddle step that carry what Paddle had worked out."""

from __future__ import annotations

from framework.ir import GradState
from framework.ops.examples import example, floats, ints
from framework.ops.lazy import Tensor
from framework.ops.registry import op


@op("getitem", "X Positions -> Out", no_grad="Positions", examples=[example(floats(2, 3), ints(2, 2, high=6))])
def getitem(x: Tensor, positions: Tensor) -> Tensor:
    """`positions` count along the flattened input."""
    return x.reshape(-1)[positions]


@op(
    "setitem",
    "X Positions Value -> Out",
    no_grad="Positions",
    examples=[example(floats(2, 3), ints(1, high=6), floats(1))],
)
def setitem(x: Tensor, positions: Tensor, value: Tensor) -> Tensor:
    value = value.reshape(value.shape[max(value.dim() - positions.dim(), 0) :])
    return (
        x.reshape(-1)
        .index_put((positions.reshape(-1),), value.to(x.dtype).expand(positions.shape).reshape(-1))
        .reshape(x.shape)
    )


@op("recorded", "X* Value -> Out", gradient=GradState.NON_DIFFERENTIABLE, examples=[example((floats(2),), floats(3))])
def recorded(x: list[Tensor], value: Tensor) -> Tensor:
    """The result of something that was computed from `x`, has no gradient and cannot be run again."""
    return value

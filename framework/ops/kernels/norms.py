"""Lengths of vectors."""

from __future__ import annotations

from collections.abc import Sequence

from framework.ops.checks import axis_of, broadcastable
from framework.ops.examples import example, floats
from framework.ops.kernels.reductions import kept_shape, reduced_axes
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

_INFINITY = float("inf")


@op(
    "p_norm",
    "X -> Out",
    ignores="epsilon",
    rule={"X": "{dOut} × sign({X}) × (abs({X}) / {Out})^({porder} − 1)"},
    examples=[
        example(floats(2, 3)),
        example(floats(2, 3), porder=1.0, axis=0, keepdim=True),
        example(floats(2, 3), porder=3.0, asvector=True),
        example(floats(2, 3), porder=-_INFINITY),
    ],
)
def p_norm(x: Tensor, *, porder: float = 2.0, axis: int = -1, keepdim: bool = False, asvector: bool = False) -> Tensor:
    return torch.linalg.vector_norm(x, porder, None if asvector else axis_of(axis, x.dim()), keepdim)


@op(
    "frobenius_norm",
    "X -> Out",
    ignores="in_dtype out_dtype",
    rule={"X": "{dOut} × {X} / {Out}"},
    examples=[example(floats(2, 3)), example(floats(2, 3, 2), dim=[-2, -1], keep_dim=True)],
)
def frobenius_norm(x: Tensor, *, dim: Sequence[int] = (), keep_dim: bool = False, reduce_all: bool = False) -> Tensor:
    return torch.linalg.vector_norm(x, 2, reduced_axes(x, dim, reduce_all), keep_dim)


@op("l1_norm", "X -> Out", rule={"X": "{dOut} × sign({X})"}, examples=[example(floats(2, 3))])
def l1_norm(x: Tensor) -> Tensor:
    return x.abs().sum()


@op("dist", "X Y -> Out", examples=[example(floats(2, 3), floats(3)), example(floats(3), floats(3), p=_INFINITY)])
def dist(x: Tensor, y: Tensor, *, p: float = 2.0) -> Tensor:
    broadcastable(X=x, Y=y)
    return p_norm(x - y, porder=p, asvector=True)


@op("renorm", "X -> Out", examples=[example(floats(3, 4), p=2.0, axis=0, max_norm=1.0)])
def renorm(x: Tensor, *, p: float, axis: int, max_norm: float) -> Tensor:
    others = [other for other in range(x.dim()) if other != axis_of(axis, x.dim())]
    length = torch.linalg.vector_norm(x, p, others).reshape(kept_shape(x, others)) if others else x.abs()
    return x * (max_norm / length.clamp(min=max_norm))

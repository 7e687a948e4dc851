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
    rule={"X": "{dOut} × sign({X}) × (abs({X}) / ({Out} + {epsilon}))^({porder} − 1)"},
    examples=[
        example(floats(2, 3)),
        example(floats(2, 3), porder=1.0, axis=0, keepdim=True),
        example(floats(2, 3), porder=3.0, asvector=True),
        example(floats(2, 3), porder=-_INFINITY),
    ],
)
def p_norm(
    x: Tensor,
    *,
    porder: float = 2.0,
    axis: int = -1,
    keepdim: bool = False,
    asvector: bool = False,
    epsilon: float = 1e-12,
) -> Tensor:
    """`epsilon` enters only the gradient, where it keeps that of a zero vector finite."""
    return torch.linalg.vector_norm(x, porder, None if asvector else axis_of(axis, x.dim()), keepdim)


@p_norm.grad("X Out")
def p_norm_grad(
    x: Tensor, out: Tensor, dout: Tensor, *, porder: float, axis: int, asvector: bool, epsilon: float
) -> Tensor:
    shape = kept_shape(x, reduced_axes(x, axis, asvector))
    length, dout = out.reshape(shape), dout.reshape(shape)
    if porder == 0:
        return torch.zeros_like(x)
    if porder == 2:
        return x * (dout / (length + epsilon))
    slope = x.abs() == length if abs(porder) == _INFINITY else (x.abs() / (length + epsilon)) ** (porder - 1)
    return dout * slope * x.sign()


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
    return torch.linalg.vector_norm(x - y, p)


@op("renorm", "X -> Out", examples=[example(floats(3, 4), p=2.0, axis=0, max_norm=1.0)])
def renorm(x: Tensor, *, p: float, axis: int, max_norm: float) -> Tensor:
    others = [other for other in range(x.dim()) if other != axis_of(axis, x.dim())]
    length = torch.linalg.vector_norm(x, p, others).reshape(kept_shape(x, others)) if others else x.abs()
    return x * (max_norm / length.clamp(min=max_norm))

"""Spectral normalisation of a weight."""

from __future__ import annotations

from framework.ops.checks import axis_of, same_size
from framework.ops.examples import example, positive
from framework.ops.lazy import F, Tensor
from framework.ops.registry import op


@op(
    "spectral_norm",
    "Weight U V -> Out",
    no_grad="U V",
    examples=[example(positive(3, 4), positive(3), positive(4), power_iters=0)],
)
def spectral_norm(
    weight: Tensor,
    u: Tensor,
    v: Tensor,
    *,
    dim: int = 0,
    power_iters: int = 1,
    eps: float = 1e-12,
    exact_gradient: bool = True,
) -> Tensor:
    """Without `exact_gradient`, the gradient is Paddle's, which is not the derivative."""
    return weight / (weight * _top_direction(weight, u, v, dim, power_iters, eps)).sum()


@spectral_norm.grad("Weight U V")
def spectral_norm_grad(
    weight: Tensor, u: Tensor, v: Tensor, dout: Tensor, *, dim: int, power_iters: int, eps: float, exact_gradient: bool
) -> Tensor:
    direction = _top_direction(weight, u, v, dim, power_iters, eps)
    sigma = (weight * direction).sum()
    return (dout - direction * ((dout * weight).sum() if exact_gradient else dout * weight.sum()) / sigma) / sigma


def _top_direction(weight: Tensor, u: Tensor, v: Tensor, dim: int, power_iters: int, eps: float) -> Tensor:
    """u × vᵀ after the power iterations, in the shape of `weight`."""
    moved = weight.detach().movedim(axis_of(dim, weight.dim(), "dim"), 0)
    matrix, u, v = moved.flatten(1), u.flatten(), v.flatten()
    same_size("The rows of Weight and the length of U", rows=matrix.shape[0], U=len(u))
    same_size("The columns of Weight and the length of V", columns=matrix.shape[1], V=len(v))
    for _ in range(power_iters):
        v = F.normalize(u @ matrix, dim=0, eps=eps)
        u = F.normalize(matrix @ v, dim=0, eps=eps)
    return u.outer(v).reshape(moved.shape).movedim(0, dim)

"""Inverses, determinants, linear systems and the rarer products."""

from __future__ import annotations

from framework.ops.checks import axis_of, broadcastable, require, same_size, supported
from framework.ops.examples import example, floats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

_MATRIX = [[2.0, 0.5], [-0.3, 1.5]]
_FIRST_OF_SIZE_THREE = 9  # Paddle's value for "no axis given"


def _square(**tensors: Tensor) -> None:
    for name, x in tensors.items():
        require(
            x.dim() >= 2 and x.shape[-1] == x.shape[-2],
            f"{name} must hold square matrices. But received {name} of shape {list(x.shape)}.",
        )


@op("kron", "X Y -> Out", examples=[example(floats(2, 2), floats(3))])
def kron(x: Tensor, y: Tensor) -> Tensor:
    return torch.kron(x.contiguous(), y.contiguous())


@op("cross", "X Y -> Out", examples=[example(floats(2, 3), floats(2, 3)), example(floats(3, 3), floats(3, 3), dim=-1)])
def cross(x: Tensor, y: Tensor, *, dim: int = _FIRST_OF_SIZE_THREE) -> Tensor:
    broadcastable(X=x, Y=y)
    require(3 in x.shape, f"X must have an axis of size 3. But received X of shape {list(x.shape)}.")
    return torch.linalg.cross(
        x, y, dim=x.shape.index(3) if dim == _FIRST_OF_SIZE_THREE else axis_of(dim, x.dim(), "dim")
    )


@op("multi_dot", "X* -> Out", examples=[example((floats(2, 3), floats(3, 2), floats(2)))])
def multi_dot(matrices: list[Tensor]) -> Tensor:
    return torch.linalg.multi_dot(matrices)


@op("inverse", "Input -> Output", examples=[example(_MATRIX)])
def inverse(x: Tensor) -> Tensor:
    _square(Input=x)
    return torch.linalg.inv(x)


@op("determinant", "Input -> Out", spelled="det", examples=[example(_MATRIX)])
def determinant(x: Tensor) -> Tensor:
    _square(Input=x)
    return torch.linalg.det(x)


@op("slogdeterminant", "Input -> Out", spelled="slogdet", examples=[example(_MATRIX)])
def slogdeterminant(x: Tensor) -> Tensor:
    """The sign and the logarithm, stacked."""
    _square(Input=x)
    return torch.stack(list(torch.linalg.slogdet(x)))


@op("matrix_power", "X -> Out", examples=[example(_MATRIX, n=3), example(_MATRIX, n=-1)])
def matrix_power(x: Tensor, *, n: int) -> Tensor:
    _square(X=x)
    return torch.linalg.matrix_power(x, n)


@op("cholesky", "X -> Out", examples=[example(_MATRIX), example(_MATRIX, upper=True)])
def cholesky(x: Tensor, *, upper: bool = False) -> Tensor:
    _square(X=x)
    return torch.linalg.cholesky((x + x.mT) / 2, upper=upper)  # the gradient is symmetric, so both halves count


@op("solve", "X Y -> Out", examples=[example(_MATRIX, floats(2, 3)), example(_MATRIX, floats(2))])
def solve(x: Tensor, y: Tensor) -> Tensor:
    _square(X=x)
    return torch.linalg.solve(x, y)


@op("triangular_solve", "X Y -> Out", examples=[example(_MATRIX, floats(2, 3), upper=False, transpose=True)])
def triangular_solve(
    x: Tensor, y: Tensor, *, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    _square(X=x)
    require(y.dim() >= 2, f"Y must hold matrices. But received Y of shape {list(y.shape)}.")
    same_size("The rows of X and of Y", X=x.shape[-2], Y=y.shape[-2])
    return torch.linalg.solve_triangular(
        x.mT if transpose else x, y, upper=upper != transpose, unitriangular=unitriangular
    )


@op("svd", "X -> U S VH", examples=[example(floats(3, 2))])
def svd(x: Tensor, *, full_matrices: bool = False) -> tuple[Tensor, ...]:
    return tuple(torch.linalg.svd(x, full_matrices))


@op("qr", "X -> Q R", examples=[example(floats(3, 2))])
def qr(x: Tensor, *, mode: str = "reduced") -> tuple[Tensor, ...]:
    supported("mode", mode, ("reduced", "complete", "r"))
    return tuple(torch.linalg.qr(x, mode))

"""Matrix products and the dense layers built on them."""

from __future__ import annotations

import math
from typing import Any

from framework.ir import GradState, InvalidArgumentError
from framework.ops.checks import has_rank, require, same_shape, same_size, supported
from framework.ops.examples import example, floats
from framework.ops.lazy import F, Tensor, torch
from framework.ops.registry import op

Wanted = tuple[bool, ...]
Pair = tuple[Any, Any]

_INNER = "The columns of X and the rows of Y"


def _flipped(matrix: Tensor, flip: bool) -> Tensor:
    return matrix.mT if flip and matrix.dim() > 1 else matrix


@op(
    "matmul_v2",
    "X Y -> Out",
    examples=[
        example(floats(2, 3, 4), floats(4, 5)),
        example(floats(2, 4, 3), floats(5, 4), trans_x=True, trans_y=True),
        example(floats(2, 1, 3, 4), floats(3, 2, 4), trans_y=True),
        example(floats(4, 3), floats(2, 4, 2), trans_x=True),
        example(floats(2, 3, 4), floats(4)),
        example(floats(4), floats(2, 3, 4), trans_y=True),
        example(floats(4), floats(4)),
    ],
)
def matmul_v2(x: Tensor, y: Tensor, *, trans_x: bool = False, trans_y: bool = False) -> Tensor:
    x, y = _flipped(x, trans_x), _flipped(y, trans_y)
    try:
        return torch.matmul(x, y)
    except (RuntimeError, IndexError):
        _explain_product(x, y)
        raise


def _explain_product(x: Tensor, y: Tensor) -> None:
    require(x.dim() and y.dim(), "X and Y must have at least one dimension. But received a scalar.")
    same_size(_INNER, columns=x.shape[-1], rows=y.shape[-min(y.dim(), 2)])
    if any(a != b and 1 not in (a, b) for a, b in zip(x.shape[:-2][::-1], y.shape[:-2][::-1], strict=False)):
        batches = f"{list(x.shape[:-2])} and {list(y.shape[:-2])}"
        raise InvalidArgumentError(f"The batch dimensions of X and Y must broadcast. But received {batches}.")


@matmul_v2.grad("X Y")
def matmul_v2_grad(
    x: Tensor, y: Tensor, dout: Tensor, *, trans_x: bool = False, trans_y: bool = False, wanted: Wanted
) -> Pair:
    if y.dim() == 2 and x.dim() > 1 and not (trans_x or trans_y):  # a dense layer, with the batch as rows
        dx = F.linear(dout, y) if wanted[0] else None
        return dx, torch.mm(x.flatten(0, -2).t(), dout.flatten(0, -2)) if wanted[1] else None
    trans_x, trans_y = trans_x and x.dim() > 1, trans_y and y.dim() > 1
    left = _flipped(x, trans_x) if x.dim() > 1 else x[None]
    right = _flipped(y, trans_y) if y.dim() > 1 else y[:, None]
    if x.dim() == 1 or y.dim() == 1:
        batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        dout = dout.reshape(*batch, left.shape[-2], right.shape[-1])
    dx = dy = None
    # Each product is formed in its input's own layout, so that no transposed copy follows.
    if wanted[0]:
        dx = _summed_product(right, dout.mT, x) if trans_x else _summed_product(dout, right.mT, x)
    if wanted[1]:
        dy = _summed_product(dout.mT, left, y) if trans_y else _summed_product(left.mT, dout, y)
    return dx, dy


def _summed_product(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
    """`left @ right`, summed over the batch dimensions that `like` lacks."""
    if like.dim() > 2:
        product = torch.matmul(left, right)
        return product if product.shape == like.shape else product.sum_to_size(like.shape)
    # A weight shared by the whole batch: one large product instead of many small ones and a sum.
    product = torch.mm(left.mT.flatten(0, -2).mT, right.flatten(0, -2))
    return product if like.dim() == 2 else product.reshape(like.shape)


@op(
    "matmul",
    "X Y -> Out",
    examples=[
        example(floats(3, 4), floats(4, 2)),
        example(floats(2, 3, 4), floats(2, 5, 4), transpose_Y=True, alpha=0.5),
    ],
)
def matmul(x: Tensor, y: Tensor, *, transpose_X: bool = False, transpose_Y: bool = False, alpha: float = 1.0) -> Tensor:
    out = matmul_v2(x, y, trans_x=transpose_X, trans_y=transpose_Y)
    return out if alpha == 1 else out * alpha


@matmul.grad("X Y")
def matmul_grad(
    x: Tensor,
    y: Tensor,
    dout: Tensor,
    *,
    transpose_X: bool = False,
    transpose_Y: bool = False,
    alpha: float = 1.0,
    wanted: Wanted,
) -> Pair:
    dout = dout if alpha == 1 else dout * alpha
    return matmul_v2_grad(x, y, dout, trans_x=transpose_X, trans_y=transpose_Y, wanted=wanted)


def _as_matrix(tensor: Tensor, row_dims: int, attribute: str) -> Tensor:
    require(
        0 < row_dims < tensor.dim(),
        f"{attribute} must be in [1, {tensor.dim()}) for shape {list(tensor.shape)}. But received {row_dims}.",
    )
    return tensor.reshape(math.prod(tensor.shape[:row_dims]), math.prod(tensor.shape[row_dims:]))


@op(
    "mul",
    "X Y -> Out",
    examples=[
        example(floats(2, 3, 2), floats(6, 4)),
        example(floats(2, 3, 4), floats(2, 2, 3), x_num_col_dims=2, y_num_col_dims=2),
    ],
)
def mul(x: Tensor, y: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Tensor:
    """The product of X and Y, each flattened to a matrix."""
    out = matmul_v2(_as_matrix(x, x_num_col_dims, "x_num_col_dims"), _as_matrix(y, y_num_col_dims, "y_num_col_dims"))
    return out.reshape(*x.shape[:x_num_col_dims], *y.shape[y_num_col_dims:])


@mul.grad("X Y")
def mul_grad(
    x: Tensor, y: Tensor, dout: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1, wanted: Wanted
) -> Pair:
    left, right = _as_matrix(x, x_num_col_dims, "x_num_col_dims"), _as_matrix(y, y_num_col_dims, "y_num_col_dims")
    dx, dy = matmul_v2_grad(left, right, dout.reshape(left.shape[0], right.shape[1]), wanted=wanted)
    return dx.reshape(x.shape) if wanted[0] else None, dy.reshape(y.shape) if wanted[1] else None


@op("bmm", "X Y -> Out", examples=[example(floats(2, 3, 4), floats(2, 4, 2))])
def bmm(x: Tensor, y: Tensor) -> Tensor:
    has_rank(3, X=x, Y=y)
    same_size("The batch sizes of X and Y", X=x.shape[0], Y=y.shape[0])
    return matmul_v2(x, y)


@op("mv", "X Vec -> Out", examples=[example(floats(3, 4), floats(4))])
def mv(x: Tensor, vec: Tensor) -> Tensor:
    has_rank(2, X=x)
    has_rank(1, Vec=vec)
    return matmul_v2(x, vec)


@bmm.grad("X Y")
@mv.grad("X Vec")
def plain_product_grad(x: Tensor, y: Tensor, dout: Tensor, *, wanted: Wanted) -> Pair:
    return matmul_v2_grad(x, y, dout, wanted=wanted)


@op(
    "dot",
    "X Y -> Out",
    rule={"X": "{dOut} × {Y}", "Y": "{dOut} × {X}"},
    examples=[example(floats(4), floats(4)), example(floats(3, 4), floats(3, 4), keepdim=True)],
)
def dot(x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
    has_rank((1, 2), X=x, Y=y)
    same_shape(X=x, Y=y)
    return (x * y).sum(-1, keepdim=keepdim, dtype=x.dtype)


@op("addmm", "Input X Y -> Out", examples=[example(floats(1, 2), floats(3, 4), floats(4, 2), Alpha=0.5, Beta=2.0)])
def addmm(addend: Tensor, x: Tensor, y: Tensor, *, Alpha: float = 1.0, Beta: float = 1.0) -> Tensor:
    has_rank(2, X=x, Y=y)
    same_size(_INNER, columns=x.shape[1], rows=y.shape[0])
    return torch.addmm(addend, x, y, beta=Beta, alpha=Alpha)


@op("baddbmm", "Input X Y -> Out", examples=[example(floats(1, 2, 2), floats(2, 2, 3), floats(2, 3, 2), Beta=0.5)])
def baddbmm(
    addend: Tensor, x: Tensor, y: Tensor, *, Alpha: float = 1.0, Beta: float = 1.0, out_dtype: Any = None
) -> Tensor:
    supported("out_dtype", out_dtype, (None,))
    return Alpha * bmm(x, y) + Beta * addend


@op(
    "linear_v2",
    "Input Weight Bias? -> Out",
    spelled="linear",
    examples=[
        example(floats(2, 3, 4), floats(4, 2), floats(2)),
        example(floats(3, 4), floats(2, 4), None, transpose_weight=True),
    ],
)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None, *, transpose_weight: bool = False) -> Tensor:
    has_rank(2, Weight=weight)
    weight = _flipped(weight, transpose_weight)
    require(x.dim(), "Input must have at least one dimension. But received a scalar.")
    same_size("The columns of Input and the rows of Weight", columns=x.shape[-1], rows=weight.shape[0])
    if bias is not None and bias.numel() != 1:
        same_size("The columns of Weight and the length of Bias", columns=weight.shape[1], length=bias.numel())
    return F.linear(x, weight.mT, None if bias is None else bias.flatten())


@linear.grad("Input Weight Bias", shape_only="Bias")
def linear_grad(
    x: Tensor, weight: Tensor, bias: Any, dout: Tensor, *, transpose_weight: bool = False, wanted: Wanted
) -> tuple[Any, ...]:
    dbias = dout.sum_to_size(bias.numel()).reshape(bias.shape) if wanted[2] else None
    return *matmul_v2_grad(x, weight, dout, trans_y=transpose_weight, wanted=wanted), dbias


@op(
    "fc",
    "Input W Bias? -> Out",
    gradient=GradState.MISSING,
    examples=[example(floats(2, 3, 2), floats(6, 4), floats(4), activation_type="relu")],
)
def fc(x: Tensor, w: Tensor, bias: Tensor | None, *, in_num_col_dims: int = 1, activation_type: str = "") -> Tensor:
    """Paddle's fused dense layer, which is for inference only."""
    supported("activation_type", activation_type, ("", "relu"))
    out = linear(_as_matrix(x, in_num_col_dims, "in_num_col_dims"), w, bias).reshape(*x.shape[:in_num_col_dims], -1)
    return out.relu() if activation_type else out


@op(
    "bilinear_tensor_product",
    "X Y Weight Bias? -> Out",
    examples=[example(floats(2, 3), floats(2, 4), floats(2, 3, 4), floats(1, 2))],
)
def bilinear_tensor_product(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    has_rank(2, X=x, Y=y)
    has_rank(3, Weight=weight)
    return F.bilinear(x, y, weight, None if bias is None else bias.flatten())

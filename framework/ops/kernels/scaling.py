"""Arithmetic between a tensor and numbers, and changes of dtype."""

from __future__ import annotations

import math
from typing import Any

from framework.ir import GradState
from framework.ops.checks import require, torch_dtype
from framework.ops.examples import example, floats, ints, positive
from framework.ops.kernels.basic import representable
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op


@op(
    "scale",
    "X -> Out",
    from_tensor={"ScaleTensor": "scale"},
    rule={"X": "{dOut} × {scale}"},
    examples=[
        example(floats(2, 3), scale=2.5, bias=0.5),
        example(floats(2, 3), scale=-2.0, bias=0.5, bias_after_scale=False),
        example(floats(), bias=1.0),
        example(ints(3, high=5), scale=2.0, bias=1.0),
    ],
)
def scale(x: Tensor, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True) -> Tensor:
    if not (x.is_floating_point() or x.is_complex()):
        scale, bias = int(scale), int(bias)  # Paddle computes in the tensor's own type
    if bias == 0:
        return x if scale == 1 else x * scale
    if scale == 1:
        return x + bias
    if bias_after_scale:
        return torch.add(x.new_full((), bias), x, alpha=scale)  # one pass
    return (x + bias).mul_(scale)


@scale.grad()
def scale_grad(dout: Tensor, *, scale: float) -> Tensor:
    return dout if scale == 1 else dout * scale


@op("negative", "X -> Out", rule={"X": "{dOut} × (−1)"}, examples=[example(floats(2, 3))])
def negative(x: Tensor) -> Tensor:
    return -x


@negative.grad()
def negative_grad(dout: Tensor) -> Tensor:
    return -dout


@op(
    "cast",
    "X -> Out",
    ignores="in_dtype",
    rule={"X": "{dOut} × 1"},
    examples=[example(floats(2, 3), dtype="float64"), example(floats(2, 3), dtype="int32")],
)
def cast(x: Tensor, *, dtype: Any) -> Tensor:
    return x.to(torch_dtype(dtype))


@cast.grad("X", shape_only="X")
def cast_grad(x: Tensor, dout: Tensor) -> Tensor:
    return dout.to(x.dtype)


@op(
    "clip",
    "X -> Out",
    from_tensor={"Min": "min", "Max": "max"},
    spelled="clamp",
    rule={"X": "{dOut} × [{min} < {X} < {max}]"},
    examples=[example(floats(3, 4), min=-0.5, max=0.4), example(floats(3, 4), min=0.0, closed=True)],
)
def clip(x: Tensor, *, min: float = -math.inf, max: float = math.inf, closed: bool = False) -> Tensor:
    """With `closed`, a value on a bound still passes its gradient."""
    require(not min > max, f"min must not be greater than max. But received min = {min} and max = {max}.")
    return x.clamp(representable(min, x.dtype), representable(max, x.dtype))


@clip.grad("X")
def clip_grad(x: Tensor, dout: Tensor, *, min: float, max: float, closed: bool) -> Tensor:
    if closed:
        return torch.where((x >= min) & (x <= max), dout, 0)
    return torch.ops.aten.hardtanh_backward(dout, x, representable(min, x.dtype), representable(max, x.dtype))


@op("clip_by_norm", "X -> Out", gradient=GradState.NON_DIFFERENTIABLE, examples=[example(floats(2, 3), max_norm=0.5)])
def clip_by_norm(x: Tensor, *, max_norm: float) -> Tensor:
    require(max_norm > 0, f"max_norm must be positive. But received {max_norm}.")
    return x * (max_norm / torch.linalg.vector_norm(x).clamp(min=max_norm))


@op(
    "pow",
    "X -> Out",
    from_tensor={"FactorTensor": "factor"},
    rule={"X": "{dOut} × {factor} × {X}^({factor} − 1)"},
    examples=[example(floats(2, 3), factor=3.0), example(positive(2, 3), factor=-0.5)],
)
def pow(x: Tensor, *, factor: float = 1.0) -> Tensor:
    return x ** (factor if x.is_floating_point() or x.is_complex() else int(factor))


@op("increment", "X -> Out", rule={"X": "{dOut} × 1"}, examples=[example(floats(1), step=2.0), example([3])])
def increment(x: Tensor, *, step: float = 1.0) -> Tensor:
    require(x.numel() == 1, f"X must hold one element. But received X of shape {list(x.shape)}.")
    return scale(x, bias=step)


@increment.grad()
def increment_grad(dout: Tensor) -> Tensor:
    return dout

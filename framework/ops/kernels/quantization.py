"""Conversions to and from 8-bit integers. Paddle registers no grad maker for them."""

from __future__ import annotations

from framework.ir import GradState
from framework.ops.checks import require, supported
from framework.ops.examples import example, floats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op


@op(
    "quantize",
    "Input -> Output",
    gradient=GradState.MISSING,
    ignores="output_format",
    dtype="uint8",
    examples=[example(floats(2, 3), Scale=100.0, is_negative_input=True)],
)
def quantize(
    x: Tensor, *, Scale: float = 1.0, Shift: float = 0.0, is_negative_input: bool = False, bfloat16: bool = False
) -> Tensor:
    supported("bfloat16", bfloat16, (False,))
    dtype = torch.int8 if is_negative_input and not Shift else torch.uint8
    limits = torch.iinfo(dtype)
    return (x * Scale + Shift).round().clamp(limits.min, limits.max).to(dtype)


@op(
    "dequantize",
    "Input -> Output",
    gradient=GradState.MISSING,
    dtype="float32",
    examples=[example(floats(2, 3), Scale=2.0, Shift=1.0)],
)
def dequantize(x: Tensor, *, Scale: float = 1.0, Shift: float = 0.0) -> Tensor:
    require(Scale != 0, "Scale must not be 0.")
    return (x.float() - Shift) / Scale

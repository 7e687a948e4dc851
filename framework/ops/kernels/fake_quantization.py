"""Quantisation. An op that quantises and dequantises passes the gradient straight through; either half passes none."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from framework.ir import GradState
from framework.ops.checks import axis_of, require, same_size, supported
from framework.ops.examples import example, floats, positive
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

Tensors = tuple[Any, ...]

_STRAIGHT_THROUGH = {"X": "{dOut} × 1"}
_FINE = 50  # with this many bits, the straight-through gradient is also the numerical one


def _top_level(bit_length: int) -> int:
    require(2 <= bit_length <= 53, f"bit_length must be in [2, 53]. But received {bit_length}.")
    return 2 ** (bit_length - 1) - 1


def _levels(x: Tensor, scale: Tensor, bit_length: int, round_type: int) -> Tensor:
    """`round_type` 0 rounds ties to even and may use one more negative level; 1 rounds them away from zero."""
    supported("round_type", round_type, (0, 1))
    top = _top_level(bit_length)
    levels = x * (top / torch.where(scale <= 1e-30, scale + 1e-6, scale))
    if round_type == 0:
        return levels.round().clamp(-top - 1, top)
    return (levels.clamp(-top, top) + 0.5 * levels.sign()).trunc()


def _rounded(x: Tensor, scale: Tensor, bit_length: int, round_type: int) -> Tensor:
    return _levels(x, scale, bit_length, round_type) * (scale / _top_level(bit_length))


def _along(x: Tensor, scale: Tensor, quant_axis: int) -> Tensor:
    if scale.numel() == 1:
        return scale.reshape(())
    axis = axis_of(quant_axis, x.dim(), "quant_axis")
    same_size("The size of Scale and the channels of X", Scale=scale.numel(), channels=x.shape[axis])
    return scale.reshape(-1, *[1] * (x.dim() - axis - 1))


def _channel_scales(x: Tensor, quant_axis: int) -> Tensor:
    return x.abs().movedim(axis_of(quant_axis, x.dim(), "quant_axis"), 0)[..., None].flatten(1).amax(1)


def _moving_scale(x: Tensor, accum: Any, state: Any, moving_rate: float) -> Tensors:
    require(accum is not None and state is not None, "Unless is_test is set, the op needs InAccum and InState.")
    state, accum = moving_rate * state + 1, moving_rate * accum + x.abs().max()
    return accum / state, state, accum


@op(
    "fake_quantize_dequantize_abs_max",
    "X -> Out OutScale?",
    no_grad="OutScale",
    spelled="fake_quantize",
    rule=_STRAIGHT_THROUGH,
    examples=[example(floats(2, 3), bit_length=_FINE)],
)
def fake_abs_max(x: Tensor, *, bit_length: int = 8, round_type: int = 1) -> Tensors:
    scale = x.abs().max()
    return _rounded(x, scale, bit_length, round_type), scale.reshape(1)


@op(
    "fake_channel_wise_quantize_dequantize_abs_max",
    "X -> Out OutScale?",
    no_grad="OutScale",
    rule=_STRAIGHT_THROUGH,
    examples=[example(floats(2, 3), bit_length=_FINE, quant_axis=1)],
)
def fake_channel_wise(x: Tensor, *, bit_length: int = 8, round_type: int = 1, quant_axis: int = 0) -> Tensors:
    scale = _channel_scales(x, quant_axis)
    return _rounded(x, _along(x, scale, quant_axis), bit_length, round_type), scale


@op(
    "fake_quantize_dequantize_moving_average_abs_max",
    "X InScale InAccum? InState? -> Out OutScale? OutState? OutAccum?",
    no_grad="InScale InAccum InState OutScale OutState OutAccum",
    rule=_STRAIGHT_THROUGH,
    examples=[example(floats(2, 3), [1.0], [4.0], [1.0], bit_length=_FINE)],
)
def fake_moving_average(
    x: Tensor,
    scale: Tensor,
    accum: Tensor | None,
    state: Tensor | None,
    *,
    moving_rate: float = 0.9,
    bit_length: int = 8,
    round_type: int = 1,
    is_test: bool = False,
) -> Tensors:
    if not is_test:
        scale, state, accum = _moving_scale(x, accum, state, moving_rate)
    return _rounded(x, scale.reshape(()), bit_length, round_type), scale, state, accum


@op(
    "moving_average_abs_max_scale",
    "X InAccum? InState? -> Out OutScale? OutState? OutAccum?",
    no_grad="InAccum InState OutScale OutState OutAccum",
    examples=[example(floats(2, 3), [4.0], [1.0])],
)
def observe_scale(
    x: Tensor, accum: Tensor | None, state: Tensor | None, *, moving_rate: float = 0.9, is_test: bool = False
) -> Tensors:
    return (x, x.abs().max().reshape(1), state, accum) if is_test else (x, *_moving_scale(x, accum, state, moving_rate))


@fake_abs_max.grad()
@fake_channel_wise.grad()
@fake_moving_average.grad()
@observe_scale.grad()
def straight_through(dout: Tensor) -> Tensor:
    return dout


_NO_GRADIENT = GradState.NON_DIFFERENTIABLE


@op("fake_quantize_abs_max", "X -> Out OutScale?", gradient=_NO_GRADIENT, examples=[example(floats(2, 3))])
def quantize_abs_max(x: Tensor, *, bit_length: int = 8, round_type: int = 1) -> Tensors:
    scale = x.abs().max()
    return _levels(x, scale, bit_length, round_type), scale.reshape(1)


@op("fake_channel_wise_quantize_abs_max", "X -> Out OutScale?", gradient=_NO_GRADIENT, examples=[example(floats(2, 3))])
def quantize_channel_wise(x: Tensor, *, bit_length: int = 8, round_type: int = 1, quant_axis: int = 0) -> Tensors:
    scale = _channel_scales(x, quant_axis)
    return _levels(x, _along(x, scale, quant_axis), bit_length, round_type), scale


@op(
    "fake_quantize_moving_average_abs_max",
    "X InScale InAccum? InState? -> Out OutScale? OutState? OutAccum?",
    gradient=_NO_GRADIENT,
    examples=[example(floats(2, 3), [1.0], [4.0], [1.0])],
)
def quantize_moving_average(
    x: Tensor,
    scale: Tensor,
    accum: Tensor | None,
    state: Tensor | None,
    *,
    moving_rate: float = 0.9,
    bit_length: int = 8,
    round_type: int = 1,
    is_test: bool = False,
) -> Tensors:
    if not is_test:
        scale, state, accum = _moving_scale(x, accum, state, moving_rate)
    return _levels(x, scale.reshape(()), bit_length, round_type), scale, state, accum


@op(
    "fake_quantize_range_abs_max",
    "X InScale Iter? -> Out OutScale?",
    gradient=_NO_GRADIENT,
    ignores="window_size",
    examples=[example(floats(2, 3), [1.0], None, is_test=True)],
)
def quantize_range(
    x: Tensor, scale: Tensor, step: Any, *, bit_length: int = 8, round_type: int = 1, is_test: bool = False
) -> Tensors:
    """In training the scale is the largest so far. Paddle forgets one after `window_size` steps, and this does not."""
    scale = scale if is_test else scale.maximum(x.abs().max())
    return _levels(x, scale.reshape(()), bit_length, round_type), scale


@op(
    "fake_dequantize_max_abs",
    "X Scale -> Out",
    gradient=_NO_GRADIENT,
    examples=[example(floats(2, 3), [2.0], max_range=127.0)],
)
def dequantize_max_abs(x: Tensor, scale: Tensor, *, max_range: float) -> Tensor:
    require(max_range > 0, f"max_range must be above 0. But received {max_range}.")
    return x * scale.reshape(()) / max_range


@op(
    "fake_channel_wise_dequantize_max_abs",
    "X Scales* -> Out",
    gradient=_NO_GRADIENT,
    examples=[
        example(floats(2, 3), (positive(2),)),
        example(floats(2, 3), (positive(3), positive(1)), quant_bits=[8, 8]),
    ],
)
def dequantize_channel_wise(
    x: Tensor, scales: list[Tensor], *, quant_bits: Sequence[int] = (8,), quant_axis: int = 0, x_num_col_dims: int = 1
) -> Tensor:
    """One scale restores a weight. Two, the weight's and the input's, restore the output of the layer."""
    supported("The number of Scales", len(scales), (1, 2))
    require(len(quant_bits) >= len(scales), f"Each of Scales needs its quant_bits. But received {list(quant_bits)}.")
    scale = (
        _along(x, scales[0], x_num_col_dims) * scales[1].reshape(()) if scales[1:] else _along(x, scales[0], quant_axis)
    )
    return x * scale / math.prod(map(_top_level, quant_bits[: len(scales)]))


_LINEAR: dict[str, Any] = {
    "proto": "X Scale ZeroPoint? InAccum? InState? -> Y OutScale? OutState? OutAccum?",
    "gradient": _NO_GRADIENT,
    "examples": [example(floats(2, 3), positive(2), None, None, None)],
}


@op("quantize_linear", ignores="qmin qmax", **_LINEAR)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Any,
    accum: Any,
    state: Any,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    round_type: int = 0,
    only_observer: bool = False,
    is_test: bool = True,
    moving_rate: float = 0.9,
) -> Tensors:
    """Paddle's quantisation is symmetric: it never reads ZeroPoint."""
    if not is_test and quant_axis < 0:
        scale, state, accum = _moving_scale(x, accum, state, moving_rate)
    elif not is_test:
        scale = _channel_scales(x, quant_axis)
    return x if only_observer else _levels(x, _along(x, scale, quant_axis), bit_length, round_type), scale, state, accum


@op("dequantize_linear", ignores="round_type qmin qmax moving_rate", dtype="float32", **_LINEAR)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Any,
    accum: Any,
    state: Any,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    only_observer: bool = False,
) -> Tensors:
    return x if only_observer else x * (_along(x, scale, quant_axis) / _top_level(bit_length)), scale, state, accum

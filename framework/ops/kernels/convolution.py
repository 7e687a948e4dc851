"""Convolutions, plain and transposed, in two and three dimensions. A depthwise one is a grouped one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from framework.ops.checks import divides, has_rank, require, same_size
from framework.ops.examples import Example, example, floats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op
from framework.ops.windows import (
    Margins,
    channels_first,
    in_layout,
    margins_of,
    padded,
    per_axis,
    reach_of,
    unpadded,
    with_overhang,
)

Sizes = Sequence[int] | int


class _Plan(NamedTuple):
    """Torch pads both ends alike, so what is left over is added to the input or cut from the output."""

    arguments: tuple[Any, ...]  # torch's stride, padding, dilation, transposed, output_padding and groups
    around_input: Margins
    around_output: Margins


def _plan(x: Tensor, w: Tensor, transposed: bool, *attrs: Any) -> _Plan:
    has_rank((4, 5), Input=x)
    has_rank(x.dim(), Filter=w)
    return _plan_for(x.shape[1:], w.shape, transposed, *(tuple(a) if isinstance(a, list) else a for a in attrs))


@lru_cache(maxsize=1024)
def _plan_for(
    image: Sequence[int],
    filters: Sequence[int],
    transposed: bool,
    strides: Sizes,
    paddings: Sizes,
    algorithm: str,
    dilations: Sizes,
    groups: int,
    output_padding: Sizes = (),
    output_size: Sizes = (),
) -> _Plan:
    (channels, *sizes), axes = image, len(image) - 1
    divides("groups", groups, "the first dimension of Filter", filters[0])
    expected = filters[0] if transposed else filters[1] * groups
    same_size("The channels of Input and those that Filter takes", Input=channels, Filter=expected)
    steps = per_axis("strides", strides, axes)
    gaps = per_axis("dilations", 1 if algorithm == "SAME" else dilations, axes)  # Paddle's SAME drops dilation
    reach = reach_of(filters[2:], gaps)
    margins = margins_of(paddings, algorithm, sizes, reach, steps)
    margins = margins if transposed else with_overhang(sizes, margins, reach, steps)
    shared = [min(pair) for pair in margins]
    rest = [(before - both, after - both) for (before, after), both in zip(margins, shared, strict=True)]
    if not transposed:
        return _Plan((steps, shared, gaps, False, [0] * axes, groups), rest, [])
    natural = [(n - 1) * s + k - pad for n, k, s, pad in zip(sizes, reach, steps, map(sum, margins), strict=True)]
    extra = per_axis("output_padding", output_padding or 0, axes, least=0)
    if output_size:
        extra = [size - n for size, n in zip(per_axis("output_size", output_size, axes), natural, strict=True)]
    require(
        all(
            0 <= more < max(s, gap) and n + more > 0
            for more, s, gap, n in zip(extra, steps, gaps, natural, strict=True)
        ),
        f"The output may exceed {natural} by less than the strides, {steps}. But received an excess of {extra}.",
    )
    return _Plan((steps, shared, gaps, True, extra, groups), [], [(-before, -after) for before, after in rest])


def _forward(x: Tensor, w: Tensor, bias: Tensor | None, plan: _Plan) -> Tensor:
    return padded(torch.convolution(padded(x, plan.around_input), w, bias, *plan.arguments), plan.around_output)


def _backward(
    x: Tensor, w: Tensor, dout: Tensor, plan: _Plan, layout: str, wanted: tuple[bool, ...]
) -> tuple[Any, ...]:
    dout = unpadded(channels_first(dout, layout), plan.around_output)
    dx, dw, dbias = torch.ops.aten.convolution_backward(
        dout, padded(x, plan.around_input), w, [dout.shape[1]], *plan.arguments, wanted
    )
    return in_layout(unpadded(dx, plan.around_input), layout) if wanted[0] else None, dw, dbias


def convolve(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    strides: Sequence[int] | int = 1,
    paddings: Sequence[int] | int = 0,
    padding_algorithm: str = "EXPLICIT",
    dilations: Sequence[int] | int = 1,
    groups: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    x = channels_first(x, data_format)
    plan = _plan(x, w, False, strides, paddings, padding_algorithm, dilations, groups)
    return in_layout(_forward(x, w, bias, plan), data_format)


def convolve_grad(
    x: Tensor,
    w: Tensor,
    dout: Tensor,
    *,
    strides: Sizes,
    paddings: Sizes,
    padding_algorithm: str,
    dilations: Sizes,
    groups: int,
    data_format: str,
    wanted: tuple[bool, ...],
) -> tuple[Any, ...]:
    x = channels_first(x, data_format)
    plan = _plan(x, w, False, strides, paddings, padding_algorithm, dilations, groups)
    return _backward(x, w, dout, plan, data_format, wanted)


def spread(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    strides: Sequence[int] | int = 1,
    paddings: Sequence[int] | int = 0,
    padding_algorithm: str = "EXPLICIT",
    dilations: Sequence[int] | int = 1,
    groups: int = 1,
    output_padding: Sequence[int] | int = (),
    output_size: Sequence[int] = (),
    data_format: str = "NCHW",
) -> Tensor:
    x = channels_first(x, data_format)
    plan = _plan(x, w, True, strides, paddings, padding_algorithm, dilations, groups, output_padding, output_size)
    return in_layout(_forward(x, w, bias, plan), data_format)


def spread_grad(
    x: Tensor,
    w: Tensor,
    dout: Tensor,
    *,
    strides: Sizes,
    paddings: Sizes,
    padding_algorithm: str,
    dilations: Sizes,
    groups: int,
    output_padding: Sizes,
    output_size: Sizes,
    data_format: str,
    wanted: tuple[bool, ...],
) -> tuple[Any, ...]:
    x = channels_first(x, data_format)
    plan = _plan(x, w, True, strides, paddings, padding_algorithm, dilations, groups, output_padding, output_size)
    return _backward(x, w, dout, plan, data_format, wanted)


def _declare(type: str, *examples: Example) -> None:
    kernel, grad = (spread, spread_grad) if type.endswith("transpose") else (convolve, convolve_grad)
    op(type, "Input Filter Bias? -> Output", examples=examples)(kernel).grad("Input Filter")(grad)


_declare(
    "conv2d",
    example(floats(1, 4, 4, 4), floats(2, 2, 3, 3), floats(2), strides=[2, 1], paddings=[1, 1], groups=2),
    example(floats(1, 4, 4, 2), floats(2, 2, 3, 3), None, strides=[2, 2], padding_algorithm="SAME", data_format="NHWC"),
    example(floats(1, 1, 4, 4), floats(2, 1, 2, 2), None, paddings=[0, 1, 2, 0], dilations=[2, 1]),
)
_declare("conv3d", example(floats(1, 2, 3, 3, 3), floats(2, 2, 2, 2, 2), None, paddings=[1, 0, 0]))
_declare(
    "conv2d_transpose",
    example(floats(1, 2, 3, 3), floats(2, 2, 3, 3), floats(2), strides=[2, 2], paddings=[1, 1], output_padding=[1, 0]),
    example(floats(1, 2, 3, 3), floats(2, 1, 3, 3), None, strides=[2, 2], paddings=[0, 1, 2, 0], groups=2),
)
_declare("conv3d_transpose", example(floats(1, 2, 2, 2, 2), floats(2, 1, 2, 2, 2), None, strides=[2, 1, 1]))

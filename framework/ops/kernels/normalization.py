"""Batch, layer and the other normalisations.

Torch's fused backward kernels treat saved statistics as functions of X, so the grad kernels detach them.
"""

from __future__ import annotations

import math
from typing import Any

from framework.ops.checks import axis_of, divides, has_rank, require, same_size
from framework.ops.examples import example, floats, positive
from framework.ops.lazy import F, Tensor, torch
from framework.ops.registry import op
from framework.ops.windows import channels_first, in_layout

Tensors = tuple[Any, ...]


def _one_each(what: str, count: int, **vectors: Tensor | None) -> None:
    for name, vector in vectors.items():
        if vector is not None and vector.numel() != count:
            same_size(f"The length of {name} and the number of {what} of X", **{name: vector.numel(), what: count})


def _scale_and_shift(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    _one_each("channels", x.shape[1], Scale=scale, Bias=bias)
    shape = (-1, *[1] * (x.dim() - 2))
    x = x if scale is None else x * scale.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _is_frozen(is_test: bool, use_global_stats: bool, trainable_statistics: bool) -> bool:
    return use_global_stats or (is_test and not trainable_statistics)


_CHANNELS = floats(3), floats(3), floats(3), positive(3)


@op(
    "batch_norm",
    "X Scale? Bias? Mean Variance -> Y MeanOut? VarianceOut? SavedMean? SavedVariance? ReserveSpace?",
    no_grad="Mean Variance MeanOut VarianceOut SavedMean SavedVariance ReserveSpace",
    from_tensor={"MomentumTensor": "momentum"},
    examples=[
        example(floats(2, 3, 2, 2), *_CHANNELS),
        example(floats(4, 3), None, None, *_CHANNELS[2:]),
        example(floats(2, 2, 2, 3), *_CHANNELS, data_layout="NHWC", use_global_stats=True),
    ],
)
def batch_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    *,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Tensors:
    """SavedMean and SavedVariance are the mean and 1 / std that were used, so the grad op needs no running ones."""
    has_rank((2, 3, 4, 5), X=x)
    x = channels_first(x, data_layout)
    _one_each("channels", x.shape[1], Scale=scale, Bias=bias, Mean=mean, Variance=variance)
    if _is_frozen(is_test, use_global_stats, trainable_statistics):
        y = torch.native_batch_norm(x, scale, bias, mean, variance, False, 0.0, epsilon)[0]
        used_mean, inverse_std = mean, (variance + epsilon).rsqrt()
    else:
        y, used_mean, inverse_std = torch.native_batch_norm(x, scale, bias, None, None, True, 0.0, epsilon)
        # Paddle tracks the biased variance, and its momentum is the weight of the old value.
        mean = mean.lerp(used_mean.to(mean.dtype), 1 - momentum)
        variance = variance.lerp(_variance(inverse_std, epsilon).to(variance.dtype), 1 - momentum)
    return in_layout(y, data_layout), mean, variance, used_mean, inverse_std, x.new_empty(0)


def _variance(inverse_std: Tensor, epsilon: float) -> Tensor:
    return inverse_std.detach().pow(-2).sub_(epsilon).clamp_(min=0)


@batch_norm.grad("X Scale SavedMean SavedVariance")
def batch_norm_grad(
    x: Tensor,
    scale: Tensor | None,
    mean: Any,
    inverse_std: Any,
    dy: Tensor,
    *,
    epsilon: float,
    data_layout: str,
    is_test: bool,
    use_global_stats: bool,
    trainable_statistics: bool,
    wanted: tuple[bool, ...],
) -> Tensors:
    x, dy = channels_first(x, data_layout), channels_first(dy, data_layout)
    frozen = _is_frozen(is_test, use_global_stats, trainable_statistics)
    if mean is None or inverse_std is None:
        require(not frozen, "With fixed statistics, the gradient needs the outputs SavedMean and SavedVariance.")
        _, mean, inverse_std = torch.native_batch_norm(x, None, None, None, None, True, 0.0, epsilon)
    mean, inverse_std = mean.detach(), inverse_std.detach()
    running = (mean, inverse_std.pow(-2) - epsilon) if frozen else (None, None)
    scale = torch.ones_like(mean) if scale is None else scale
    dx, dscale, dbias = torch.ops.aten.native_batch_norm_backward(
        dy, x, scale, *running, mean, inverse_std, not frozen, epsilon, wanted
    )
    return in_layout(dx, data_layout) if wanted[0] else None, dscale, dbias


def _layer(x: Tensor, begin_norm_axis: int, scale: Tensor | None, bias: Tensor | None) -> Tensors:
    shape = x.shape[axis_of(begin_norm_axis, x.dim(), "begin_norm_axis") :]
    _one_each("features", math.prod(shape), Scale=scale, Bias=bias)
    return shape, *(v if v is None or v.shape == shape else v.reshape(shape) for v in (scale, bias))


@op(
    "layer_norm",
    "X Scale? Bias? -> Y Mean? Variance?",
    no_grad="Mean Variance",
    examples=[example(floats(2, 3, 2), floats(6), floats(6)), example(floats(2, 3, 4), None, None, begin_norm_axis=2)],
)
def layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float = 1e-5, begin_norm_axis: int = 1
) -> Tensors:
    shape, scale, bias = _layer(x, begin_norm_axis, scale, bias)
    y, mean, inverse_std = torch.native_layer_norm(x, shape, scale, bias, epsilon)
    rows = x.shape[: x.dim() - len(shape)]
    return y, mean.reshape(rows), _variance(inverse_std, epsilon).reshape(rows)


@layer_norm.grad("X Scale Bias Mean Variance")
def layer_norm_grad(
    x: Tensor,
    scale: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    dy: Tensor,
    *,
    epsilon: float,
    begin_norm_axis: int,
    wanted: tuple[bool, ...],
) -> Tensors:
    if mean is None or variance is None:
        _, mean, variance = layer_norm(x, None, None, epsilon=epsilon, begin_norm_axis=begin_norm_axis)
    shape, *affine = _layer(x, begin_norm_axis, scale, bias)
    rows = (*x.shape[: x.dim() - len(shape)], *[1] * len(shape))
    statistics = mean.detach().reshape(rows), (variance.detach() + epsilon).rsqrt_().reshape(rows)
    dx, dscale, dbias = torch.ops.aten.native_layer_norm_backward.default(dy, x, shape, *statistics, *affine, wanted)
    return dx, dscale.reshape(scale.shape) if wanted[1] else None, dbias.reshape(bias.shape) if wanted[2] else None


def _grouped(x: Tensor, scale: Tensor | None, bias: Tensor | None, groups: int, epsilon: float) -> Tensors:
    divides("groups", groups, "the channels of X", x.shape[1])
    _one_each("channels", x.shape[1], Scale=scale, Bias=bias)
    scale = x.new_ones(x.shape[1]) if scale is None else scale
    return torch.native_group_norm(
        x.contiguous(), scale, bias, len(x), x.shape[1], math.prod(x.shape[2:]), groups, epsilon
    )


def _grouped_grad(
    x: Tensor,
    scale: Any,
    mean: Any,
    inverse_std: Any,
    dy: Tensor,
    groups: int,
    epsilon: float,
    wanted: tuple[bool, ...],
) -> Tensors:
    scale = x.new_ones(x.shape[1]) if scale is None else scale
    if torch.is_grad_enabled():  # torch's fused kernel for this one has no derivative
        variance, mean = torch.var_mean(x.reshape(len(x), groups, -1), 2, correction=0, keepdim=True)
        inverse_std = (variance + epsilon).rsqrt()
        unit = (x.reshape(len(x), groups, -1) - mean) * inverse_std
        dunit = _scale_and_shift(dy, scale, None).reshape(unit.shape)
        dx = inverse_std * (dunit - dunit.mean(2, True) - unit * (dunit * unit).mean(2, True))
        others = [0, *range(2, x.dim())]
        return dx.reshape(x.shape), (dy * unit.reshape(x.shape)).sum(others), dy.sum(others)
    if mean is None or inverse_std is None:
        _, mean, inverse_std = _grouped(x, None, None, groups, epsilon)
    sizes = *x.shape[:2], math.prod(x.shape[2:]), groups
    statistics = mean.reshape(-1, groups), inverse_std.reshape(-1, groups)
    return torch.ops.aten.native_group_norm_backward(
        dy.contiguous(), x.contiguous(), *statistics, scale, *sizes, wanted
    )


@op(
    "group_norm",
    "X Scale? Bias? -> Y Mean? Variance?",
    no_grad="Mean Variance",
    examples=[
        example(floats(2, 4, 2, 2), floats(4), floats(4), groups=2),
        example(floats(2, 2, 2, 4), None, floats(4), groups=2, data_layout="NHWC"),
    ],
)
def group_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
) -> Tensors:
    has_rank((2, 3, 4, 5), X=x)
    y, mean, inverse_std = _grouped(channels_first(x, data_layout), scale, bias, groups, epsilon)
    return in_layout(y, data_layout), mean, _variance(inverse_std, epsilon)


@group_norm.grad("X Scale Mean Variance")
def group_norm_grad(
    x: Tensor,
    scale: Any,
    mean: Any,
    variance: Any,
    dy: Tensor,
    *,
    groups: int,
    epsilon: float,
    data_layout: str,
    wanted: tuple[bool, ...],
) -> Tensors:
    x, dy = channels_first(x, data_layout), channels_first(dy, data_layout)
    inverse_std = None if variance is None else (variance + epsilon).rsqrt()
    dx, dscale, dbias = _grouped_grad(x, scale, mean, inverse_std, dy, groups, epsilon, wanted)
    return in_layout(dx, data_layout) if wanted[0] else None, dscale, dbias


@op(
    "instance_norm",
    "X Scale? Bias? -> Y SavedMean? SavedVariance?",
    no_grad="SavedMean SavedVariance",
    ignores="momentum data_format",
    examples=[example(floats(2, 2, 2, 3), floats(2), floats(2))],
)
def instance_norm(x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float = 1e-5) -> Tensors:
    has_rank((2, 3, 4, 5), X=x)
    y, mean, inverse_std = _grouped(x, scale, bias, x.shape[1], epsilon)
    return y, mean.flatten(), inverse_std.flatten()


@instance_norm.grad("X Scale SavedMean SavedVariance")
def instance_norm_grad(
    x: Tensor, scale: Any, mean: Any, inverse_std: Any, dy: Tensor, *, epsilon: float, wanted: tuple[bool, ...]
) -> Tensors:
    return _grouped_grad(x, scale, mean, inverse_std, dy, x.shape[1], epsilon, wanted)


@op("rms_norm", "X Scale? -> Y InvVar?", no_grad="InvVar", examples=[example(floats(2, 3, 4), floats(4))])
def rms_norm(x: Tensor, scale: Tensor | None, *, epsilon: float = 1e-5, normalized_shape: Any = ()) -> Tensors:
    shape = x.shape[-max(len(normalized_shape), 1) :]
    _one_each("features", math.prod(shape), Scale=scale)
    inverse = (x.square().mean(list(range(-len(shape), 0)), keepdim=True) + epsilon).rsqrt()
    y = x * inverse
    return y if scale is None else y * scale.reshape(shape), inverse.reshape(x.shape[: -len(shape)])


@op("norm", "X -> Out Norm?", no_grad="Norm", spelled="l2_normalize", examples=[example(floats(3, 4), axis=1)])
def norm(x: Tensor, *, axis: int = -1, epsilon: float = 1e-10) -> Tensors:
    length = (x.square().sum(axis_of(axis, x.dim()), keepdim=True) + epsilon).sqrt()
    return x / length, length


@op("lrn", "X -> Out MidOut?", no_grad="MidOut", examples=[example(floats(1, 4, 2, 2), n=3, alpha=0.5)])
def lrn(
    x: Tensor, *, n: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75, data_format: str = "NCHW"
) -> Tensors:
    """Local response normalisation, across `n` neighbouring channels."""
    has_rank(4, X=x)
    require(n > 0 and n % 2, f"n must be positive and odd. But received n = {n}.")
    x = channels_first(x, data_format)
    energy = k + alpha * F.pad(x.square(), (0, 0, 0, 0, n // 2, n // 2)).unfold(1, n, 1).sum(-1)
    return in_layout(x * energy.pow(-beta), data_format), in_layout(energy, data_format)


@op("affine_channel", "X Scale Bias -> Out", examples=[example(floats(2, 3, 2, 2), floats(3), floats(3))])
def affine_channel(x: Tensor, scale: Tensor, bias: Tensor, *, data_layout: str = "NCHW") -> Tensor:
    has_rank((2, 3, 4, 5), X=x)
    return in_layout(_scale_and_shift(channels_first(x, data_layout), scale, bias), data_layout)

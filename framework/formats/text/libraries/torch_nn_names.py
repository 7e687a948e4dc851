"""torch.nn: its functions, its layers and its initialisers."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from framework.formats.text.calls import arithmetic, arranging, draws, flags, in_place, leaves, losses, modules, neural
from framework.formats.text.calls.emitting import tensor
from framework.formats.text.calls.modules import Layer
from framework.formats.text.draft import draft
from framework.formats.text.libraries.library import Table, for_each, under
from framework.ir import Variable
from framework.ops.checks import require
from framework.ops.lazy import torch


def _activation(op: str, x: Any, inplace: Any, **attrs: Any) -> Variable:
    out = arithmetic.real(op, x, **attrs)
    return in_place.write(x, out) if inplace else out


def layer_for(function: Callable[..., Any], inputs: int = 1) -> Callable[..., Layer]:
    """The layer that applies `function`, and is made with the arguments that follow its inputs."""

    def make(*settings: Any, **named: Any) -> Layer:
        def forward(_: Layer, *given: Any) -> Any:
            require(len(given) == inputs, f"This layer takes {inputs} input(s), not {len(given)}.")
            return function(*given, *settings, **named)

        return Layer(forward)

    signature = inspect.signature(function)
    vars(make)["__signature__"] = signature.replace(parameters=[*signature.parameters.values()][inputs:])
    return make


def _initialise(x: Any, fill: Callable[..., Any]) -> Variable:
    return modules.initialise(x, draws.torch_like(tensor(x), draft().dtype(tensor(x)), fill))


FUNCTIONAL: Table = {
    **for_each(
        "relu relu6 silu mish selu hardswish",
        lambda op: lambda input, inplace=False: _activation(op, input, inplace),
    ),
    **for_each("sigmoid tanh logsigmoid softsign tanhshrink", lambda op: lambda input: arithmetic.real(op, input)),
    **for_each(
        "elu celu",
        lambda op: lambda input, alpha=1.0, inplace=False: _activation(op, input, inplace, alpha=float(alpha)),
    ),
    **for_each("softmax log_softmax", lambda op: lambda input, dim=None: neural.softmax(op, input, dim)),
    "leaky_relu": lambda input, negative_slope=0.01, inplace=False: _activation(
        "leaky_relu", input, inplace, alpha=float(negative_slope), closed=False
    ),
    "hardtanh": lambda input, min_val=-1.0, max_val=1.0, inplace=False: _activation(
        "hardtanh", input, inplace, t_min=min_val, t_max=max_val
    ),
    "hardsigmoid": lambda input, inplace=False: _activation("hardsigmoid", input, inplace, slope=1 / 6),
    "softplus": lambda input, beta=1.0, threshold=20.0: arithmetic.real(
        "softplus", input, beta=beta, threshold=threshold
    ),
    "gelu": lambda input, approximate="none": neural.gelu(input, approximate),
    "glu": lambda input, dim=-1: neural.glu(input, dim),
    "linear": lambda input, weight, bias=None: neural.linear(input, weight, bias),
    "embedding": lambda input, weight, padding_idx=None: neural.embedding(input, weight, padding_idx),
    "one_hot": lambda tensor, num_classes=-1: neural.one_hot(tensor, num_classes, "int64"),
    "dropout": lambda input, p=0.5, training=True: neural.dropout(input, p, training),
    "layer_norm": lambda input, normalized_shape, weight=None, bias=None, eps=1e-5: neural.layer_norm(
        input, normalized_shape, weight, bias, eps
    ),
    "rms_norm": lambda input, normalized_shape, weight=None, eps=None: neural.rms_norm(
        input, normalized_shape, weight, eps
    ),
    "normalize": lambda input, p=2.0, dim=1, eps=1e-12: neural.normalize(input, p, dim, eps),
    "cosine_similarity": lambda x1, x2, dim=1, eps=1e-8: neural.cosine_similarity(x1, x2, dim, eps),
    "scaled_dot_product_attention": neural.attention,
    "conv2d": lambda input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1: neural.conv2d(
        input, weight, bias, stride, padding, dilation, groups
    ),
    **for_each(
        "max_pool2d=max avg_pool2d=avg",
        lambda kind: (
            lambda input, kernel_size, stride=None, padding=0: neural.pool2d(kind, input, kernel_size, stride, padding)
        ),
    ),
    "adaptive_avg_pool2d": lambda input, output_size: neural.adaptive_average(input, output_size),
    "pad": lambda input, pad, mode="constant", value=None: neural.pad(input, pad, mode, value),
    "mse_loss": lambda input, target, *, reduction="mean": losses.mse(input, target, reduction),
    "l1_loss": lambda input, target, *, reduction="mean": losses.l1(input, target, reduction),
    "huber_loss": lambda input, target, reduction="mean", delta=1.0: losses.huber(input, target, reduction, delta),
    "smooth_l1_loss": lambda input, target, *, reduction="mean", beta=1.0: losses.huber(
        input, target, reduction, beta, True
    ),
    "binary_cross_entropy": lambda input, target, weight=None, *, reduction="mean": losses.bce(
        input, target, weight, reduction
    ),
    "binary_cross_entropy_with_logits": lambda input, target, weight=None, *, reduction="mean", pos_weight=None: (
        losses.bce_with_logits(input, target, weight, reduction, pos_weight)
    ),
    "kl_div": lambda input, target, *, reduction="mean", log_target=False: losses.kl_div(
        input, target, reduction, log_target
    ),
    "nll_loss": lambda input, target, weight=None, *, ignore_index=-100, reduction="mean": losses.nll(
        input, target, weight, ignore_index, reduction
    ),
    "cross_entropy": lambda input, target, weight=None, *, ignore_index=-100, reduction="mean", label_smoothing=0.0: (
        losses.cross_entropy(input, target, weight, ignore_index, reduction, label_smoothing)
    ),
}

_LAYERS: Table = {
    **for_each(
        "ReLU=relu ReLU6=relu6 SiLU=silu Mish=mish SELU=selu Hardswish=hardswish Sigmoid=sigmoid Tanh=tanh ELU=elu "
        "LogSigmoid=logsigmoid Softsign=softsign CELU=celu Softmax=softmax LogSoftmax=log_softmax GELU=gelu GLU=glu "
        "LeakyReLU=leaky_relu Hardtanh=hardtanh Hardsigmoid=hardsigmoid Softplus=softplus MaxPool2d=max_pool2d "
        "AvgPool2d=avg_pool2d AdaptiveAvgPool2d=adaptive_avg_pool2d",
        lambda name: layer_for(FUNCTIONAL[name]),
    ),
    **for_each(
        "MSELoss=mse_loss L1Loss=l1_loss HuberLoss=huber_loss SmoothL1Loss=smooth_l1_loss KLDivLoss=kl_div "
        "BCELoss=binary_cross_entropy BCEWithLogitsLoss=binary_cross_entropy_with_logits NLLLoss=nll_loss "
        "CrossEntropyLoss=cross_entropy CosineSimilarity=cosine_similarity",
        lambda name: layer_for(FUNCTIONAL[name], 2),
    ),
    "Identity": layer_for(lambda input: input),
    "Flatten": layer_for(lambda input, start_dim=1, end_dim=-1: arranging.flatten(input, start_dim, end_dim)),
    "Dropout": lambda p=0.5: Layer(lambda layer, x: neural.dropout(x, p, layer.training)),
    "Sequential": lambda *layers: modules.sequence([*layers]),
    "ModuleList": lambda layers: modules.sequence(layers),
    "Linear": lambda in_features, out_features, bias=True: modules.linear(in_features, out_features, bias),
    "Conv2d": lambda in_channels, out_channels, kernel_size, stride=1, padding=0, dilation=1, groups=1, bias=True: (
        modules.conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
    ),
    "Embedding": lambda num_embeddings, embedding_dim, padding_idx=None: modules.embedding(
        num_embeddings, embedding_dim, padding_idx
    ),
    "LayerNorm": lambda normalized_shape, eps=1e-5, elementwise_affine=True, bias=True: modules.layer_norm(
        normalized_shape, eps, elementwise_affine, bias
    ),
    "RMSNorm": lambda normalized_shape, eps=None, elementwise_affine=True: modules.rms_norm(
        normalized_shape, eps, elementwise_affine
    ),
    "BatchNorm1d": lambda num_features, eps=1e-5, *, affine=True: modules.batch_norm(num_features, eps, affine, (2, 3)),
    "BatchNorm2d": lambda num_features, eps=1e-5, *, affine=True: modules.batch_norm(num_features, eps, affine, (4,)),
    "MultiheadAttention": lambda embed_dim, num_heads, *, bias=True, batch_first=False: modules.multihead_attention(
        embed_dim, num_heads, bias, batch_first
    ),
    "Parameter": lambda data, requires_grad=True: flags.parameter(data, requires_grad),
}

_INIT: Table = {
    "zeros_": lambda tensor: modules.initialise(tensor, leaves.filled_like(tensor, 0)),
    "ones_": lambda tensor: modules.initialise(tensor, leaves.filled_like(tensor, 1)),
    "constant_": lambda tensor, val: modules.initialise(tensor, leaves.filled_like(tensor, val)),
    "normal_": lambda tensor, mean=0.0, std=1.0: modules.initialise(tensor, draws.like(tensor, "normal", mean, std)),
    "uniform_": lambda tensor, a=0.0, b=1.0: modules.initialise(tensor, draws.like(tensor, "uniform", a, b)),
    "xavier_uniform_": lambda tensor, gain=1.0: _initialise(
        tensor, lambda x, g: torch.nn.init.xavier_uniform_(x, gain, g)
    ),
    "xavier_normal_": lambda tensor, gain=1.0: _initialise(
        tensor, lambda x, g: torch.nn.init.xavier_normal_(x, gain, g)
    ),
    "kaiming_uniform_": lambda tensor, a=0, mode="fan_in", nonlinearity="leaky_relu": _initialise(
        tensor, lambda x, g: torch.nn.init.kaiming_uniform_(x, a, mode, nonlinearity, g)
    ),
    "kaiming_normal_": lambda tensor, a=0, mode="fan_in", nonlinearity="leaky_relu": _initialise(
        tensor, lambda x, g: torch.nn.init.kaiming_normal_(x, a, mode, nonlinearity, g)
    ),
}

NN: Table = under("nn", _LAYERS) | under("nn.functional", FUNCTIONAL) | under("nn.init", _INIT)

"""The functions, methods and layers of Paddle 3's dynamic mode."""

from __future__ import annotations

import math
from typing import Any

from framework.formats.text.calls import arithmetic, arranging, draws, flags, leaves, losses, modules, neural, reducing
from framework.formats.text.calls.arithmetic import operate
from framework.formats.text.calls.emitting import cast, emit, only, rank, tensor, whole
from framework.formats.text.calls.modules import Layer
from framework.formats.text.draft import draft
from framework.formats.text.libraries.library import (
    DTYPES,
    REAL_FUNCTIONS,
    TENSOR_PROPERTIES,
    Library,
    Table,
    for_each,
    under,
)
from framework.formats.text.libraries.torch_nn_names import layer_for
from framework.ir import Variable


def _matmul(x: Any, y: Any, transpose_x: Any = False, transpose_y: Any = False) -> Variable:
    return emit("matmul", tensor(x), tensor(y), transpose_X=bool(transpose_x), transpose_Y=bool(transpose_y))


def _fixed(label: Any) -> Variable:
    """Paddle's losses pass no gradient to their label."""
    return flags.stopped(label, "the loss, as its label") if draft().needs_gradient(tensor(label)) else tensor(label)


def _has(attr: Any) -> bool:
    only(bias_attr=(attr, None, True, False))
    return attr is not False


# Each is both paddle.name(x, ...) and x.name(...).
_BOTH: Table = {
    **for_each(f"{REAL_FUNCTIONS} reciprocal rsqrt erf asin acos atan", lambda op: lambda x: arithmetic.real(op, x)),
    **for_each(
        "abs square sign floor ceil neg=negative clone=assign logical_not", lambda op: lambda x: arithmetic.plain(op, x)
    ),
    **for_each(
        "add subtract multiply divide pow=power maximum minimum equal not_equal greater_than greater_equal less_than "
        "less_equal logical_and logical_or",
        lambda op: lambda x, y: operate(op, x, y),
    ),
    **for_each(
        "max=amax min=amin amax amin all any logsumexp",
        lambda op: lambda x, axis=None, keepdim=False: reducing.reduce(op, x, axis, keepdim),
    ),
    **for_each("argmax argmin", lambda op: lambda x, axis=None, keepdim=False: reducing.position(op, x, axis, keepdim)),
    **for_each(
        "var std",
        lambda op: (
            lambda x, axis=None, unbiased=True, keepdim=False: reducing.variance(op, x, axis, keepdim, bool(unbiased))
        ),
    ),
    "sum": lambda x, axis=None, dtype=None, keepdim=False: reducing.total(x, axis, keepdim, dtype),
    "mean": lambda x, axis=None, keepdim=False: reducing.mean(x, axis, keepdim),
    "cumsum": lambda x, axis=None: reducing.cumsum(x, axis),
    "norm": lambda x, p=None, axis=None, keepdim=False: (
        reducing.length(x, p, axis, keepdim) if axis is None else reducing.linalg_norm(x, p, axis, keepdim)
    ),
    "topk": lambda x, k, axis=-1, largest=True: reducing.top(x, k, axis, largest),
    "round": lambda x: arithmetic.plain("round", x, half_to_even=True),
    "clip": lambda x, min=None, max=None: arithmetic.clamp(x, min, max),
    "masked_fill": lambda x, mask, value: arithmetic.masked_fill(x, mask, value),
    "matmul": _matmul,
    "mm": lambda input, mat2: operate("matmul", input, mat2),
    "bmm": lambda x, y: arithmetic.product(x, y, 3, 3),
    "dot": lambda x, y: emit("dot", tensor(x), tensor(y)),
    "cast": lambda x, dtype: cast(x, dtype),
    "reshape": lambda x, shape: arranging.reshape(x, shape),
    "transpose": lambda x, perm: arranging.permute(x, perm),
    "t": lambda input: arranging.matrix_transpose(input),
    "flatten": lambda x, start_axis=0, stop_axis=-1: arranging.flatten(x, start_axis, stop_axis),
    "squeeze": lambda x, axis=None: arranging.squeeze(x, axis),
    "unsqueeze": lambda x, axis: arranging.unsqueeze(x, axis),
    "expand": lambda x, shape: arranging.expand(x, shape),
    "tile": lambda x, repeat_times: arranging.tile(x, repeat_times),
    "flip": lambda x, axis: arranging.flip(x, axis),
    "tril": lambda x, diagonal=0: arranging.triangle(x, diagonal, True),
    "triu": lambda x, diagonal=0: arranging.triangle(x, diagonal, False),
    "split": lambda x, num_or_sections, axis=0: arranging.split_into(x, num_or_sections, axis),
    "chunk": lambda x, chunks, axis=0: arranging.split_into(x, chunks, axis),
    "unbind": lambda input, axis=0: arranging.unbind(input, axis),
    "gather": lambda x, index, axis=0: emit("gather", tensor(x), tensor(index), axis=whole(axis)),
    "index_select": lambda x, index, axis=0: emit("index_select", tensor(x), tensor(index), dim=whole(axis)),
}

_FUNCTIONAL: Table = {
    **for_each(
        "relu relu6 sigmoid tanh silu swish=silu mish softplus log_sigmoid hardswish",
        lambda op: lambda x: arithmetic.real(op, x),
    ),
    **for_each("softmax log_softmax", lambda op: lambda x, axis=-1: neural.softmax(op, x, whole(axis))),
    "elu": lambda x, alpha=1.0: arithmetic.real("elu", x, alpha=float(alpha)),
    "leaky_relu": lambda x, negative_slope=0.01: arithmetic.real("leaky_relu", x, alpha=float(negative_slope)),
    "gelu": lambda x, approximate=False: neural.gelu(x, approximate),
    "linear": lambda x, weight, bias=None: neural.linear(x, weight, bias),
    "embedding": lambda x, weight, padding_idx=None: neural.embedding(x, weight, padding_idx),
    "one_hot": lambda x, num_classes: neural.one_hot(x, num_classes, "float32"),
    "dropout": lambda x, p=0.5, *, training=True: neural.dropout(x, p, training),
    "layer_norm": lambda x, normalized_shape, weight=None, bias=None, epsilon=1e-5: neural.layer_norm(
        x, normalized_shape, weight, bias, epsilon
    ),
    "normalize": lambda x, p=2, axis=1, epsilon=1e-12: neural.normalize(x, p, axis, epsilon),
    "mse_loss": lambda input, label, reduction="mean": losses.mse(input, label, reduction),
    "l1_loss": lambda input, label, reduction="mean": losses.l1(input, label, reduction),
    "smooth_l1_loss": lambda input, label, reduction="mean", delta=1.0: losses.huber(input, label, reduction, delta),
    "binary_cross_entropy": lambda input, label, weight=None, reduction="mean": losses.bce(
        input, _fixed(label), weight, reduction
    ),
    "binary_cross_entropy_with_logits": lambda logit, label, weight=None, reduction="mean": losses.bce_with_logits(
        logit, _fixed(label), weight, reduction, None
    ),
    "kl_div": lambda input, label, reduction="mean", log_target=False: losses.kl_div(
        input, _fixed(label), reduction, log_target
    ),
    "nll_loss": lambda input, label, weight=None, ignore_index=-100, reduction="mean": losses.nll(
        input, label, weight, ignore_index, reduction
    ),
    "cross_entropy": losses.paddle_cross_entropy,
}

_LAYERS: Table = {
    **for_each(
        "ReLU=relu Sigmoid=sigmoid Tanh=tanh Silu=silu GELU=gelu LeakyReLU=leaky_relu Softmax=softmax "
        "LogSoftmax=log_softmax",
        lambda name: layer_for(_FUNCTIONAL[name]),
    ),
    **for_each(
        "MSELoss=mse_loss L1Loss=l1_loss BCELoss=binary_cross_entropy NLLLoss=nll_loss CrossEntropyLoss=cross_entropy "
        "BCEWithLogitsLoss=binary_cross_entropy_with_logits",
        lambda name: layer_for(_FUNCTIONAL[name], 2),
    ),
    "Flatten": layer_for(lambda x, start_axis=1, stop_axis=-1: arranging.flatten(x, start_axis, stop_axis)),
    "Dropout": lambda p=0.5: Layer(lambda layer, x: neural.dropout(x, p, layer.training)),
    "Sequential": lambda *layers: modules.sequence([*layers]),
    "LayerList": lambda sublayers: modules.sequence(sublayers),
    "Linear": lambda in_features, out_features, *, bias_attr=None: modules.linear(
        in_features, out_features, _has(bias_attr)
    ),
    "Embedding": lambda num_embeddings, embedding_dim, padding_idx=None: modules.embedding(
        num_embeddings, embedding_dim, padding_idx
    ),
    "LayerNorm": lambda normalized_shape, epsilon=1e-5: modules.layer_norm(normalized_shape, epsilon, True, True),
}

_FUNCTIONS: Table = {
    **for_each("concat stack", lambda op: lambda x, axis=0: arranging.join(op, x, axis)),
    **for_each("randn standard_normal", lambda _: lambda shape, dtype=None: draws.normal(shape, dtype=dtype)),
    "where": lambda condition, x, y: arithmetic.where(condition, x, y),
    "einsum": arithmetic.einsum,
    "linalg.norm": _BOTH["norm"],
    "to_tensor": lambda data, dtype=None, *, stop_gradient=True: leaves.finished(
        leaves.from_data(data, dtype, "to_tensor()"), not stop_gradient
    ),
    "create_parameter": lambda shape, dtype, *, is_bias=False: modules.paddle_parameter(shape, dtype, is_bias),
    "zeros": lambda shape, dtype=None: leaves.filled(shape, 0.0, dtype),
    "ones": lambda shape, dtype=None: leaves.filled(shape, 1.0, dtype),
    "full": lambda shape, fill_value, dtype=None: leaves.filled(
        shape, fill_value, dtype or ("bool" if isinstance(fill_value, bool) else "float32")
    ),
    "zeros_like": lambda x, dtype=None: leaves.filled_like(x, 0, dtype),
    "ones_like": lambda x, dtype=None: leaves.filled_like(x, 1, dtype),
    "full_like": lambda x, fill_value, dtype=None: leaves.filled_like(x, fill_value, dtype),
    "arange": lambda start=0, end=None, step=1, dtype=None: leaves.arange(start, end, step, dtype),
    "linspace": lambda start, stop, num, dtype=None: leaves.linspace(start, stop, num, dtype),
    "eye": lambda num_rows, num_columns=None, dtype=None: leaves.eye(num_rows, num_columns, dtype),
    "seed": lambda seed: draws.stream().reseed(seed),
    "rand": lambda shape, dtype=None: draws.uniform(shape, dtype=dtype),
    "randn_like": lambda x, dtype=None: draws.like(x, "normal", 0.0, 1.0, dtype),
    "normal": lambda mean=0.0, std=1.0, shape=None: draws.normal(shape, mean, std),
    "uniform": lambda shape, dtype=None, min=-1.0, max=1.0: draws.uniform(shape, min, max, dtype),
    "randint": lambda low=0, high=None, shape=(1,), dtype=None: draws.integers(shape, low, high, dtype),
    "grad": lambda outputs, inputs, grad_outputs=None, retain_graph=None, create_graph=False: flags.gradient_of(
        outputs, inputs, grad_outputs, create_graph
    ),
}

PADDLE = Library(
    "paddle",
    functions=under("paddle", _BOTH | _FUNCTIONS | under("nn", _LAYERS) | under("nn.functional", _FUNCTIONAL)),
    constants=under("paddle", DTYPES | {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan, "newaxis": None}),
    methods=_BOTH
    | {
        "astype": _BOTH["cast"],
        "sigmoid": _FUNCTIONAL["sigmoid"],
        "dim": rank,
        "detach": lambda x: flags.detach(x),
        "item": lambda x: flags.item(x),
        "numpy": flags.to_numpy,
        "backward": lambda x: flags.backward(x),
    },
    properties=TENSOR_PROPERTIES,
)

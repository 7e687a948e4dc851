"""The layers of a network, as functions."""

from __future__ import annotations

import math
from typing import Any

from framework.formats.text.calls import arithmetic, arranging, draws, leaves, reducing
from framework.formats.text.calls.arithmetic import operate
from framework.formats.text.calls.emitting import (
    emit,
    emit_several,
    floats,
    is_float,
    only,
    optional,
    rank,
    shape,
    size,
    tensor,
    whole,
    wholes,
)  # fmt: skip
from framework.formats.text.draft import draft
from framework.ir import Variable
from framework.ops.checks import require


def softmax(op: str, x: Any, dim: Any) -> Variable:
    x = floats(x)
    if dim is None:  # PyTorch's old guess, which it still makes
        dim = 0 if rank(x) in (0, 1, 3) else 1
    return emit(op, x, axis=whole(dim), **({"logit_range": 64.0} if draft().library == "paddle" else {}))


def gelu(x: Any, approximate: Any) -> Variable:
    only(approximate=(approximate, "none", "tanh", False, True))
    return emit("gelu", tensor(x), approximate=approximate in ("tanh", True))


def glu(x: Any, dim: Any) -> Variable:
    value, gate = arranging.split_into(x, 2, dim)
    return operate("multiply", value, emit("sigmoid", gate))


def linear(x: Any, weight: Any, bias: Any) -> Variable:
    """PyTorch keeps a weight as [out, in], and Paddle as [in, out]."""
    return emit("linear", tensor(x), tensor(weight), optional(bias), transpose_weight=draft().library == "torch")


def embedding(ids: Any, weight: Any, padding_idx: Any = None) -> Variable:
    ids, weight = tensor(ids), tensor(weight)
    if padding_idx is None:
        return emit("embedding", ids, weight)
    row = whole(padding_idx) % size(weight, 0)
    # Our op gives zeros for that row, as Paddle's does. PyTorch gives the row, without its gradient.
    is_zero = draft().library == "paddle" or not draft().value(weight)[row].any()
    require(is_zero, "With padding_idx, the text form needs that row of the weight to be zero.")
    return emit("embedding", ids, weight, padding_idx=row)


def one_hot(ids: Any, classes: Any, dtype: str) -> Variable:
    ids = tensor(ids)
    require(not is_float(ids), "one_hot takes integers.")
    depth = int(draft().value(ids).max()) + 1 if classes == -1 else whole(classes)
    return emit("one_hot", ids, depth=depth, dtype=dtype)


def dropout(x: Any, p: Any, training: Any) -> Variable:
    """The mask is drawn now, so that it is the one that torch draws."""
    x = tensor(x)
    require(0 <= p <= 1, f"p must be in [0, 1]. But received {p}.")
    if not training or p == 0:
        return x
    if p == 1 or None in shape(x):
        return emit("dropout", x, dropout_prob=float(p), dropout_implementation="upscale_in_train")
    mask = draws.like(x, "kept", 1 - p, 1 / (1 - p))
    draft().rename(mask, draft().next_name("dropout.mask"))
    return operate("multiply", x, mask)


def _last_axes(x: Variable, sizes: Any) -> list[int]:
    sizes = wholes(sizes)
    require(sizes and shape(x)[-len(sizes) :] == sizes, f"normalized_shape {sizes} is not the end of {shape(x)}.")
    return sizes


def layer_norm(x: Any, sizes: Any, weight: Any, bias: Any, eps: Any) -> Variable:
    x = tensor(x)
    first = rank(x) - len(_last_axes(x, sizes))
    return emit("layer_norm", x, optional(weight), optional(bias), epsilon=float(eps), begin_norm_axis=first)


def rms_norm(x: Any, sizes: Any, weight: Any, eps: Any) -> Variable:
    x = tensor(x)
    eps = (2.0**-52 if draft().dtype(x) == "float64" else 2.0**-23) if eps is None else float(eps)
    return emit("rms_norm", x, optional(weight), epsilon=eps, normalized_shape=_last_axes(x, sizes))


def batch_norm(x: Any, mean: Any, variance: Any, weight: Any, bias: Any, training: Any, eps: Any) -> Variable:
    """In training, the op writes the running statistics, so it is given its own."""
    x = tensor(x)
    if training:
        count = math.prod(each or 2 for each in [*shape(x)[:1], *shape(x)[2:]])
        require(count > 1, "In training, batch norm needs more than one value for each channel.")
        mean, variance = (leaves.filled([size(x, 1)], each, draft().dtype(x)) for each in (0.0, 1.0))
    inputs = x, optional(weight), optional(bias), tensor(mean), tensor(variance)
    return emit("batch_norm", *inputs, epsilon=float(eps), is_test=not training)


def normalize(x: Any, p: Any, dim: Any, eps: Any) -> Variable:
    return operate("divide", x, arithmetic.clamp(reducing.length(x, p, dim, True), eps, None))


def cosine_similarity(x: Any, y: Any, dim: Any, eps: Any) -> Variable:
    x, y = tensor(x), tensor(y)
    if shape(x) != shape(y):
        x, y = emit_several("broadcast_tensors", 2, [x, y])
    return reducing.total(operate("multiply", normalize(x, 2, dim, eps), normalize(y, 2, dim, eps)), dim, False)


def attention(
    query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: Any = 0.0, is_causal: Any = False, *,
    scale: Any = None,
) -> Variable:  # fmt: skip
    query, key = tensor(query), tensor(key)
    require(attn_mask is None or not is_causal, "Give attn_mask or is_causal, not both.")
    only(dropout_p=(dropout_p, 0))
    scale = size(query, -1) ** -0.5 if scale is None else float(scale)
    scores = emit("matmul", query, key, transpose_Y=True, alpha=scale)
    if is_causal:
        future = arranging.triangle(leaves.filled([size(query, -2), size(key, -2)], True), 1, False)
        scores = emit("masked_fill", scores, future, -math.inf)
    if attn_mask is None:
        return operate("matmul", emit("softmax", scores), value)
    mask = tensor(attn_mask)
    seen = operate("not_equal", mask, -math.inf) if is_float(mask) else mask
    scores = operate("add", scores, mask) if is_float(mask) else arithmetic.where(mask, scores, -math.inf)
    # A query that may see no key gets zeros from PyTorch, where a plain softmax gives NaN.
    sees_any = reducing.reduce("any", seen, -1, True)
    weights = emit("softmax", arithmetic.where(sees_any, scores, 0.0))
    return operate("matmul", arithmetic.where(sees_any, weights, 0.0), value)


def _pair(value: Any) -> list[int]:
    sizes = wholes(value)
    require(len(sizes) in (1, 2), f"Expected one size or two. But received {sizes}.")
    return sizes * (3 - len(sizes))


def conv2d(x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: Any) -> Variable:
    weight = tensor(weight)
    if padding == "same":
        require(_pair(stride) == [1, 1], "padding='same' needs a stride of 1.")
        spans = [step * (side - 1) for step, side in zip(_pair(dilation), shape(weight)[2:], strict=True)]
        paddings = [each for span in spans for each in (span // 2, span - span // 2)]
    else:
        paddings = _pair(0 if padding == "valid" else padding)
    attrs = {"strides": _pair(stride), "paddings": paddings, "dilations": _pair(dilation), "groups": whole(groups)}
    return emit("conv2d", tensor(x), weight, optional(bias), **attrs)


def pool2d(kind: str, x: Any, window: Any, stride: Any, padding: Any) -> Variable:
    attrs = {"ksize": _pair(window), "strides": _pair(stride or window), "paddings": _pair(padding)}
    return emit("pool2d", tensor(x), pooling_type=kind, exclusive=kind == "max", **attrs)


def adaptive_average(x: Any, sizes: Any) -> Variable:
    return emit("pool2d", tensor(x), pooling_type="avg", ksize=_pair(sizes), adaptive=True)


def pad(x: Any, amounts: Any, mode: Any, value: Any) -> Variable:
    """PyTorch lists the last axis first."""
    x, amounts = tensor(x), wholes(amounts)
    only(mode=(mode, "constant"))
    require(len(amounts) % 2 == 0 and len(amounts) <= 2 * rank(x), "pad takes two numbers for each of the last axes.")
    amounts += [0] * (2 * rank(x) - len(amounts))
    paddings = [each for at in reversed(range(0, len(amounts), 2)) for each in amounts[at : at + 2]]
    return emit("pad", x, paddings=paddings, pad_value=float(value or 0))

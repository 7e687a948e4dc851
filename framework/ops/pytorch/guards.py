"""Checks that torch makes before it calls a low-level kernel, and that a replay of that kernel must make itself."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from framework.ir import limits
from framework.ops.checks import ids_within, require
from framework.ops.lazy import torch

Arguments = dict[str, Any]


def check_arguments(name: str, given: Arguments) -> None:
    for key in ("size", "input_sizes"):
        if isinstance(sizes := given.get(key), list) and name != "expand":
            limits.RUN_BYTES.check(math.prod(max(size, 1) for size in sizes))
    if name in _GUARDS:
        _GUARDS[name](given)


def _sized(given: Arguments, count: int, *names: str) -> None:
    for name in names:
        tensor = given.get(name)
        require(tensor is None or tensor.numel() == count, f"{name} must have {count} elements.")


def _batch_norm(given: Arguments) -> None:
    x = given["input"]
    require(x.dim() > 1, "input must have a dimension of channels.")
    _sized(given, x.shape[1], "weight", "bias", "running_mean", "running_var")
    _sized(given, x.numel(), "grad_out")
    training = given.get("training", given.get("train"))
    needed = ("running_mean", "running_var") if not training else ("save_mean", "save_invstd") * ("train" in given)
    require(all(given.get(name) is not None for name in needed), f"{' and '.join(needed)} must be set.")
    _sized(given, x.shape[1], *needed)
    if training:  # the kernel would update them in place
        given.update(running_mean=None, running_var=None)


def _group_norm(given: Arguments) -> None:
    batch, channels, groups = given["N"], given["C"], given["group"]
    require(batch >= 0 and groups > 0 and channels > 0 and channels % groups == 0, "The groups must divide C.")
    _sized(given, batch * channels * given["HxW"], "input", "grad_out")
    _sized(given, channels, "weight", "bias")
    _sized(given, batch * groups, "mean", "rstd")
    given.update({name: given[name].contiguous() for name in ("input", "grad_out") if name in given})


def _layer_norm_backward(given: Arguments) -> None:
    x = given["input"]
    _sized(given, x.numel(), "grad_out")
    _sized(given, x.numel() // max(math.prod(given["normalized_shape"]), 1), "mean", "rstd")


def _max_pool_backward(given: Arguments) -> None:
    ids_within(math.prod(given["self"].shape[-2:]), "a position in the input", indices=given["indices"])


def _weight_norm(given: Arguments) -> None:
    _sized(given, given["v"].shape[given.get("dim", 0)], "g")


def _lstm_layer(given: Arguments) -> None:
    x, hidden = given["input"], given["hidden_size"]
    require(x.dim() == 3 and given["mode"] == 2 and not given["batch_sizes"], "Only a padded LSTM layer can run.")
    _sized(given, 4 * hidden * x.shape[2], "weight0")
    _sized(given, 4 * hidden * hidden, "weight1")
    _sized(given, 4 * hidden, *("weight2", "weight3") * bool(given["has_biases"]))
    _sized(given, x.shape[1] * hidden, "hx_", "cx_")
    given.update({name: value.contiguous() for name, value in given.items() if isinstance(value, torch.Tensor)})


def _attention(given: Arguments) -> None:
    query, key, value = given["query"], given["key"], given["value"]
    require(query.dim() == 4 and key.shape == value.shape, "query, key and value must have four matching dimensions.")
    batch, heads, length, width = query.shape
    fits = key.dim() == 4 and key.shape[::3] == (batch, width) and key.shape[1] and heads % key.shape[1] == 0
    require(fits and query.numel() and key.numel(), "key must fit query.")
    for name, shape in (("out", query.shape), ("grad_out", query.shape), ("logsumexp", (batch, heads, length))):
        require(name not in given or given[name].shape == shape, f"{name} must fit query.")
    if given.get("attn_mask") is not None:
        given["attn_mask"].expand(batch, heads, length, key.shape[2])  # raises unless it broadcasts
    for name in ("query", "key", "value", "out"):
        if name in given and given[name].stride(-1) != 1:
            given[name] = given[name].contiguous()


def _cdist_backward(given: Arguments) -> None:
    x1, x2 = given["x1"], given["x2"]
    require(x1.dim() > 1 and x2.dim() > 1 and x1.shape[-1] == x2.shape[-1], "x1 and x2 must hold rows of one length.")
    batch = torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    results = given.keys() - {"x1", "x2", "p"}  # the distances, and their gradient under its name in this torch
    _sized(given, math.prod(batch) * x1.shape[-2] * x2.shape[-2], *results)
    given.update({name: given[name].contiguous() for name in results})


def _ctc_loss(given: Arguments) -> None:
    targets = given["targets"]
    ids_within(given["log_probs"].shape[-1], "a class", targets=targets.clamp(min=0))
    for length, row in zip(given["target_lengths"], targets, strict=False) if targets.dim() == 2 else [(None, targets)]:
        ids_within(given["log_probs"].shape[-1], "a class", targets=row[:length])  # padding may be negative


def _embedding_bag(given: Arguments) -> None:
    ids_within(len(given["weight"]), "a row of the table", indices=given["indices"])
    ids_within(given["indices"].numel() + 1, "a position among the indices", offsets=given["offsets"])
    require(bool((given["offsets"].diff() >= 0).all()), "offsets must not decrease.")


def _split(given: Arguments) -> None:
    limits.PARTS.check(given["self"].shape[given.get("dim", 0)] // max(given.get("split_size", 1), 1))


_GUARDS: dict[str, Callable[[Arguments], None]] = {
    **dict.fromkeys(("unbind", "unbind_copy", "split", "unsafe_split"), _split),
    "native_batch_norm": _batch_norm,
    "native_batch_norm_backward": _batch_norm,
    "native_group_norm": _group_norm,
    "native_group_norm_backward": _group_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "max_pool2d_with_indices_backward": _max_pool_backward,
    "_weight_norm_interface": _weight_norm,
    "mkldnn_rnn_layer": _lstm_layer,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention,
    "_cdist_backward": _cdist_backward,
    "_ctc_loss": _ctc_loss,
    "_embedding_bag": _embedding_bag,
    "_embedding_bag_forward_only": _embedding_bag,
}

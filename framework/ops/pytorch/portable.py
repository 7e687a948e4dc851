"""Torch's kernels that exist on one kind of device alone, written with ops that every device has.

Each gives the results that a step goes on with. The others are a kernel's notes for its own backward pass.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from framework.ir import UnimplementedError
from framework.ops.lazy import F, Tensor, torch

Arguments = dict[str, Any]


def _attention(given: Arguments) -> list[Tensor]:
    if given.get("dropout_p"):
        raise UnimplementedError("A fused attention kernel's dropout cannot be replayed: its mask was never stored.")
    query, key, value = (given[name] for name in ("query", "key", "value"))
    options: Arguments = {"is_causal": bool(given.get("is_causal")), "scale": given.get("scale")}
    mask, is_grouped = given.get("attn_bias", given.get("attn_mask")), query.shape[1] != key.shape[1]
    return [F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=is_grouped, **options)]


def _gates(given: Arguments, side: str) -> Tensor:
    bias = given.get(f"{side}_bias")
    return given[f"{side}_gates"] if bias is None else given[f"{side}_gates"] + bias


def _lstm_cell(given: Arguments) -> list[Tensor]:
    enter, forget, candidate, leave = (_gates(given, "input") + _gates(given, "hidden")).chunk(4, 1)
    cell = forget.sigmoid() * given["cx"] + enter.sigmoid() * candidate.tanh()
    return [leave.sigmoid() * cell.tanh(), cell]


def _gru_cell(given: Arguments) -> list[Tensor]:
    new, old = _gates(given, "input").chunk(3, 1), _gates(given, "hidden").chunk(3, 1)
    candidate = (new[2] + (new[0] + old[0]).sigmoid() * old[2]).tanh()
    return [candidate + (new[1] + old[1]).sigmoid() * (given["hx"] - candidate)]


def _rms_norm(given: Arguments) -> list[Tensor]:
    return [F.rms_norm(given["input"], given["normalized_shape"], given.get("weight"), given.get("eps"))]


_ATTENTION = "_scaled_dot_product_{}_attention"
_KERNELS: dict[str, Callable[[Arguments], list[Tensor]]] = {
    **{_ATTENTION.format(kind): _attention for kind in ("flash", "efficient", "cudnn")},
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
    "_fused_rms_norm": _rms_norm,
}
CUDA_ONLY = frozenset(_KERNELS)
CPU_ONLY = frozenset(
    {"mkldnn_rnn_layer", _ATTENTION.format("flash") + "_for_cpu", _ATTENTION.format("flash") + "_for_cpu_backward"}
)


def run_anywhere(name: str, given: Arguments, results: int) -> tuple[Tensor, ...]:
    found = _KERNELS[name](given)
    return *found, *(found[0].new_zeros(0) for _ in range(results - len(found)))


def run_on_cpu(function: Any, given: Arguments, device: torch.device) -> tuple[Any, ...]:
    results = function(**{key: each.cpu() if isinstance(each, torch.Tensor) else each for key, each in given.items()})
    return tuple(each if each is None else each.to(device) for each in results)

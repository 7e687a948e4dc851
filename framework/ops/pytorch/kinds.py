"""The registered op that one of torch's is like, by its name as an aten op or as a Python function."""

from __future__ import annotations

_LIKE = {
    "elementwise_add": "add",
    "elementwise_sub": "sub rsub",
    "elementwise_mul": "mul",
    "elementwise_div": "div",
    "elementwise_pow": "pow",
    "scale": "neg",
    "reduce_sum": "sum nansum",
    "reduce_mean": "mean",
    "assign": "clone alias contiguous to float double half bfloat16 type type_as cpu cuda",
    "cast": "_to_copy",
    "reshape2": "view _unsafe_view squeeze unsqueeze reshape flatten view_as reshape_as",
    "transpose2": "t transpose permute T mT",
    "concat": "cat",
    "arg_max": "argmax",
    "arg_min": "argmin",
    "softmax": "_softmax _safe_softmax",
    "log_softmax": "_log_softmax",
    "clip": "clamp clamp_min clamp_max hardtanh",
    "p_norm": "linalg_vector_norm norm",
    "matmul": "mm bmm",
    "batch_norm": "native_batch_norm",
    "layer_norm": "native_layer_norm",
    "group_norm": "native_group_norm",
}
_KINDS = {name: kind for kind, names in _LIKE.items() for name in names.split()}
# Python's functions alone. The registered op called cross_entropy takes probabilities.
_CALLS = {"cross_entropy": "softmax_with_cross_entropy", "rdiv": "reciprocal", "truediv": "elementwise_div"}
_CALLS |= {"subtract": "elementwise_sub", "multiply": "elementwise_mul", "divide": "elementwise_div"}
_CALLS |= dict.fromkeys(("detach", "data", "item", "numpy", "tolist", "from_outside", "checkpoint"), "assign")


def aten_kind(name: str, operands: int, size: int | None, is_scaled: bool = True) -> str:
    """`operands` counts the tensors among the arguments, and `size` the elements of the result."""
    kind = _KINDS.get(name, name)
    if kind in ("elementwise_mul", "elementwise_div") and operands == 1 and is_scaled:
        return "scale"
    return "assign" if kind == "reshape2" and size == 1 else kind  # a term of a loss is reshaped to be joined


def call_kind(name: str, operands: int, size: int) -> str:
    name = _CALLS.get(name, name)
    return aten_kind(name, operands, size)

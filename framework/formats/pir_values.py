"""How Paddle 3's JSON spells op names, types and attributes."""

from __future__ import annotations

from typing import Any

from framework.ir.dtypes import ITEM_SIZE
from framework.ir.variable import VariableKind

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "pd_dist"}
_ELEMENTS = {
    "t_bool": "bool", "t_i8": "int8", "t_ui8": "uint8", "t_i16": "int16", "t_i32": "int32", "t_i64": "int64",
    "t_index": "int64", "t_f16": "float16", "t_bf16": "bfloat16", "t_f32": "float32", "t_f64": "float64",
    "t_c64": "complex64", "t_c128": "complex128", "t_f8e4m3fn": "float8_e4m3fn", "t_f8e5m2": "float8_e5m2",
}  # fmt: skip
_PLAIN = {"0.a_bool": bool, "0.a_str": str, "0.a_i32": int, "0.a_i64": int, "0.a_f32": float, "0.a_f64": float}
_TENSORS = ("t_dtensor", "t_selected_rows", "t_sparse_coo_tensor", "t_sparse_csr_tensor")

ValueType = tuple[VariableKind, str | None, tuple[int, ...] | None]


def op_type(code: str) -> str:
    if code == "p":
        return "builtin.parameter"
    dialect, _, name = code.partition(".")
    return f"{_DIALECTS.get(dialect, dialect)}.{name}"


def value_type(node: dict[str, Any]) -> ValueType | None:
    """The kind, dtype and shape of a value; None for a result that its op leaves out."""
    tag = node["#"].rpartition(".")[2]
    if tag in _TENSORS:
        element, sizes = node["D"][:2]
        return "tensor", _element(element), tuple([size if size >= 0 else -1 for size in map(int, sizes)])
    if tag == "t_vec":
        dtypes = {item[1] for item in map(value_type, node["D"]) if item}
        return "list", dtypes.pop() if len(dtypes) == 1 else None, None
    if tag in ("t_dense_tensor_array", "t_dtensor_array"):
        return "list", _element(node["D"][0]), None
    if tag == "t_dist_dtensor":
        return value_type(node["D"][0])
    return None if tag == "NULL" else ("other", None, None)


def attribute(node: dict[str, Any]) -> Any:
    data, plain = node.get("D"), _PLAIN.get(node["#"])
    if type(data) is plain:
        return data
    if "VD" in node:  # JSON has no NaN or infinity
        return float(node["VD"])
    if plain and data is not None:
        return _respelled(plain, data)
    tag = node["#"].rpartition(".")[2]
    if tag == "a_intarray":
        return [_respelled(int, item) for item in node["D"]]
    if tag == "a_place":
        return [int(node["D"][0]), int(node["D"][1]), *node["D"][2:]]
    if tag == "a_array":
        return [attribute(item) for item in node["D"]]
    if tag == "a_dtype":
        return data if data in ITEM_SIZE else None
    if tag == "a_scalar":
        parts = node["D"][1:]
        return complex(*parts) if len(parts) == 2 else parts[0]
    if tag in ("a_c64", "a_c128"):
        return complex(*node["D"])
    if tag == "a_type":
        return _element(node["D"])
    return data


def _respelled(kind: type, data: Any) -> Any:
    """Tools that rewrite JSON turn 1.0 into 1, or 1 into 1.0."""
    if kind(data) != data:
        raise ValueError(f"{data!r} is no {kind.__name__}")
    return kind(data)


def _element(node: dict[str, Any]) -> str | None:
    return _ELEMENTS.get(node["#"].rpartition(".")[2])

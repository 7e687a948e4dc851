"""Element types, as the strings that numpy and torch share."""

from __future__ import annotations

from typing import Any

from framework.ir.errors import InvalidArgumentError

ITEM_SIZE = {
    "bool": 1, "int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "int32": 4, "uint32": 4, "int64": 8, "uint64": 8,
    "float8_e4m3fn": 1, "float8_e5m2": 1, "float16": 2, "bfloat16": 2, "float32": 4, "float64": 8,
    "complex64": 8, "complex128": 16,
}  # fmt: skip

# Paddle's VarType numbers, which its files also use in attributes such as `dtype` and `out_dtype`.
PADDLE_CODES = {
    0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64", 19: "uint64",
    20: "uint8", 21: "int8", 22: "bfloat16", 23: "complex64", 24: "complex128",
    32: "float8_e4m3fn", 33: "float8_e5m2",
}  # fmt: skip


def dtype_name(dtype: Any) -> str:
    """The name of a dtype given as a string, a Paddle code, or a numpy or torch type."""
    if isinstance(dtype, int):
        name = PADDLE_CODES.get(dtype, "")
    else:
        name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    name = {"float": "float32", "int": "int64"}.get(name, name)
    if name not in ITEM_SIZE:
        raise InvalidArgumentError(f"{dtype!r} is not a dtype. Use one of {', '.join(ITEM_SIZE)}.")
    return name


def carries_gradient(dtype: str | None) -> bool:
    """Integers and booleans have no gradient. An unknown dtype is given the benefit of the doubt."""
    return dtype is None or "float" in dtype or "complex" in dtype

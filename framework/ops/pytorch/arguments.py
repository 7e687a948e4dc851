"""An aten op's arguments as plain data, and back. Nothing but numbers, words and torch's enums gets through."""

from __future__ import annotations

from typing import Any

from framework.ir import UnimplementedError
from framework.ir.dtypes import ITEM_SIZE
from framework.ops.lazy import torch

_MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
_ENUMS = frozenset({*ITEM_SIZE, *_MEMORY_FORMATS, "strided"})


def encode(value: Any) -> Any:
    if isinstance(value, float):
        return float(value)  # a subclass is not plain data
    if value is None or isinstance(value, bool | str | complex):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        return {"torch": str(value).removeprefix("torch.")}
    return {"object": type(value).__name__}


def decode(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str | complex):
        return value
    if isinstance(value, list):
        return [decode(item) for item in value]
    if isinstance(value, dict) and isinstance(name := value.get("torch"), str) and name in _ENUMS:
        return getattr(torch, name)
    raise UnimplementedError(f"The argument {value!r} is not plain data, so the op cannot be replayed.")

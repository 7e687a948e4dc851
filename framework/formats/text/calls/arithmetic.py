"""Operators, elementwise functions and products, with the libraries' rules for dtypes, ties and bounds."""

from __future__ import annotations

import math
from typing import Any

from framework.formats.text.calls.emitting import alike, cast, emit, floats, is_float, rank, tensor, tensors
from framework.formats.text.constants import is_number
from framework.formats.text.draft import draft
from framework.formats.text.errors import BeyondSubset
from framework.ir import Variable
from framework.ops.checks import require

_KEEP_FRACTIONS = ("add", "subtract", "multiply", "power", "floor_divide", "remainder", "maximum", "minimum")
_ATTRS: dict[str, dict[str, Any]] = {
    "maximum": {"ties": "split"},
    "minimum": {"ties": "split"},
    "power": {"safe_at_zero": True},
}


def plain(op: str, x: Any, **attrs: Any) -> Variable:
    return emit(op, tensor(x), **attrs)


def real(op: str, x: Any, **attrs: Any) -> Variable:
    return emit(op, floats(x), **attrs)


def operate(name: str, left: Any, right: Any) -> Variable:
    if name in ("add", "multiply") and is_number(left):
        left, right = right, left
    if is_number(right) or is_number(left):
        on_right = is_number(right)
        x, number = (tensor(left), right) if on_right else (tensor(right), left)
        return _with_number(name, x, number, on_right)
    x, y = alike([tensor(left), tensor(right)])
    if name == "divide" and not is_float(x) and not is_float(y):
        x = floats(x)
    return emit(name, x, y, **_ATTRS.get(name, {}))


def _with_number(name: str, x: Variable, number: float, on_right: bool) -> Variable:
    if name == "divide" or (name in _KEEP_FRACTIONS and isinstance(number, float)):
        x = floats(x)
    elif name in _KEEP_FRACTIONS and draft().dtype(x) == "bool":
        x = cast(x, "int64")
    # With a number, one op with an attribute makes a smaller graph than a constant and an op.
    if name == "multiply":
        return emit("scale", x, scale=float(number))
    if name in ("add", "subtract") and on_right:
        return emit("scale", x, bias=float(number if name == "add" else -number))
    if name == "subtract":
        return emit("scale", x, scale=-1.0, bias=float(number))
    if name == "power" and on_right:
        return emit("pow", x, factor=float(number))
    return emit(name, *((x, number) if on_right else (number, x)), **_ATTRS.get(name, {}))


def add(name: str, x: Any, y: Any, alpha: Any = 1) -> Variable:
    return operate(name, x, y if alpha == 1 else operate("multiply", y, alpha))


def clamp(x: Any, low: Any, high: Any) -> Variable:
    require(low is not None or high is not None, "Give a lower bound, an upper bound, or both.")
    if isinstance(low, Variable) or isinstance(high, Variable):
        x = x if low is None else where(operate("less_than", x, low), low, x)
        return x if high is None else where(operate("greater_than", x, high), high, x)
    x = floats(x) if isinstance(low, float) or isinstance(high, float) else tensor(x)
    return emit("clip", x, min=-math.inf if low is None else low, max=math.inf if high is None else high, closed=True)


def where(condition: Any, x: Any, y: Any) -> Variable:
    x, y = (each if is_number(each) else tensor(each) for each in (x, y))
    if isinstance(x, Variable) and isinstance(y, Variable):
        x, y = alike([x, y])
    elif is_number(x) and is_number(y):
        x = tensor(x if isinstance(y, int) else float(x))
    return emit("where", tensor(condition), x, y)


def masked_fill(x: Any, mask: Any, value: Any) -> Variable:
    if draft().library == "torch":
        require(draft().dtype(tensor(mask)) == "bool", "The mask must hold booleans. Write mask == 0, or mask.bool().")
    return emit("masked_fill", tensor(x), tensor(mask), value if is_number(value) else tensor(value))


def product(x: Any, y: Any, *ranks: int) -> Variable:
    """mm, bmm, mv and dot are matmul for given ranks."""
    x, y = tensor(x), tensor(y)
    require((rank(x), rank(y)) == ranks, f"It takes {ranks[0]} and {ranks[1]} dimensions, not {rank(x)} and {rank(y)}.")
    return operate("matmul", x, y)


def numpy_dot(x: Any, y: Any) -> Variable:
    x, y = tensor(x), tensor(y)
    if rank(y) > 2 and rank(x) > 1:
        raise BeyondSubset("np.dot of two stacks of matrices is not part of the text form. Use @ or np.einsum.")
    return operate("matmul" if rank(x) and rank(y) else "multiply", x, y)


def einsum(equation: Any, *operands: Any) -> Variable:
    require(isinstance(equation, str), "einsum takes its equation first.")
    listed = operands[0] if len(operands) == 1 and isinstance(operands[0], list) else [*operands]
    return emit("einsum", tensors(listed), equation=equation)

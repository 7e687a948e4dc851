"""Arithmetic on the numbers and lists of a text, which appends no op."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from framework.ir import InvalidArgumentError

_LARGEST_LITERAL = 1_000_000
_ON_NUMBERS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv,
    "floor_divide": operator.floordiv, "remainder": operator.mod, "power": math.pow, "greater_than": operator.gt,
    "greater_equal": operator.ge, "less_than": operator.lt, "less_equal": operator.le, "equal": operator.eq,
    "not_equal": operator.ne,
}  # fmt: skip


class WholePower(int):
    """2**4, and what follows from it: a whole number as a size, and a float as the value of a bare tensor."""


def is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def computed(name: str, left: Any, right: Any) -> Any:
    if name == "add" and isinstance(left, list) and isinstance(right, list):
        return bounded([*left, *right])
    if name == "multiply" and isinstance(left, int) and isinstance(right, list):
        left, right = right, left
    if name == "multiply" and isinstance(left, list) and isinstance(right, int):
        require_short(len(left) * right)
        return bounded(left * right)
    if left is None or right is None:
        raise InvalidArgumentError(f"{name} is given None, such as a size that was left open with -1.")
    if name not in _ON_NUMBERS or not (is_number(left) and is_number(right)):
        raise InvalidArgumentError(f"{name} needs a variable on one side, or numbers on both.")
    result = _ON_NUMBERS[name](left, right)
    if abs(result) > 1 << 62:
        return float(result)
    if name == "power" and isinstance(left, int) and isinstance(right, int) and right >= 0:
        return WholePower(left**right)
    return WholePower(result) if type(result) is int and WholePower in (type(left), type(right)) else result


def powers_as(kind: type, value: Any) -> Any:
    if type(value) is list:
        return [powers_as(kind, each) for each in value]
    return kind(value) if isinstance(value, WholePower) else value


def bounded(items: list[Any]) -> list[Any]:
    """Lists can hold lists by name, so a few lines could otherwise describe billions of numbers."""
    count, pending = 0, [items]
    while pending:
        each = pending.pop()
        count += len(each)
        pending += [item for item in each if isinstance(item, list)]
        require_short(count)
    return items


def require_short(count: int) -> None:
    if count > _LARGEST_LITERAL:
        raise InvalidArgumentError(f"A list may hold {_LARGEST_LITERAL:,} numbers. Feed larger values from a file.")

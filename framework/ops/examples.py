"""Small inputs that an op declares for itself. One table-driven test runs them and checks their gradients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Draw:
    """A seeded random tensor, uniform in [low, high)."""

    shape: tuple[int, ...]
    low: float
    high: float
    dtype: str


@dataclass(frozen=True)
class Example:
    """One input a slot (a Draw, a literal, a tuple of them for a list slot, or None), and the attributes."""

    inputs: tuple[Any, ...]
    attrs: dict[str, Any]
    counts: dict[str, int]  # how many variables each list output has


def floats(*shape: int, low: float = -1.0, high: float = 1.0) -> Draw:
    return Draw(shape, low, high, "float64")


def positive(*shape: int) -> Draw:
    return floats(*shape, low=0.5, high=2.0)


def ints(*shape: int, high: int, low: int = 0) -> Draw:
    return Draw(shape, low, high, "int64")


def bools(*shape: int) -> Draw:
    return Draw(shape, 0, 2, "bool")


def example(*inputs: Any, counts: dict[str, int] | None = None, **attrs: Any) -> Example:
    return Example(inputs, attrs, counts or {})

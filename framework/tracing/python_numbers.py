"""Where a Python number came from: `.item()` returns one that remembers, and others are told by their digits."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from framework.tracing.round_trips import RoundTrips


class Traced:
    """Holds no tensor itself: it may end up in the user's logs, and outlive the capture."""

    round_trips: weakref.ref[RoundTrips]
    index: int

    @property
    def plain(self) -> Any:
        return float.__float__(self) if isinstance(self, float) else int.__int__(self)  # type: ignore[arg-type]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.plain), (self.plain,)


class TracedFloat(Traced, float):
    pass


class TracedInt(Traced, int):
    pass


def traced(number: float | int, round_trips: RoundTrips, index: int) -> Any:
    result = TracedFloat(number) if isinstance(number, float) else TracedInt(number)
    result.round_trips, result.index = weakref.ref(round_trips), index
    return result


def _method(operation: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Traced, *others: Any) -> Any:
        if not all(isinstance(other, int | float) for other in others):
            return NotImplemented
        operands = [*others, self] if reflected else [self, *others]
        result = operation(*(each.plain if isinstance(each, Traced) else each for each in operands))
        round_trips = self.round_trips()
        return round_trips.compute(operation, operands, result) if round_trips else result

    return method


for _class in (TracedFloat, TracedInt):
    for _name in ("add", "sub", "mul", "truediv", "pow"):
        setattr(_class, f"__{_name}__", _method(getattr(operator, _name)))
        setattr(_class, f"__r{_name}__", _method(getattr(operator, _name), reflected=True))
    for _name in ("neg", "abs"):
        setattr(_class, f"__{_name}__", _method(getattr(operator, _name)))


def rounded(number: float) -> float:
    """The same key for a number before and after it has been stored as a float32."""
    with np.errstate(over="ignore"):
        return float(np.float32(number)) if abs(number) < 1e300 else math.inf


def is_round(number: float) -> bool:
    """Whether someone could have typed it. Such a number proves nothing by being equal to another."""
    return not math.isfinite(number) or _is_short(number) or rounded(float(f"{number:.4g}")) == number


def round_factor(number: float, original: float, exactly: bool = False) -> float | None:
    """The factor that someone typed to get `number` from `original`. With `exactly`, being equal is proof enough."""
    if number == original and exactly:
        return 1.0
    if not (number and original) or _is_short(number) or _is_short(original) or not math.isfinite(number / original):
        return None
    return number / original if _is_short(number / original) or _is_short(original / number) else None


def usual_functions(number: float) -> Iterator[float]:
    for function in (math.exp, math.log, math.sqrt, math.tanh, math.sin, math.cos, lambda x: 1 / x, lambda x: x * x):
        try:
            yield function(number)
        except (ValueError, ArithmeticError):
            continue


def _is_short(number: float) -> bool:
    return math.isclose(float(f"{number:.4g}"), number, rel_tol=1e-13)

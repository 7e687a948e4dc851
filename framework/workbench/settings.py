"""The numbers that a visitor sets, checked alike whether they come from a widget, a link or the browser's storage."""

from __future__ import annotations

import math

from framework.diagnostics.diagnostic import Thresholds
from framework.ir import InvalidArgumentError

MOST_STEPS = 1000


def read_thresholds(
    old: Thresholds, vanishing: str | float | None = None, exploding: str | float | None = None
) -> Thresholds:
    low = old.vanishing if vanishing is None else _number("A threshold", vanishing, "1e-6")
    high = old.exploding if exploding is None else _number("A threshold", exploding, "1e6")
    if not 0 < low < high < math.inf:
        raise InvalidArgumentError("The thresholds must be positive, and the vanishing one the smaller.")
    return Thresholds(low, high)


def read_rate(given: str | float) -> float:
    if not 0 <= (rate := _number("A learning rate", given, "0.1")) < math.inf:
        raise InvalidArgumentError(f"A learning rate is finite and not negative. But received {rate}.")
    return rate


def read_steps(given: str | float) -> int:
    if not 2 <= (steps := _number("The count of steps", given, "40")) <= MOST_STEPS:
        raise InvalidArgumentError(f"Train takes from 2 to {MOST_STEPS:,} steps. But received {steps:g}.")
    return int(steps)


def _number(what: str, given: str | float, example: str) -> float:
    try:
        return float(given)
    except ValueError:
        raise InvalidArgumentError(f"{what} is a number, such as {example}. But received '{given!s:.80}'.") from None

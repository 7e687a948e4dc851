"""How large the measured gradients are, for a row or a closed group."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from framework.backward.values import Value
from framework.ir.words import number_text
from framework.view.cards import Group
from framework.view.flows import Flows

if TYPE_CHECKING:
    from framework.measure.measurements import Stats

# Powers of ten. The scale is the same for every program, so that two steps of a run can be compared by eye.
LOWEST, HIGHEST = -8, 4


@dataclass(frozen=True, slots=True)
class Gauge:
    kind: Literal["norm", "0", "NaN", "Inf"]
    norm: float

    @property
    def share(self) -> float:
        """How much of its track the bar fills."""
        power = math.log10(self.norm) if self.norm else LOWEST
        return min(1.0, max(0.0, (power - LOWEST) / (HIGHEST - LOWEST)))

    def __str__(self) -> str:
        return f"gradient norm {number_text(self.norm)}" if self.kind == "norm" else f"gradient is {self.kind}"


class Gauges:
    """What was not measured has no gauge."""

    def __init__(self, flows: Flows) -> None:
        self._flows, self._measured = flows, flows.analysis.gradient_of

    def of_value(self, value: Value) -> Gauge | None:
        return _together(self._stats([value]))

    def of_group(self, group: Group) -> Gauge | None:
        """Any NaN or infinity inside; else its parameters' gradients as one vector; else its last measured one."""
        if not self._measured:
            return None
        if broken := [stats for stats, place in self._broken if group.start <= place < group.end]:
            return _together(broken)
        cards = reversed(self._flows.outline.inside(group))
        outputs = (gauge for card in cards for value in card.shown if (gauge := self.of_value(value)))
        return _together(self._stats(self._flows.parameters(group))) or next(outputs, None)

    def _stats(self, values: Iterable[Value]) -> list[Stats]:
        return [stats for value in values if (stats := self._measured.get(value)) and 0 not in stats.shape]

    @cached_property
    def _broken(self) -> list[tuple[Stats, int]]:
        homes = self._flows.outline.cards.of_value
        return [
            (stats, homes[value].start)
            for value, stats in self._measured.items()
            if (not stats.finite or math.isnan(stats.norm)) and 0 not in stats.shape and value in homes
        ]


def _together(gradients: list[Stats]) -> Gauge | None:
    if not gradients:
        return None
    norm = math.hypot(*(stats.norm for stats in gradients))
    if any(math.isnan(number) for stats in gradients for number in (stats.norm, stats.low, stats.high)):
        return Gauge("NaN", norm)
    if not all(stats.finite for stats in gradients):
        return Gauge("Inf", norm)
    # The norm of very small numbers may round to zero when they do not.
    return Gauge("norm" if norm or any(stats.low or stats.high for stats in gradients) else "0", norm)

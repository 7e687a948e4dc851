"""What one step's numbers were, as plain data. Whoever ran the step fills it in, and no rule asks who that was."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Protocol

from framework.ir import OpRef


@dataclass(frozen=True, slots=True)
class Stats:
    """`norm` is the L2 norm, and `sample` the first few elements."""

    shape: tuple[int, ...]
    norm: float
    low: float
    high: float
    sample: tuple[float, ...]

    @property
    def finite(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def has_range(self) -> bool:
        """Of a weight's gradient, a watched run measures the norm alone, and `low` and `high` are only its bounds."""
        return bool(self.sample) or not (self.high == self.norm == -self.low != 0)

    def times(self, factor: float) -> Stats:
        """Those of the tensor multiplied by a positive number."""
        sample = tuple(each * factor for each in self.sample)
        return Stats(self.shape, self.norm * factor, self.low * factor, self.high * factor, sample)

    def to_dict(self) -> dict[str, Any]:
        numbers = {name: json_number(getattr(self, name)) for name in ("norm", "low", "high")}
        return {"shape": [*self.shape], **numbers, "sample": [*map(json_number, self.sample)]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Stats:
        norm, low, high = (float(data[name]) for name in ("norm", "low", "high"))
        return cls(tuple(data["shape"]), norm, low, high, tuple(map(float, data["sample"])))


@dataclass(frozen=True)
class NonFinite:
    """Where a NaN or an infinity first appears, and what it goes on to ruin."""

    op: OpRef | None  # in the backward pass, the op that was being differentiated
    op_type: str  # of the op that wrote it, which may be a grad op
    backward: bool
    var: str
    what: str  # "NaN" or "Inf"
    position: list[int]
    count: int
    inputs: str  # the values that caused it
    brought_by: list[str]  # feeds or weights that held NaN before any op ran
    in_loss: bool
    parameters: list[str]


@dataclass(frozen=True)
class Measurements:
    """`values` are by variable name, of its last version. `gradient_by_key` is by `Value.key`, "name#version"."""

    values: dict[str, Stats]
    gradient_by_key: dict[str, Stats]
    loss: float | None
    non_finite: list[NonFinite] = field(default_factory=list)  # empty if all is finite, or if nobody traced it
    notes: list[str] = field(default_factory=list)  # what was assumed in order to get the numbers

    @cached_property
    def gradients(self) -> Mapping[str, Stats]:
        """By variable name. Of a variable with several versions, the first one's."""
        last_first = sorted(self.gradient_by_key, key=lambda key: -int(key.rpartition("#")[2]))
        return {key.rpartition("#")[0]: self.gradient_by_key[key] for key in last_first}

    def to_dict(self) -> dict[str, Any]:
        return {
            "values": {name: stats.to_dict() for name, stats in self.values.items()},
            "gradients": {key: stats.to_dict() for key, stats in self.gradient_by_key.items()},
            "loss": None if self.loss is None else json_number(self.loss),
            "non_finite": [*map(asdict, self.non_finite)],
            "notes": [*self.notes],
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Measurements:
        return cls(
            {name: Stats.from_dict(stats) for name, stats in data["values"].items()},
            {key: Stats.from_dict(stats) for key, stats in data["gradients"].items()},
            None if data["loss"] is None else float(data["loss"]),
            [NonFinite(**each | {"op": each["op"] and OpRef(**each["op"])}) for each in data["non_finite"]],
            [*data["notes"]],
        )


class Rerun(Protocol):
    """What a rule may ask of a step that can be run again. One that was only observed cannot."""

    def still_zero(self, parameters: list[str]) -> list[str]:
        """Those whose gradient stays exactly zero through a few trial updates. May raise UnimplementedError."""


def json_number(number: float) -> float | str:
    """JSON has no NaN or Infinity, so those are strings, which `float` reads back."""
    return number if math.isfinite(number) else str(number)

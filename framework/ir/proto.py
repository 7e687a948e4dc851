"""The terms in which an op is described: its slots, and how the backward pass meets it."""

from __future__ import annotations

import enum
from dataclasses import dataclass


class GradState(enum.Enum):
    """The five ways in which the backward pass can meet an op or a variable."""

    HAS_GRAD_MAKER = "has a grad maker"
    ZERO = "gradient is zero everywhere"
    NON_DIFFERENTIABLE = "declared non-differentiable"
    MISSING = "grad maker missing"
    STOPPED = "stopped"


@dataclass(frozen=True)
class Slot:
    name: str
    optional: bool = False
    many: bool = False

    @classmethod
    def parse(cls, text: str) -> Slot:
        return cls(text.rstrip("*?"), "?" in text, "*" in text)

    def __str__(self) -> str:
        return self.name + "*" * self.many + "?" * self.optional


def parse_proto(text: str) -> tuple[tuple[Slot, ...], tuple[Slot, ...]]:
    """The input and output slots of "X Y Bias? -> Out". `?` is optional, and `*` is a list."""
    inputs, outputs = (tuple(map(Slot.parse, side.split())) for side in text.split("->"))
    return inputs, outputs

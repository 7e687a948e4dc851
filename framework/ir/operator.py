"""One op of a block."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from framework.ir.capture import CapturedOp
from framework.ir.names import EMPTY
from framework.ir.source import Source

if TYPE_CHECKING:
    from framework.ir.program import Block

Slots = dict[str, list[str]]
Role = Literal["forward", "backward", "optimize"]


@dataclass(eq=False, slots=True)
class Operator:
    """Slots map to variable names. Attributes are plain data: numbers, strings, None, lists and dicts."""

    block: Block = field(repr=False)
    type: str
    inputs: Slots
    outputs: Slots
    attrs: dict[str, Any]
    role: Role = "forward"
    source: Source | None = None
    scope: str = ""  # the layer or module, as "outer/inner"
    blocks: tuple[int, ...] = ()  # sub-blocks: a loop's body, or a conditional's branches
    forward: Operator | None = field(default=None, repr=False)  # the op that a grad op differentiates
    captured: CapturedOp | None = field(default=None, repr=False)
    _index: int = field(default=0, repr=False)
    call: int | None = field(default=None, repr=False)  # the innermost of `Program.calls` that ran it

    @property
    def index(self) -> int:
        """The op's position in its block."""
        ops = self.block.ops
        if self._index >= len(ops) or ops[self._index] is not self:
            for position, op in enumerate(ops):
                op._index = position
        return self._index

    @property
    def input_names(self) -> list[str]:
        return [name for names in self.inputs.values() for name in names if name != EMPTY]

    @property
    def output_names(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names if name != EMPTY]

    @property
    def place(self) -> str:
        """Such as "model.py:12, op 1 (tanh)"."""
        line = f"{self.source}, " if self.source else ""
        block = f"block {self.block.idx}, " if self.block.idx else ""
        return f"{line}{block}op {self.index} ({self.type})"

    def __str__(self) -> str:
        return f"{_spell(self.outputs)} <- {self.type}({_spell(self.inputs)})"


@dataclass(frozen=True, slots=True)
class ModuleCall:
    """One call of a module. A module that is called twice has one scope and two of these."""

    scope: str
    caller: int | None  # an earlier one of `Program.calls`


@dataclass(frozen=True)
class OpRef:
    """An op by its position, for data that must not hold the program."""

    block: int
    index: int
    type: str

    @classmethod
    def of(cls, op: Operator) -> OpRef:
        return cls(op.block.idx, op.index, op.type)

    def __str__(self) -> str:
        return (f"block {self.block}, " if self.block else "") + f"op {self.index} ({self.type})"


def _spell(slots: Slots) -> str:
    return ", ".join(
        f"{slot}={names[0]}" if len(names) == 1 else f"{slot}=[{', '.join(names)}]"
        for slot, names in slots.items()
        if names
    )

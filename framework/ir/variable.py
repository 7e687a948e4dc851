"""A named tensor in a block."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from framework.ir.source import Source

if TYPE_CHECKING:
    from framework.ir.program import Block

# "list" is a list of tensors; "other" is Paddle's plumbing (feed and fetch lists, step scopes, readers).
VariableKind = Literal["tensor", "list", "other"]


@dataclass(frozen=True, slots=True)
class Stop:
    """What set a flag, where that was a statement such as a detach.

    `how` is the user's word for it, such as "detach()" or "no_grad". Flags that one statement set
    share a `group`: they are one cause, and are cleared together.
    """

    how: str
    group: str | None = None


@dataclass(eq=False, slots=True)
class Variable:
    """`shape` and `dtype` are what was declared, or None: hints that a run may contradict. -1 is any size."""

    block: Block = field(repr=False)
    name: str
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    stop_gradient: bool = False
    persistable: bool = False
    is_parameter: bool = False
    kind: VariableKind = "tensor"
    stopped_by: Stop | None = None
    source: Source | None = None
    flag_in_file: bool | None = None  # remembered from the first toggle on

    @property
    def is_toggled(self) -> bool:
        """Whether the flag is the user's what-if, and not the file's."""
        return self.flag_in_file is not None and self.flag_in_file != self.stop_gradient

    def toggle_to(self, stop_gradient: bool) -> None:
        if self.flag_in_file is None:
            self.flag_in_file = bool(self.stop_gradient)
        self.stop_gradient = stop_gradient

    @property
    def trainable(self) -> bool:
        return self.is_parameter and not self.stop_gradient

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self.stop_gradient = not value

    @property
    def is_scalar(self) -> bool:
        return self.shape is not None and self.shape.count(1) == len(self.shape)

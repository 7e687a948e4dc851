"""Whose rules a program follows. `framework.dialects` declares each dialect; nothing else tests one by its name."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from framework.ir.errors import InvalidArgumentError

if TYPE_CHECKING:
    from framework.ir.operator import Operator
    from framework.ir.variable import Variable

_BY_NAME: dict[str, Dialect] = {}


class Raising(enum.Enum):
    """When an op without a grad maker, on a path to the loss, makes the backward pass raise."""

    ALWAYS = "even if nothing before it needs a gradient"
    WHEN_NEEDED = "if one of its inputs needs a gradient"
    NEVER = "it ends the path without an error"


@dataclass(frozen=True)
class FlagChange:
    var: Variable
    op: Operator | None  # the one that writes the variable
    stop: bool


@dataclass(frozen=True)
class Terms:
    """What the framework calls the parts of a training loop. `{}` stands for names, or for a dtype."""

    library: str
    package: str
    clear: str  # the optimizer's method
    clear_by_hand: str
    clear_tensor: str  # as a statement
    update: str  # by hand
    grad: str
    retain: str  # the gradient of a tensor that is no leaf
    frozen_flag: str
    unfreeze: str
    rate: str  # the optimizer's argument
    rate_position: int  # among its arguments
    axis: str  # the keyword
    layer: str  # the class
    clamp: str
    clip_gradients: str
    no_grad: str
    autocast: str
    biased: str  # the argument with which std() divides by n
    make_parameter: str
    containers: str
    replicas: str
    launch: str  # the command that watches each rank of a job
    errors: Mapping[str, tuple[str, ...]]  # by code: words of the errors of a backward call that mean it
    advice: Mapping[str, str]  # by the words of any other error


@dataclass(frozen=True)
class Wording:
    """How the dialect's users say it. `{}` stands for names, or for an expression."""

    frozen: str  # after a stopped parameter's name
    stopped: str  # after any other stopped variable's name
    stopped_expression: str
    stopping: str  # the subject of a sentence about an op's result
    to_stop: str
    to_unstop: str
    flag_means: str  # what the stop_gradient flag stands for, if the framework has no such flag
    missing_grad_maker: Callable[[Operator], str]
    code: Callable[[Sequence[FlagChange]], str]  # the lines that make these changes in the user's own program
    terms: Terms
    cures: Mapping[str, str] = field(default_factory=dict)  # what to type instead of a statement that cuts


@dataclass(frozen=True, eq=False, repr=False)
class Dialect:
    """Making one registers it under its name, which is what files store and what it equals."""

    name: str
    raising: Raising
    wording: Wording
    # Paddle's catalogs that say which ops have grad makers, nearest first. Without any, our registry does.
    catalogs: tuple[str, ...] = ()
    # People write it with our own ops, so no framework has checked it, declared its shapes or initialised its weights.
    hand_written: bool = False
    # Tools leave notes among an op's attributes, so one that the catalog does not declare means nothing.
    stray_attrs: bool = False
    attrs_are_ops: bool = False  # shapes and axes are the results of constant ops
    files_store_flags: bool = True
    eager: bool = False  # its programs are recorded from a running step
    class_axis: int = -1  # of a loss's scores

    def __post_init__(self) -> None:
        if self.name in _BY_NAME:
            raise ValueError(f"dialect {self.name} is declared twice")
        _BY_NAME[self.name] = self

    @staticmethod
    def named(name: str) -> Dialect:
        if name not in _BY_NAME:
            raise InvalidArgumentError(f"There is no dialect {name!r}. The dialects are: {', '.join(_BY_NAME)}.")
        return _BY_NAME[name]

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, str) and other == self.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dialect.named, (self.name,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"Dialect({self.name!r})"

"""What only a framework's own graph can tell about a backward call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ..origins import Suspect
from ..records import Failure
from ..tape import Observed, Operation
from .backend import Tensor

if TYPE_CHECKING:
    from .graphs import TracedCall

Clue = Callable[[], Suspect]  # asked only if a gradient turns out not to be finite
Write = tuple[int, str, "int | None"]  # when, by what and where


class BackwardRun:
    """One call of backward() or grad(), from just before it to just after."""

    def __init__(self, losses: list[Tensor], site: int | None, inputs: list[Tensor] | None, retains: bool) -> None:
        self.losses, self.site, self.retains = losses, site, retains
        self.inputs = inputs  # of grad(), which returns the gradients and stores none
        self.nodes: list[Any] = []
        self.before: tuple[Any, list[float]] = None, []
        self.traced: TracedCall | None = None
        self.is_finite = True
        self.scale: Callable[[], float] = lambda: 1.0  # what a scaler multiplied the loss by


class Autograd(ABC):
    @abstractmethod
    def look_behind(self, call: BackwardRun) -> None:
        """In a look: fill in `nodes`, and count the weights that no traced op has read."""

    @abstractmethod
    def serves_others(self, call: BackwardRun) -> bool:
        """Whether it has handed a gradient to something that is no weight."""

    @abstractmethod
    def size(self, call: BackwardRun) -> int:
        """A cheap number that changes when the graph does."""

    @abstractmethod
    def reached(self, call: BackwardRun, loss: Observed) -> Iterable[Operation]:
        """The ops that a traced call is about to go through. Those that an earlier one has freed are marked."""

    @abstractmethod
    def learn(self, call: BackwardRun) -> None:
        """From a traced call, what will help to place a NaN in a later one."""

    @abstractmethod
    def clue(self, call: BackwardRun) -> Clue | None:
        """Before a call that is not traced."""

    @abstractmethod
    def explain_loss(self, call: BackwardRun, loss: Tensor) -> Suspect:
        """Before a call that is not traced, whose loss is not finite."""

    @abstractmethod
    def blame(self, failure: Failure, call: BackwardRun, steps: dict[int, Write]) -> None:
        """Fill in the forward op. `steps` has, by weight, when and where an optimizer last changed it."""


def first_write_after(op: Operation, values: Iterable[Observed], steps: dict[int, Write]) -> Write | None:
    storages = [value.storage for value in values]
    writes = [write for storage in storages for write in storage.writes]
    writes += [steps[storage.weight] for storage in storages if storage.weight in steps]
    return min((write for write in writes if write[0] > op.order), key=lambda write: write[0], default=None)

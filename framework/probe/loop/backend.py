"""What the loop model asks of a framework. A `Number` or `Numbers` may still be on the device until it is fetched."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ..records import Updater

Tensor: TypeAlias = Any
Module: TypeAlias = Any
Optimizer: TypeAlias = Any
Number: TypeAlias = Any
Numbers: TypeAlias = Any
Norms = tuple["Numbers | None", list[float]]  # of the gradients that there are, and a mark for each weight

_SAMPLE = 256


class Sampler(ABC):
    """Takes the same elements of some weights, again and again."""

    sizes: list[int]

    @abstractmethod
    def take(self, weights: list[Tensor]) -> Numbers: ...

    @abstractmethod
    def take_gradients(self, weights: list[Tensor]) -> Numbers | None: ...

    def versions(self, weights: list[Tensor]) -> list[int] | None:
        """Counters that every write moves, if the framework has such."""
        return None


class Backend(ABC):
    dialect: ClassVar[str]
    tensor_type: ClassVar[type]
    parameter_type: ClassVar[type]
    module_type: ClassVar[type]
    optimizer_type: ClassVar[type]
    replica_type: ClassVar[type]  # the wrapper for data-parallel training
    phases: ClassVar[Mapping[str, str]]  # a Failure's phase, by the end of the name of the file that raised
    backward_may_crash: ClassVar[bool] = False

    @abstractmethod
    def unseen(self, work: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """Call it so that its ops are not traced and build no graph."""

    @abstractmethod
    def has_grad(self) -> bool:
        """Whether ops build a graph just now."""

    # Tensors

    def tensors_in(self, held: Any, depth: int = 3) -> Iterator[Tensor]:
        if isinstance(held, self.tensor_type):
            yield held
        elif depth and isinstance(held, list | tuple | dict):
            items = [*held.values()] if isinstance(held, dict) else held
            if items and not (len(items) > 64 and isinstance(items[0], int | float)):
                for item in items:
                    yield from self.tensors_in(item, depth - 1)

    @abstractmethod
    def is_live(self, tensor: Tensor) -> bool:
        """Whether it asks for a gradient."""

    @abstractmethod
    def is_leaf(self, tensor: Tensor) -> bool: ...

    @abstractmethod
    def is_on_host(self, tensor: Tensor) -> bool: ...

    @abstractmethod
    def dtype_name(self, tensor: Tensor) -> str: ...

    @abstractmethod
    def shape(self, tensor: Tensor) -> list[int]: ...

    @abstractmethod
    def version(self, tensor: Tensor) -> int:
        """It moves when an op writes in place."""

    def is_lazy(self, tensor: Tensor) -> bool:
        """Whether it is a weight that has no shape yet."""
        return False

    def shard(self, tensor: Tensor) -> Tensor:
        """This rank's part of it."""
        return tensor

    # Numbers

    @abstractmethod
    def summary(self, tensor: Tensor) -> tuple[Number, ...] | None:
        """Norm, low and high."""

    @abstractmethod
    def unit_peaks(self, tensor: Tensor, axes: list[int]) -> Numbers | None:
        """Its maximum over these axes."""

    @abstractmethod
    def mean(self, loss: Tensor) -> Number | None:
        """A float, where reading it costs nothing."""

    @abstractmethod
    def gradients(self, weights: Sequence[Tensor], given: Sequence[Tensor | None] | None = None) -> Norms:
        """Of those that the weights hold, or else of the `given` ones."""

    @abstractmethod
    def sampler(self, weights: Sequence[Tensor]) -> Sampler: ...

    @abstractmethod
    def digests(self, weights: Mapping[int, Tensor]) -> dict[int, int]: ...

    @abstractmethod
    def fetch(self, parts: Sequence[Numbers]) -> np.ndarray:
        """All in a row, with one synchronisation."""

    @abstractmethod
    def read(self, numbers: Sequence[Number]) -> list[float]: ...

    # Modules

    @abstractmethod
    def is_module(self, held: Any) -> bool:
        """One that is built far enough to be asked for its parts."""

    @abstractmethod
    def named_modules(self, root: Module) -> Iterable[tuple[str, Module]]:
        """It and all below it."""

    @abstractmethod
    def own_parameters(self, module: Module) -> Mapping[str, Tensor | None]: ...

    def own_statistics(self, module: Module) -> Mapping[str, Tensor]:
        """What the framework lists among its parameters, though it is never trained."""
        return {}

    def attributes(self, module: Module) -> Mapping[str, Any]:
        """What it holds without having declared it."""
        return vars(module)

    @abstractmethod
    def unwrapped(self, module: Module) -> Module: ...

    @abstractmethod
    def moves_statistics(self, layer: Module) -> bool:
        """In train mode."""

    @abstractmethod
    def has_modes(self, layer: Module) -> bool:
        """Whether it computes something else in eval mode."""

    def has_parameters(self, module: Module) -> bool:
        return next(iter(module.parameters()), None) is not None

    # Optimizers

    @abstractmethod
    def held_by(self, optimizer: Optimizer) -> list[Tensor] | None:
        """None while it is being built."""

    @abstractmethod
    def rate(self, optimizer: Optimizer) -> Number | None:
        """The highest of its groups'."""

    @abstractmethod
    def describe(self, optimizer: Optimizer, record: Updater) -> None:
        """Fill in its peak rate, its epsilon and its schedule."""


def spacing(count: int) -> tuple[int, int]:
    """How many of so many elements a sample takes, and how far apart."""
    size = max(min(count, _SAMPLE), 1)
    stride = max(count // size, 1)
    while math.gcd(stride, count) > 1:  # else every element would be of one column
        stride -= 1
    return size, stride

"""The part of tracing that is the same in every framework: the values that tensors stand for, and their numbers."""

from __future__ import annotations

import itertools
import math
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any

from ..records import SeenValue
from ..sites import Sites
from ..tape import Entered, Observed, Operation, Storage
from .backend import Backend, Module, Number, Tensor
from .census import Census
from .exits import Exits
from .identity import ByIdentity

MOST_MEASURED, _MOST_WITHOUT_GRAD, _MOST_OPS = 20_000, 50_000, 300_000  # between two backward calls
_RECTIFIERS = {"relu", "relu_", "relu6"}
_FEWEST_ROWS = 16


class Tracer(ABC):
    def __init__(self, sites: Sites, census: Census, backend: Backend) -> None:
        super().__init__()
        self.sites, self.census, self.backend = sites, census, backend
        # It is told of the calls that belong to the loop: a gradient read or cleared, a weight written.
        self.listen: Callable[..., None]
        self.safely: Callable[..., Any]
        self.recording = True
        self.busy = False  # a call is being handled, so what it calls is not
        self.values = ByIdentity()
        self.recent: deque[Operation] = deque(maxlen=MOST_MEASURED)
        self.modules: list[tuple[Module, Entered]] = []
        self.exits = Exits(sites)
        self.clock = itertools.count()
        self.count = 0
        self.entered: Operation | None = None  # the op whose gradient autograd began last
        self._gradients = ByIdentity()  # those that were handed to the user
        self._no_grad_at: int | None = None

    @abstractmethod
    def read(self, tensor: Tensor) -> Observed:
        """What it stands for now."""

    @abstractmethod
    def alias(self, result: Tensor, tensor: Tensor) -> None:
        """Have `result` stand for `tensor`, as a scaled loss does."""

    @abstractmethod
    def call(self, name: str, func: Any, args: Any, kwargs: Any, region: list[Tensor] | None = None) -> Any:
        """Run one call and record it. A `region` is a whole module or function, with the weights that it may read."""

    @abstractmethod
    def _hook(self, tensor: Tensor, value: Observed) -> None:
        """Have the gradient of an op's result measured."""

    def forget(self) -> None:
        self.values, self._gradients = ByIdentity(), ByIdentity()
        self.next_call()

    def next_call(self) -> None:
        self.recent.clear()
        self.exits.forget()
        self.count, self.entered = 0, None

    def name_weights(self, ops: list[Operation]) -> None:
        """Only now, since an op may have read one while its model was still being built."""
        for value in (value for op in ops for value in op.reads if value.tensor and value.seen.weight is None):
            if (tensor := value.tensor()) is not None:
                is_bare = not isinstance(tensor, self.backend.parameter_type)
                if value.seen.attribute or not (is_bare and self.census.has_models):
                    self.census.number(tensor, search=not is_bare, name=value.seen.name)
                value.seen.weight = value.storage.weight = self.census.numbers.get(tensor)

    def _has_room(self, grad: bool) -> bool:
        return self.recording and self.count < (_MOST_OPS if grad else _MOST_WITHOUT_GRAD)

    def _operation(self, name: str, reads: list[Observed], site: int | None) -> Operation:
        op = Operation(name, reads, site, self.modules[-1][1] if self.modules else None, next(self.clock))
        self.recent.append(op)
        return op

    def _result(self, tensor: Tensor, op: Operation, storage: Storage, is_cut: bool = False) -> Observed:
        value = self._bind(tensor, Observed(self._seen(tensor), storage, producer=op, tracked=True))
        op.outputs.append(value)
        if self.count < MOST_MEASURED and (value.seen.live or self.modules or not is_cut):
            value.numbers = self.backend.summary(tensor)
            if op.name in _RECTIFIERS and value.numbers and (dead := self._dead_share(tensor)) is not None:
                value.numbers += (dead,)
        self._hook(tensor, value)
        return value

    def _follow(self, tensor: Tensor, name: str, reads: list[Observed], site: int | None) -> Observed:
        site = self.sites.here() if site is None else site
        value = self._result(tensor, self._operation(name, reads, site), reads[0].storage)
        value.seen.site = site
        return value

    def _leaf(self, tensor: Tensor) -> Observed:
        """A weight, or an input that requires a gradient."""
        value = Observed(self._seen(tensor), Storage(is_weight=True), tracked=True, tensor=weakref.ref(tensor))
        value.seen.weight = value.storage.weight = self.census.numbers.get(tensor)
        return self._bind(tensor, value)

    def _describe_inputs(self, tensors: list[Tensor], reads: list[Observed], grad: bool) -> None:
        if self.count < MOST_MEASURED and (grad or self.modules) and any(value.tracked for value in reads):
            for tensor, value in zip(tensors, reads, strict=True):
                if value.producer is None and value.numbers is None and value.seen.stats is None:
                    self._describe_input(tensor, value)

    def _describe_input(self, tensor: Tensor, value: Observed) -> None:
        attributes = self.backend.attributes(self.modules[-1][0]) if self.modules else {}
        if isinstance(tensor, self.backend.parameter_type):
            if value.seen.weight is None and self.modules:
                inside_out = [module for module, _ in reversed(self.modules)]
                value.seen.weight = value.storage.weight = self.census.number(tensor, inside_out)
            value.seen.name = self.census.statistics.get(tensor) or ""
        elif key := next((key for key, held in attributes.items() if held is tensor), ""):
            value.seen.name, value.seen.attribute = f"{self.modules[-1][1].path}.{key}".lstrip("."), True
        elif value.seen.shape:
            value.seen.name = next((name for name, held in self.sites.variables() if held is tensor), "")
        value.numbers = self.backend.summary(tensor)

    def _bind_data(self, tensor: Tensor, storage: Storage | None, writer: str = "") -> Observed:
        """The result of an op that depends on no weight. `writer` is that op, if it has written in place."""
        value = self._bind(tensor, Observed(self._seen(tensor), storage or Storage()))
        value.seen.site = self.sites.here() if self.count < MOST_MEASURED else None
        if writer:
            value.storage.note_write(next(self.clock), writer, value.seen.site)
        return value

    def _bind(self, tensor: Tensor, value: Observed) -> Observed:
        value.version = self.backend.version(tensor)
        self.values[tensor] = value
        return value

    def _seen(self, tensor: Tensor) -> SeenValue:
        backend = self.backend
        return SeenValue(backend.shape(tensor), backend.dtype_name(tensor), live=backend.is_live(tensor))

    def _note_flag(self, leaf: Tensor) -> None:
        """The script has just frozen or unfrozen it."""
        if self.backend.is_live(leaf):
            self.census.frozen_at.pop(leaf)
        elif isinstance(leaf, self.backend.parameter_type):
            self.census.frozen_at[leaf] = self.sites.here()

    def _note_guard(self, op: Operation, number: float | None) -> None:
        """`number` is the first Python number among its arguments."""
        name, source = op.name.strip("_"), op.inputs[0].producer
        if name in ("add", "radd", "iadd"):
            op.guarded = number is not None and number > 0
        elif name == "pow":
            op.guarded = number is not None and number >= 1 and number == int(number)
        elif "div" in name and "rdiv" not in name and "rtruediv" not in name:
            divisor = op.inputs[1] if len(op.inputs) > 1 else None
            op.guarded = divisor is None or bool(divisor.producer and _keeps_positive(divisor.producer))
        elif name in ("sqrt", "rsqrt", "log"):
            op.guarded = source is not None and _keeps_positive(source)
        op.unfollowed = self.exits.is_unfollowed(name, number, op)

    def _dead_share(self, tensor: Tensor) -> Number | None:
        """A unit is a channel of an image, and else the last axis."""
        shape = self.backend.shape(tensor)
        axis = 1 if len(shape) > 3 else len(shape) - 1
        if len(shape) < 2 or math.prod(shape) < _FEWEST_ROWS * shape[axis]:
            return None
        peaks = self.backend.unit_peaks(tensor, [each for each in range(len(shape)) if each != axis])
        return None if peaks is None else (peaks <= 0).sum() / shape[axis]


def adds_an_axis(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    whole = (each is None or each is Ellipsis or (isinstance(each, slice) and each == slice(None)) for each in parts)
    return any(each is None for each in parts) and all(whole)


def _keeps_positive(op: Operation) -> bool:
    return "clamp" in op.name or "clip" in op.name or ("add" in op.name and op.guarded)

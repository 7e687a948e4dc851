"""Find where a NaN began in an iteration that was not traced.

Paddle's nodes do not show what they have saved. So the few ops that a traced iteration has shown to be unguarded
stay intercepted, and their tensors are held until the backward call.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

from paddle import Tensor

from ..loop.autograd import Clue
from ..loop.tracer import Tracer
from ..origins import Suspect, in_forward, is_risky
from ..records import SeenValue
from ..tape import Observed, Operation, Storage
from . import tensors
from .interception import OPERATOR, REFLECTED

_MOST_HELD = 32
_AVERAGES = ("mean", "mean_all")  # of an empty selection


@dataclass
class Sighting:
    name: str
    site: int | None
    inputs: list[Tensor]
    result: Tensor


class Sentries:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._backend = tracer, tracer.backend
        self.names: frozenset[str] = frozenset()  # of the calls to intercept
        self._sites: set[tuple[str, int | None]] = set()
        self._inputs: dict[str, Operation] = {}  # the first reader of each named input
        self._held: deque[Sighting] = deque(maxlen=_MOST_HELD)
        self._last: list[Sighting] = []

    def learn(self, ops: list[Operation]) -> None:
        for op in ops:
            if op.outputs[0].seen.live and (op.name in _AVERAGES or (is_risky(op) and not op.guarded)):
                self._sites.add((op.name, op.site))
                self.names |= {op.name, OPERATOR + op.name, REFLECTED + op.name}
            for value in op.reads:
                if not value.tracked and value.seen.name and "float" in value.seen.dtype:
                    self._inputs.setdefault(value.seen.name, Operation(op.name, [], op.site, None, 0))

    def saw(self, title: str, args: Any, result: Any) -> None:
        name = title.lstrip(OPERATOR + REFLECTED)
        if isinstance(result, Tensor) and not result.stop_gradient:
            inputs = [each for each in args if isinstance(each, Tensor)]
            if name in _AVERAGES and not (inputs and 0 in inputs[0].shape):
                return
            if (name, site := self._tracer.sites.here()) in self._sites:
                self._held.append(Sighting(name, site, inputs, result))

    def hook(self) -> Clue:
        """Before a backward call: have each op note whether it is given a finite gradient, and passes one on."""
        self._last, bad = [*self._held], set[tuple[int, bool]]()
        self._held.clear()
        for number, each in enumerate(self._last):
            for tensor in (each.result, *filter(tensors.node_of, each.inputs)):
                tensor._register_grad_hook(self._noting(bad, (number, tensor is each.result)))
        places = [Suspect("derivative", each.name, each.site) for each in self._last]

        def clue() -> Suspect:
            found = [place for n, place in enumerate(places) if (n, False) in bad and (n, True) not in bad]
            return found[-1] if found else self._in_inputs()  # Paddle's relu hides a NaN from the loss

        return clue

    def in_loss(self) -> Suspect:
        """After `hook`, and before the call."""
        if (found := self._in_inputs()).op:
            return found
        for each in self._last:
            op = Operation(each.name, [*map(self._observed, each.inputs)], each.site, None, 0)
            if not _is_finite(each.result) and all(map(_is_finite, each.inputs)):
                result = self._observed(each.result)
                result.producer = op
                return in_forward(result)
        return Suspect("unknown")

    def let_go(self) -> None:
        self._last = []
        self._held.clear()

    def _in_inputs(self) -> Suspect:
        for name, held in self._tracer.sites.variables():
            stats = tensors.summary(held) if name in self._inputs and isinstance(held, Tensor) else None
            if stats and held.stop_gradient and (math.isnan(stats[1]) or stats[2] == math.inf):
                reader, what = self._inputs[name], "NaN" if math.isnan(stats[1]) else "Inf"
                return Suspect("data", reader.name, reader.site, f"{name!r} holds {what} before {reader.name} reads it")
        return Suspect("unknown")

    def _observed(self, tensor: Tensor) -> Observed:
        stats = tensors.summary(tensor)
        return Observed(SeenValue([*tensor.shape], tensors.dtype_name(tensor), stats=stats and [*stats]), Storage())

    def _noting(self, bad: set[tuple[int, bool]], key: tuple[int, bool]) -> Any:
        def note(gradient: Tensor) -> None:
            if gradient is not None and self._tracer.safely(_is_finite, gradient) is False:
                bad.add(key)

        return note


def _is_finite(tensor: Tensor) -> bool:
    return all(map(math.isfinite, (tensors.summary(tensor) or ())[1:]))

"""Values that leave the framework, as Python numbers or arrays, and come back."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..records import SeenValue
from ..sites import Sites, locals_of
from ..tape import Observed, Operation, Storage
from .backend import Tensor

MakeOp = Callable[[str, list[Observed], "int | None"], Operation]

_WORDS = {
    "item": ".item()",
    "__float__": "float()",
    "numpy": ".numpy()",
    "__array__": ".numpy()",
    "tolist": ".tolist()",
}
_SUMS = ("add", "radd", "iadd", "sub", "rsub", "isub", "subtract")


@dataclass
class Departure:
    how: str
    value: Observed
    site: int | None
    number: float | None


class Exits:
    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._left: deque[Departure] = deque(maxlen=64)
        self._matched: float | None = None

    def forget(self) -> None:
        self._left.clear()

    def leave(self, name: str, reads: list[Observed], result: Any, here: Callable[[], int | None]) -> None:
        if name in _WORDS and reads and reads[0].tracked:
            number = result if isinstance(result, float) else None
            if number is not None or name not in ("item", "__float__"):
                self._left.append(Departure(_WORDS[name], reads[0], here(), number))

    def among(self, name: str, args: Any, reads: list[Observed], make: MakeOp) -> list[Observed]:
        """For a sum: the operand that left as a number, alone or times a number that the line can see."""
        number = next((each for each in args[:2] if isinstance(each, float) and each), None)
        self._matched = None
        if number is None or name.strip("_") not in _SUMS or not any(each.seen.live for each in reads):
            return []
        numbers = [each for each in reversed(self._left) if each.number and each.value.producer]
        factors = self._visible_numbers() if numbers else set()
        for left, factor in itertools.product(numbers, (1, *factors)):
            if left.number and factor and number in (left.number * factor, left.number / factor):
                self._matched = number
                return [self._cut(left, SeenValue([], "float32"), make)]
        return []

    def is_unfollowed(self, name: str, number: Any, op: Operation) -> bool:
        """A number that is written nowhere in the function is added to a scalar, after another has left."""
        if name not in _SUMS or not isinstance(number, float) or number == self._matched or op.inputs[0].seen.shape:
            return False
        frame = self._sites.caller()
        left = any(
            each.number is not None and each.value.producer and each.value.producer.earlier is None
            for each in self._left
        )
        return left and frame is not None and abs(number) not in frame.f_code.co_consts and bool(number)

    def enter(self, value: Observed, tensor: Tensor, make: MakeOp) -> None:
        """A new tensor from outside. It is taken to come from the arrays that the running function let go."""
        running = {
            (frame.f_code.co_filename, frame.f_code.co_name) for frame in itertools.islice(self._sites.users(), 2)
        }
        for left in reversed(self._left) if "float" in value.seen.dtype else ():
            lines = [] if left.site is None else self._sites.all[left.site].lines[:2]
            is_same = left.number is None or (math.prod(value.seen.shape) == 1 and _close(tensor.item(), left.number))
            is_same |= value.seen.live  # a loss that is made to look as if it had a history
            is_spent = left.value.producer is not None and left.value.producer.earlier is not None
            if is_same and not is_spent and any((line.file, line.function) in running for line in lines):
                cut = self._cut(left, SeenValue(left.value.seen.shape, value.seen.dtype), make)
                value.producer, value.tracked = make("from_outside", [cut], self._sites.here()), True
                value.producer.outputs.append(value)
                return

    def _cut(self, left: Departure, seen: SeenValue, make: MakeOp) -> Observed:
        op = make(left.how.strip(".()"), [left.value], left.site)
        seen.stop, seen.site = left.how, left.site
        op.outputs.append(Observed(seen, Storage(), producer=op, tracked=True))
        return op.outputs[0]

    def _visible_numbers(self) -> set[float]:
        frame = self._sites.caller()
        if frame is None:
            return set()
        own = locals_of(frame)
        scope = frame.f_globals | own
        named = [scope[name] for name in (*frame.f_code.co_names, *own) if name in scope]
        held = [
            each for owner in named if type(owner).__dictoffset__ for each in getattr(owner, "__dict__", {}).values()
        ]
        return {each for each in (*frame.f_code.co_consts, *named, *held[:2000]) if type(each) in (int, float)}


def _close(one: float, other: float) -> bool:
    return bool(other) and abs(one - other) <= 1e-6 * abs(other)

"""Python numbers that remember the tensor that they came from, so that `loss + 0.1 * term.item()` can be traced."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from framework.tracing.outside import Outside


class Traced:
    """Holds no tensor itself: it may end up in the user's logs, and outlive the capture."""

    outside: weakref.ref[Outside]
    index: int

    @property
    def plain(self) -> Any:
        return float.__float__(self) if isinstance(self, float) else int.__int__(self)  # type: ignore[arg-type]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.plain), (self.plain,)


class TracedFloat(Traced, float):
    pass


class TracedInt(Traced, int):
    pass


def traced(number: float | int, outside: Outside, index: int) -> Any:
    result = TracedFloat(number) if isinstance(number, float) else TracedInt(number)
    result.outside, result.index = weakref.ref(outside), index
    return result


def _method(operation: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Traced, *others: Any) -> Any:
        if not all(isinstance(other, int | float) for other in others):
            return NotImplemented
        operands = [*others, self] if reflected else [self, *others]
        result = operation(*(each.plain if isinstance(each, Traced) else each for each in operands))
        outside = self.outside()
        return outside.compute(operation, operands, result) if outside else result

    return method


for _class in (TracedFloat, TracedInt):
    for _name in ("add", "sub", "mul", "truediv", "pow"):
        setattr(_class, f"__{_name}__", _method(getattr(operator, _name)))
        setattr(_class, f"__r{_name}__", _method(getattr(operator, _name), reflected=True))
    for _name in ("neg", "abs"):
        setattr(_class, f"__{_name}__", _method(getattr(operator, _name)))

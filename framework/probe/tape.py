"""The ops of a traced iteration. A value points to its producer and holds no tensor, so a history costs little."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from .records import SeenCall, SeenOp, SeenValue

_MOST_CUT_OFF = 20_000  # ops behind cuts that one graph shows


@dataclass(eq=False, slots=True)
class Storage:
    """What views of one tensor share."""

    is_weight: bool = False
    weight: int | None = None  # its number, once it has one
    writes: list[tuple[int, str, int | None]] = field(default_factory=list)  # the last few: when, by what and where
    last: Observed | None = None  # the result of the last

    def note_write(self, order: int, name: str, site: int | None) -> None:
        self.writes = [*self.writes[-7:], (order, name, site)]


@dataclass(eq=False, slots=True)
class Observed:
    """One tensor's contents at one time."""

    seen: SeenValue
    storage: Storage
    version: int = 0
    producer: Operation | None = None
    tracked: bool = False  # it depends on a weight
    inside: bool = False  # it was made in a custom function's forward, where autograd is off but nothing is cut
    checkpointed: bool = False  # that function is a reentrant checkpoint
    tensor: Any = None  # for a leaf that may be a weight, a weak reference
    numbers: Any = None  # statistics, still on the device
    gradient: Any = None
    data: Any = None  # a copy of its numbers, while a step is being kept


@dataclass(eq=False, slots=True)
class Entered:
    """One call of a module. It does not hold the module, which the script may want freed."""

    path: str
    caller: Entered | None


@dataclass(eq=False, slots=True)
class Operation:
    name: str
    inputs: list[Observed]
    site: int | None
    inside: Entered | None
    order: int
    outputs: list[Observed] = field(default_factory=list)
    barred: list[Observed] = field(default_factory=list)
    state: str = ""
    args: dict[str, int] = field(default_factory=dict)
    guarded: bool = False  # an epsilon or a clamp keeps its input in its domain, or it has none to leave
    earlier: int | None = None
    freed: bool = False
    unfollowed: bool = False
    converted_at: int | None = None  # the site of the to_static that it ran under
    given: dict[str, Any] | None = None  # its arguments by name, while a step is being kept

    @property
    def reads(self) -> list[Observed]:
        return self.inputs + self.barred


def history(values: Iterable[Observed], enter: Callable[[Observed], bool] = lambda value: True) -> set[Operation]:
    found: set[Operation] = set()
    pending = [*values]
    while pending:
        value = pending.pop()
        if value.producer is not None and value.producer not in found and enter(value):
            found.add(value.producer)
            pending += value.producer.reads
    return found


def choose_ops(loss: Observed, recent: Iterable[Operation], since: int) -> list[Operation]:
    """The loss's live history, the cut-off part that ran after `since`, and the live ops that the loss left unused."""
    live = history([loss], lambda value: value.seen.live)
    whole = history([loss], lambda value: value.producer in live or _order(value) >= since)
    cut_off = sorted(whole - live, key=lambda op: op.order)[-_MOST_CUT_OFF:]
    fresh = (op for op in recent if op.earlier is None and op.state != "opaque")  # that may be an earlier loss
    unused = (op for op in fresh if any(value.seen.live for value in op.outputs))
    return sorted({*live, *cut_off, *unused}, key=lambda op: op.order)


def numbered(ops: list[Operation], loss: Observed) -> tuple[dict[Observed, int], list[SeenOp], list[SeenCall]]:
    numbers: dict[Observed, int] = {}
    calls: dict[Entered | None, int] = {}
    seen_calls: list[SeenCall] = []

    def number(values: list[Observed]) -> list[int]:
        return [numbers.setdefault(value, len(numbers)) for value in values]

    seen = []
    for op in ops:
        inputs, barred = number(op.inputs), number(op.barred)
        new, entered = [], op.inside
        while entered is not None and entered not in calls:
            new.append(entered)
            entered = entered.caller
        for entered in reversed(new):
            calls[entered] = len(seen_calls)
            seen_calls.append(SeenCall(entered.path, calls.get(entered.caller)))
        module = op.inside.path if op.inside else ""
        facts = (op.site, module, op.state, barred, op.args, op.earlier, op.freed, calls.get(op.inside))
        seen.append(SeenOp(op.name, inputs, number(op.outputs), *facts))
    number([loss])
    return numbers, seen, seen_calls


def _order(value: Observed) -> int:
    return value.producer.order if value.producer else -1

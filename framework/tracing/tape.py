"""What a step did, before anything has a name: values, and the records of the ops between them."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from framework.ir import GradState, Source, Stop
from framework.ir.capture import EarlierBackward
from framework.ir.dtypes import ITEM_SIZE
from framework.probe import private
from framework.tracing.frames import Frames

if TYPE_CHECKING:
    from framework.tracing.aliases import Stamp

_LARGEST_DENSE = 1 << 26  # elements; a sparse tensor with more is left without a value


@dataclass(frozen=True)
class Detachment:
    """A statement that took a tensor out of autograd's graph."""

    how: str
    source: Source | None


@dataclass(eq=False, slots=True)
class TapeValue:
    """One tensor's contents at one time. A leaf has no producer, and has a private copy as `data`."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    epoch: int  # how many backward passes came before it
    producer: Record | None = None
    tracked: bool = False  # it depends on a parameter, or on a tensor that requires a gradient
    live: bool = False  # and no cut lies between
    stop: Stop | None = None
    data: Tensor | None = None
    tensor: Tensor | None = None  # the user's own tensor, for a leaf that stands for one
    hint: str = ""  # what to call a leaf that no module owns
    source: Source | None = None
    returned_as: TapeValue | None = None  # for the result inside a custom Function, the result outside
    stray: Detachment | None = None  # for a constant: a Python number in it may come from what left torch there

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point or self.dtype.is_complex


# A slot holds one value or a list, as the op's argument does.
TapeSlots = dict[str, Any]


@dataclass(eq=False, slots=True)
class RunningModule:
    """One call of a module."""

    module: nn.Module
    caller: RunningModule | None


@dataclass(eq=False, slots=True)
class Record:
    type: str
    inputs: TapeSlots
    outputs: TapeSlots
    args: dict[str, Any]
    source: Source | None
    inside: RunningModule | None
    order: int
    overload: str = ""
    kind: str = ""
    gradient: GradState = GradState.HAS_GRAD_MAKER
    no_grad: set[str] = field(default_factory=set)
    question: Hashable = None  # if set, autograd is asked for `gradient` and `no_grad`
    inexact: str = ""
    bias: str = ""  # the input slot that the program calls "bias"
    numbers: set[str] = field(default_factory=set)  # slots of traced numbers that the op takes as tensors
    requiring: set[str] = field(default_factory=set)  # the input slots that required a gradient
    guessed: bool = False  # nothing shows that it depends on its inputs
    optional: bool = False  # left out of the program unless another op reads it
    stamps: dict[str, list[Stamp]] = field(default_factory=dict)  # by slot: the tensors that autograd could save
    saves_unchecked: bool = False  # under saved-tensor hooks, autograd does not notice later writes
    saves: dict[str, set[str]] = field(default_factory=dict)  # for each input slot, the slots that its gradient needs
    stray: Detachment | None = None  # as for a value, but of a number among its arguments
    sequence_nr: int | None = None  # of the node that autograd made for it
    earlier_backward: EarlierBackward | None = None

    @property
    def reads(self) -> Iterator[TapeValue]:
        return values_in(self.inputs.values())

    @property
    def writes(self) -> Iterator[TapeValue]:
        return values_in(self.outputs.values())

    def redirect(self, replacements: dict[TapeValue, TapeValue]) -> None:
        for slot, held in self.inputs.items():
            many = isinstance(held, list)
            self.inputs[slot] = (
                [replacements.get(each, each) for each in held] if many else replacements.get(held, held)
            )


def as_list(held: Any) -> list[Any]:
    return list(held) if isinstance(held, list | tuple) else [held]


def values_in(slots: Iterable[Any]) -> Iterator[TapeValue]:
    return (value for held in slots for value in as_list(held) if value is not None)


def history(values: Iterable[TapeValue], enter: Callable[[Record], bool] = lambda record: True) -> list[Record]:
    """The records that `values` depend on, each after those that it reads."""
    ordered: list[Record] = []
    seen: set[Record] = set()
    pending = [(value.producer, False) for value in values][::-1]
    while pending:
        record, expanded = pending.pop()
        if record is not None and expanded:
            ordered.append(record)
        elif record is not None and record not in seen and enter(record):
            seen.add(record)
            pending += [(record, True), *[(value.producer, False) for value in record.reads][::-1]]
    return ordered


def dtype_name(dtype: torch.dtype) -> str | None:
    name = str(dtype).removeprefix("torch.")
    return name if name in ITEM_SIZE else None


def is_freed(tensor: Tensor) -> bool:
    """FSDP frees a weight's memory between its uses, and reading it then crashes the process."""
    has_storage = tensor.layout is torch.strided and not tensor.is_nested and private.has_storage(tensor)
    return has_storage and tensor.numel() > 0 and not tensor.untyped_storage().nbytes()


def private_copy(tensor: Tensor) -> Tensor | None:
    if tensor.is_meta or tensor.is_nested or dtype_name(tensor.dtype) is None:
        return None
    with private.without_dispatch(), private.without_function_modes(), torch.no_grad():
        if private.local_part(tensor) is not tensor or is_freed(tensor):
            return None
        if tensor.layout is not torch.strided:
            return tensor.detach().to_dense().cpu() if tensor.numel() <= _LARGEST_DENSE else None
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())


class Tape:
    """Values point to their producers, so `records` is needed only for the ops that the loss does not use."""

    def __init__(self, frames: Frames, most_records: int | None = None) -> None:
        self.frames = frames
        self.records: deque[Record] = deque(maxlen=most_records)
        self.inside: RunningModule | None = None  # the innermost module whose forward is running
        self.epoch = 0
        self.clock = itertools.count()

    def value(self, like: Tensor | TapeValue) -> TapeValue:
        return TapeValue(like.dtype, () if getattr(like, "is_nested", False) else tuple(like.shape), self.epoch)

    def constant(self, tensor: Tensor, hint: str = "constant") -> TapeValue:
        value = self.value(tensor)
        value.data, value.hint, value.source = private_copy(tensor), hint, self.frames.here()
        return value

    def add(
        self, type: str, inputs: TapeSlots, outputs: TapeSlots, source: Source | None = None, **fields: Any
    ) -> Record:
        args, source = fields.pop("args", {}), source or self.frames.here()
        record = Record(type, inputs, outputs, args, source, self.inside, next(self.clock), **fields)
        reads = list(values_in(held for slot, held in inputs.items() if slot not in record.no_grad))
        tracked, live = any(value.tracked for value in reads), any(value.live for value in reads)
        stray = None if live else next((value.stray for value in reads if value.stray), None)
        stray = stray or (None if tracked else record.stray)  # a number times a tensor that is followed is no stray
        for value in record.writes:
            value.producer, value.tracked, value.live, value.stray = record, tracked, live and value.is_float, stray
        self.records.append(record)
        return record

    def derive(self, type: str, like: Tensor | TapeValue, inputs: TapeSlots, **fields: Any) -> TapeValue:
        """The one result of an op that the capture makes up."""
        result = self.value(like)
        self.add(type, inputs, {"out": result}, optional=True, **fields)
        return result

    def cut(self, value: TapeValue, how: str, type: str = "torch.detach", source: Source | None = None) -> TapeValue:
        """`value` again, with its gradient stopped. Cutting a constant changes nothing."""
        if not value.tracked or not value.is_float:
            return value
        source = source or self.frames.here()
        result = self.derive(type, value, {"self": value}, source=source, kind="assign")
        result.stop, result.live = Stop(how, str(source or how)), False
        return result

    def without_derivative(self, value: TapeValue, type: str) -> TapeValue:
        """`value` was computed with autograd off, and then given a history that raises if a gradient reaches it."""
        for record in history([value], lambda each: value.stop is not None and next(each.writes).stop == value.stop):
            for result in record.writes:
                result.stop = None
        return self.derive(type, value, {"self": value}, gradient=GradState.MISSING)

    def fixed(self, type: str, tensor: Tensor, depends_on: list[TapeValue], **fields: Any) -> TapeValue:
        """A value that depends on others in a way that cannot be run again, so it replays as it was recorded."""
        fields.setdefault("gradient", GradState.NON_DIFFERENTIABLE)
        inputs = {"self": depends_on, "recorded": self.constant(tensor, "recorded")}
        result = self.derive(type, tensor, inputs, no_grad={"recorded"}, **fields)
        result.live &= fields["gradient"] is not GradState.NON_DIFFERENTIABLE
        return result

"""Which value each tensor holds now, given that tensors share memory and are written in place.

A *family* is a tensor and its views. They share their history, so a write to one is a new version of all.
Families can share memory too, as a tensor and its detach() do: a write then changes the other's contents,
but not its history.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from framework.ir import GradState
from framework.ops.pytorch.strides import overlap, span
from framework.probe import private
from framework.tracing.autograd_graph import leaves_behind
from framework.tracing.tape import Detachment, Record, Tape, TapeValue

Layout = tuple[tuple[int, ...], tuple[int, ...], int]


@dataclass(eq=False, slots=True)
class Write:
    family: Family
    layout: Layout
    value: TapeValue
    counter: object  # autograd's version counter that the write raised, if any


@dataclass(eq=False, slots=True)
class Memory:
    made_in_step: bool
    writes: list[Write] = field(default_factory=list)
    owner: Family | None = None
    unseen_changes: int = 0  # writes whose contents no op on the tape computes
    lent: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # what numpy can write to, and what it held


@dataclass(eq=False, slots=True)
class Family:
    memory: Memory
    layout: Layout
    value: TapeValue
    counter: object  # shared with the families whose writes autograd notices
    cut: Detachment | None = None
    applied: int = 0  # how many of the memory's writes `value` includes
    unseen_changes: int = 0


@dataclass(eq=False, slots=True)
class Holding:
    family: Family
    layout: Layout
    value: TapeValue
    whole: TapeValue  # the family's value when `value` was taken from it
    undecided: bool = False  # a detach that autograd may have made for itself, to attach again in the backward pass


@dataclass(frozen=True, slots=True)
class Stamp:
    """A tensor as it was when an op read or wrote it."""

    value: TapeValue
    family: Family
    layout: Layout
    writes: int

    def later_writes(self) -> Iterator[tuple[Record, bool]]:
        """Each op that wrote to it afterwards, and whether autograd notices."""
        for write in self.family.memory.writes[self.writes :]:
            noticed = write.counter is self.family.counter
            if write.value.producer and (noticed or overlap(write.layout, self.layout)):
                yield write.value.producer, noticed


def layout_of(tensor: Tensor) -> Layout:
    if not has_memory(tensor):
        return (), (), 0
    return tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())


def has_memory(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested and private.has_storage(tensor)


class Aliases:
    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.holdings: Any = WeakIdKeyDictionary()
        self._memories: Any = WeakIdKeyDictionary()

    def memory(self, tensor: Tensor, made_in_step: bool = False) -> Memory:
        if not has_memory(tensor):
            return Memory(made_in_step)
        storage = tensor.untyped_storage()
        if (memory := self._memories.get(storage)) is None:
            memory = self._memories[storage] = Memory(made_in_step)
        return memory

    def is_tracked(self, tensor: Tensor) -> bool:
        holding = self.holdings.get(tensor)
        if holding is not None:
            return holding.value.tracked or holding.family.value.tracked or tensor.requires_grad
        return tensor.requires_grad or isinstance(tensor, nn.Parameter)

    def is_stray(self, tensor: Tensor) -> bool:
        holding = self.holdings.get(tensor)
        return holding is not None and holding.value.stray is not None

    def current(self, tensor: Tensor) -> TapeValue:
        """The result of a custom Function, as its forward left it: the history that it has now is not its own."""
        holding = self.holdings.get(tensor)
        if holding is None:
            return self.tape.constant(tensor)
        holding.undecided = False
        return self.read(tensor)

    def read(self, tensor: Tensor) -> TapeValue:
        holding = self.holdings.get(tensor) or self._adopt(tensor)
        if holding.undecided:
            self._decide(tensor, holding)
        family = holding.family
        self._catch_up(family)
        if family.memory.lent and _take_stock(family.memory):
            family.memory.unseen_changes += 1
        if family.unseen_changes != family.memory.unseen_changes:
            return self.bind(tensor, self._changed(tensor, holding.value), family.counter).value
        if holding.whole is not family.value:
            holding.value, holding.whole = self._part(family, holding.layout, tensor), family.value
        if tensor.requires_grad and not holding.value.tracked and tensor.is_leaf:  # requires_grad_() on a constant
            return self.bind(tensor, self._leaf(tensor), family.counter).value
        return holding.value

    def stamp(self, tensor: Tensor) -> Stamp:
        holding = self.holdings[tensor]
        return Stamp(holding.value, holding.family, holding.layout, len(holding.family.memory.writes))

    def bind(self, tensor: Tensor, value: TapeValue, counter: object = None, cut: Detachment | None = None) -> Holding:
        """Start a family."""
        memory, layout = self.memory(tensor, made_in_step=True), layout_of(tensor)
        family = Family(memory, layout, value, counter or object(), cut, len(memory.writes), memory.unseen_changes)
        memory.owner = memory.owner or family
        holding = self.holdings[tensor] = Holding(family, layout, value, value)
        return holding

    def bind_view(self, view: Tensor, value: TapeValue, base: Tensor) -> None:
        family = self.holdings[base].family
        self.holdings[view] = Holding(family, layout_of(view), value, family.value)

    def bind_detached(self, alias: Tensor, tensor: Tensor, cut: Detachment) -> None:
        """Whether this detach is a cut shows only when its result is used."""
        known = self.holdings.get(tensor)
        if known is not None and known.undecided:
            holding = self.bind(alias, known.value, known.family.counter, known.family.cut)
            holding.family.applied = known.family.applied
        else:
            holding = self.bind(alias, self.read(tensor), self.holdings[tensor].family.counter, cut)
        holding.undecided = True

    def rebind(self, tensor: Tensor, value: TapeValue, cut: Detachment | None = None) -> None:
        """Give a tensor another history. Its contents and its version counter stay."""
        known = self.holdings.get(tensor)
        self.bind(tensor, value, known and known.family.counter, cut)

    def write(self, tensor: Tensor, value: TapeValue, recorded_by_autograd: bool) -> None:
        holding = self.holdings[tensor]
        family = holding.family
        keeps_history = not recorded_by_autograd and (family.value.live or tensor.requires_grad)
        family.value = self._overwritten(family, holding.layout, value, keeps_history)
        family.memory.writes.append(Write(family, holding.layout, value, family.counter))
        family.applied = len(family.memory.writes)
        _take_stock(family.memory)
        if holding.layout == family.layout or not keeps_history:
            holding.value, holding.whole = family.value if holding.layout == family.layout else value, family.value

    def touch(self, tensor: Tensor, value: TapeValue) -> None:
        """An op such as unsqueeze_ writes no element, but autograd counts it as a write."""
        family = self.holdings[tensor].family
        family.memory.writes.append(Write(family, ((0,), (1,), 0), value, family.counter))

    def lend(self, tensor: Tensor) -> None:
        """Numpy has been given this tensor's memory."""
        self.memory(tensor).lent.append((tensor.detach(), tensor.detach().clone()))

    def forget_constants(self, keep_weights: bool) -> None:
        """After a backward pass, what has no history any more is an input of the next step."""
        for tensor, holding in list(self.holdings.items()):
            if not tensor.requires_grad and not (keep_weights and isinstance(tensor, nn.Parameter)):
                del self.holdings[tensor]
                holding.family.memory.owner = None

    def _adopt(self, tensor: Tensor) -> Holding:
        """A tensor that no recorded op made."""
        memory = self.memory(tensor)
        owner = memory.owner
        if owner is not None and memory.made_in_step and owner.value.tracked:  # as_subclass and its like
            self._catch_up(owner)
            value = self._part(owner, layout_of(tensor), tensor)
            return self.bind(tensor, value if tensor.grad_fn else self.tape.cut(value, "a new tensor"), owner.counter)
        if tensor.grad_fn is None:
            return self.bind(tensor, self._leaf(tensor))
        if (
            base := private.view_base(tensor)
        ) is not None and base.is_leaf:  # a view of a weight, taken before the step
            self.read(base)
            self.bind_view(tensor, self._part(self.holdings[base].family, layout_of(tensor), tensor), base)
            return self.holdings[tensor]
        leaves = [self.read(leaf) for leaf in leaves_behind(tensor)]
        value = self.tape.fixed("torch.earlier", tensor, leaves, gradient=GradState.HAS_GRAD_MAKER, inexact=_EARLIER)
        assert value.producer is not None
        value.producer.sequence_nr = private.sequence_nr(tensor.grad_fn)
        return self.bind(tensor, value)

    def _leaf(self, tensor: Tensor) -> TapeValue:
        is_parameter = isinstance(tensor, nn.Parameter)
        value = self.tape.constant(tensor, "" if is_parameter else self.tape.frames.name_of(tensor))
        value.tensor, value.live = tensor, tensor.requires_grad
        value.tracked = tensor.requires_grad or is_parameter
        return value

    def _changed(self, tensor: Tensor, old: TapeValue) -> TapeValue:
        """The tensor after a write that was not an op, such as batch norm's to its statistics."""
        new = self.tape.constant(tensor, "updated")
        if not old.tracked:
            return new
        return self.tape.derive("torch.overwrite", old, {"self": old, "value": new}, args={"keeps_history": True})

    def _decide(self, tensor: Tensor, holding: Holding) -> None:
        family, value = holding.family, holding.value
        if tensor.grad_fn is not None and tensor.grad_fn.name().endswith("Error"):
            value = self.tape.without_derivative(value, "torch.once_differentiable")
        elif tensor.grad_fn is not None or (tensor.requires_grad and private.running_node() is not None):
            value = value.returned_as or value
        elif family.cut is not None:
            value = self.tape.cut(value, family.cut.how, source=family.cut.source)
        holding.value = holding.whole = family.value = value
        holding.undecided = False

    def _catch_up(self, family: Family) -> None:
        writes = family.memory.writes
        for write in writes[family.applied :]:
            if write.family is family or not overlap(write.layout, family.layout):
                continue
            value, source = write.value, write.value.producer.source if write.value.producer else None
            if value.stop is None:
                cut = Detachment(write.family.cut.how, source) if write.family.cut else family.cut
                value = self.tape.cut(value, cut.how if cut else "shared memory", source=cut.source if cut else source)
            family.value = self._overwritten(family, write.layout, value, family.value.live)
        family.applied = len(writes)

    def _overwritten(self, family: Family, part: Layout, value: TapeValue, keeps_history: bool) -> TapeValue:
        old = family.value
        args: dict[str, Any] = {"keeps_history": True} if keeps_history else {}
        if part != family.layout:
            args |= {"layout": _plain(family.layout), "part": _plain(part)}
        if value.dtype != old.dtype:
            args["refuses"] = _REINTERPRETS
        if not args:
            return value
        source = value.producer.source if value.producer else None
        return self.tape.derive("torch.overwrite", old, {"self": old, "value": value}, args=args, source=source)

    def _part(self, family: Family, layout: Layout, like: Tensor) -> TapeValue:
        if layout == family.layout and like.dtype == family.value.dtype:
            return family.value
        args: dict[str, Any] = {"layout": _plain(family.layout), "part": _plain(layout)}
        if like.dtype != family.value.dtype:
            args["refuses"] = _REINTERPRETS
        if span(layout)[0] < span(family.layout)[0] or span(layout)[1] > span(family.layout)[1]:
            args["refuses"] = "it reads memory outside the tensors that the step was given"
        return self.tape.derive("torch.window", like, {"self": family.value}, args=args)

    def window(self, base: Tensor, view: Tensor) -> TapeValue:
        """What `as_strided` shows, which may be more of the memory than `base` does."""
        return self._part(self.holdings[base].family, layout_of(view), view)


_REINTERPRETS = "the step wrote to memory that it also read as another dtype"
_EARLIER = "a tensor was computed before the step began"


def _take_stock(memory: Memory) -> bool:
    """Whether memory that numpy shares has changed since the last look."""
    if all(bool(((now == then) | (now.isnan() & then.isnan())).all()) for now, then in memory.lent):
        return False
    memory.lent = [(now, now.clone()) for now, _ in memory.lent]
    return True


def _plain(layout: Layout) -> list[Any]:
    return [list(layout[0]), list(layout[1]), layout[2]]

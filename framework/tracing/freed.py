"""Which ops of a step have lost their saved tensors to an earlier backward call."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

from torch.autograd.function import FunctionCtx

from framework.ir import Source
from framework.ir.capture import EarlierBackward
from framework.probe import private
from framework.tracing.autograd_graph import AutogradNode, leading_to, nodes_behind
from framework.tracing.tape import Record, TapeValue, history


class FreedNodes:
    def __init__(self) -> None:
        self._run_by: dict[int, Source | None] = {}  # by a node's sequence number, the call that did not retain it

    def note_call(self, tensors: Iterable[Any], inputs: Iterable[Any], source: Source | None) -> None:
        """A backward call, or one of `autograd.grad`, is about to free the graph that it runs."""
        self._run_by |= dict.fromkeys(map(private.sequence_nr, nodes_behind(tensors, inputs)), source)

    def mark(self, loss: TapeValue, tensors: Iterable[Any], inputs: Iterable[Any] = ()) -> None:
        """If a backward call on `tensors` would meet a freed node, say on the records where it has been before."""
        nodes = nodes_behind(tensors, inputs)
        records = {record.sequence_nr: record for record in history([loss])[::-1] if record.sequence_nr is not None}
        freed = {node for node in nodes if self._is_freed(node, records)}
        if not freed:
            return
        doomed = {*map(private.sequence_nr, leading_to(nodes, freed))}
        numbers = sorted(records)
        # A node that wraps an op's own, as for a write to a view, was numbered just after it.
        nearest = {numbers[at - 1]: nr for nr in map(private.sequence_nr, freed) if (at := bisect_right(numbers, nr))}
        for number, record in records.items():
            is_freed = number in nearest or (record.type == "torch.earlier" and number in doomed)
            if is_freed or number in self._run_by:
                record.earlier_backward = EarlierBackward(self._run_by.get(nearest.get(number, number)), is_freed)

    def _is_freed(self, node: AutogradNode, records: dict[int, Record]) -> bool:
        number = private.sequence_nr(node)
        if isinstance(node, FunctionCtx):  # it raises only if its backward reads what its forward saved
            return number in self._run_by and number in records and bool(records[number].stamps.get("saved"))
        return private.has_freed_tensors(node) or (number in self._run_by and node.name().endswith("CopySlices"))

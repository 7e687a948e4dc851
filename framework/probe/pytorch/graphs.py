"""Turn the tape into the graph of one backward call, and explain a call that raised."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torch import Tensor

from .. import private
from ..records import Failure, SeenGraph, SeenValue
from ..tape import Observed, Operation, Storage, choose_ops, numbered
from .recorder import TAG, Tracer
from .tensors import node_name, read


class TracedCall:
    """Made just before the call runs."""

    def __init__(self, tracer: Tracer, losses: list[Tensor], nodes: list[Any], since: int) -> None:
        values = [*map(tracer.read, losses)]
        self.loss = values[0]
        if values[1:]:
            total = Operation("stack", values, tracer.sites.here(), None, next(tracer.clock))
            self.loss = Observed(
                SeenValue([], values[0].seen.dtype, live=True), Storage(), producer=total, tracked=True
            )
            total.outputs.append(self.loss)
        self.ops = choose_ops(self.loss, tracer.recent, since)
        tracer.name_weights(self.ops)
        self.reached = {node.metadata[TAG]: None for node in nodes if TAG in node.metadata}
        for node in nodes:
            if (op := node.metadata.get(TAG)) and op.earlier is not None:
                op.freed |= _is_freed(node)
        for op in self.ops:
            for value in (*op.reads, *op.outputs):
                value.gradient = value.seen.gradient = None

    @property
    def shape(self) -> int:
        return hash(tuple((op.name, op.site, op.outputs[0].seen.live) for op in self.ops))

    def graph(self, step: int, site: int | None, gradients: dict[int, float], scale: float) -> SeenGraph:
        """After the call. `gradients` are the norms of the weights' gradients."""
        numbers, ops, calls = numbered(self.ops, self.loss)
        found = iter(read([each for value in numbers for each in (*(value.numbers or ()), *(value.gradient or ()))]))
        for value in numbers:
            seen = value.seen
            if value.numbers:
                stats = [next(found) for _ in value.numbers]
                seen.stats, seen.dead, value.numbers = stats[:3], next(iter(stats[3:]), None), None
            if value.gradient:
                seen.gradient, value.gradient = [next(found) / scale for _ in value.gradient], None
            elif seen.weight in gradients and seen.live:
                norm = gradients[seen.weight] / scale
                seen.gradient = [norm, -norm, norm]
        values = [replace(value.seen) for value in numbers]
        unfollowed = [op.site for op in self.reached if op.unfollowed and op.site is not None]
        return SeenGraph(step, site, values, ops, numbers[self.loss], unfollowed=unfollowed, calls=calls)

    def spend(self, site: int | None) -> None:
        for op in self.reached:
            op.earlier = -1 if site is None else site


def blame(failure: Failure, nodes: list[Any], entered: Operation | None, steps: dict[int, Any]) -> None:
    """Fill in the forward op. `steps` has, by weight, when and where an optimizer last changed it."""
    if entered is not None:
        failure.op, failure.op_site = entered.name, entered.site
    if "inplace operation" not in failure.message:
        return
    for node in nodes:
        if any(isinstance(each, RuntimeError) and "inplace" in str(each) for _, each in private.saved_by(node)):
            op: Operation | None = node.metadata.get(TAG)
            failure.op, failure.op_site = (op.name, op.site) if op else (node_name(node), None)
            storages = [value.storage for value in (*op.reads, *op.outputs)] if op else []
            writes = [write for storage in storages for write in storage.writes]
            writes += [steps[storage.weight] for storage in storages if storage.weight in steps]
            if op and (later := [write for write in writes if write[0] > op.order]):
                _, failure.writer, failure.writer_site = min(later, key=lambda write: write[0])
            return


def _is_freed(node: Any) -> bool:
    if not hasattr(type(node), "saved_tensors"):
        return private.has_freed_tensors(node)
    return True  # a custom function's context: asking would unpack what it saved

"""Turn the tape into the graph of one backward call."""

from __future__ import annotations

from dataclasses import replace

from ..records import SeenGraph, SeenValue
from ..tape import Observed, Operation, Storage, choose_ops, numbered
from .autograd import Autograd, BackwardRun
from .tracer import Tracer


class TracedCall:
    """Made just before the call runs."""

    def __init__(self, tracer: Tracer, autograd: Autograd, call: BackwardRun, since: int) -> None:
        self._backend, values = tracer.backend, [*map(tracer.read, call.losses)]
        self.loss = values[0]
        if values[1:]:
            total = Operation("stack", values, tracer.sites.here(), None, next(tracer.clock))
            self.loss = Observed(
                SeenValue([], values[0].seen.dtype, live=True), Storage(), producer=total, tracked=True
            )
            total.outputs.append(self.loss)
        self.ops = choose_ops(self.loss, tracer.recent, since)
        tracer.name_weights(self.ops)
        self.reached = [*autograd.reached(call, self.loss)]
        for op in self.ops:
            for value in (*op.reads, *op.outputs):
                value.gradient = value.seen.gradient = None

    @property
    def shape(self) -> int:
        return hash(tuple((op.name, op.site, op.outputs[0].seen.live) for op in self.ops))

    def graph(self, step: int, site: int | None, gradients: dict[int, float], scale: float) -> SeenGraph:
        """After the call. `gradients` are the norms of the weights' gradients."""
        numbers, ops, calls = numbered(self.ops, self.loss)
        found = iter(
            self._backend.read(
                [each for value in numbers for each in (*(value.numbers or ()), *(value.gradient or ()))]
            )
        )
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

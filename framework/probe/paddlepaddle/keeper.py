"""Keep one step with its tensors: its ops' arguments, and the numbers that it starts from.

The script's Python has no torch, so this writes plain arrays and JSON. `framework.formats.kept_step` makes the Program.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from ..loop.autograd import BackwardRun, first_write_after
from ..loop.backend import Backend
from ..loop.census import Census
from ..loop.graphs import TracedCall, seen_graph
from ..loop.watcher import Watcher
from ..records import KeptLayer, KeptOps, KeptStep, LaterWrite, as_json
from ..tape import Observed, Operation
from . import tensors
from .pylayers import InsideLayer, rehearse
from .recorder import PaddleTracer

_LOOK_BACK = 4  # a GAN runs the forward pass of one backward call before several others
_NOT_ARGUMENTS = ("name", "out", "place")


class Keeper:
    def __init__(self, tracer: PaddleTracer) -> None:
        self._tracer = tracer
        self.since = 0  # what was made before this moment may not be in the step, so its numbers are kept
        self._reads: dict[int, Observed] = {}
        self._random: Any = None

    def before(self, name: str, found: list[Tensor], reads: list[Observed]) -> None:
        self._reads = dict(zip(map(id, found), reads, strict=True))
        self._random = paddle.get_rng_state() if name == "dropout" else None
        for tensor, value in zip(found, reads, strict=True) if any(each.tracked for each in reads) else ():
            is_older = value.producer is None or value.producer.order < self.since
            if value.data is None and is_older and not (value.seen.weight is not None and value.tensor):
                value.data = _copy(tensor)

    def after(self, op: Operation, given: dict[str, Any] | None, results: list[Tensor]) -> None:
        for tensor, value in zip(results, op.outputs, strict=True):
            if "float" not in value.seen.dtype or op.state == "discrete" or (not value.seen.live and given is None):
                value.data = _copy(tensor)
        if given is not None:
            if op.name in ("getitem", "setitem"):
                given = given | {"index": _positions(given["x"], given["index"])}
            elif op.name == "dropout" and self._random is not None:
                given = {"x": given["x"], "mask": self._mask(given)}
            op.given = {key: self._plain(held) for key, held in given.items() if key not in _NOT_ARGUMENTS}

    def look_into(self, op: Operation, kind: type, args: Any, kwargs: Any) -> None:
        """`op` is the call of that PyLayer which has just run."""
        given = [*self._tracer.backend.tensors_in((args, kwargs), 4)]
        if len(given) == len(op.inputs):  # else it has read weights of its own
            with contextlib.suppress(Exception):  # it is then left without numbers, and the report says so
                op.rehearsal = rehearse(self._tracer, kind, op.inputs, args, kwargs)

    def step(
        self, traced: TracedCall, site: int | None, optimized: set[int] | None, own: set[int] | None
    ) -> tuple[KeptStep, dict[str, np.ndarray]]:
        """`own` are the weights that it is about. None means all."""
        weights = {number: tensor for tensor, number in self._tracer.census.numbers.items()}
        packer = _Packer(self._tracer.backend, {*weights} if own is None else own)
        ops, numbers = packer.ops(traced.ops, traced.loss)
        ops.graph = traced.graph(1, site, {}, 1.0)
        rehearsed = ((number, op.rehearsal) for number, op in enumerate(traced.ops) if op.rehearsal)
        step = KeptStep(
            ops,
            {number: packer.layer(rehearsal, numbers) for number, rehearsal in rehearsed},
            {number: packer.key(_copy(weights[number])) for number in sorted(packer.own)},
            None if optimized is None else sorted(optimized),
            [*_writes(traced.ops, numbers)],
        )
        return step, packer.arrays

    def _mask(self, given: dict[str, Any]) -> np.ndarray:
        """What the dropout multiplied by. Drawing it again leaves the generator where the op had left it."""
        paddle.set_rng_state(self._random)
        result = paddle._C_ops.dropout(paddle.ones_like(given["x"]), *[*given.values()][1:])
        return tensors.copied(next(self._tracer.backend.tensors_in([result])))

    def _plain(self, held: Any) -> Any:
        if isinstance(held, Tensor):
            return self._reads.get(id(held)) or tensors.copied(held)
        if isinstance(held, list | tuple):
            return [*map(self._plain, held)]
        if isinstance(held, np.generic):
            return held.item()
        if held is None or isinstance(held, bool | int | float | str | np.ndarray):
            return held
        return str(held).rpartition(".")[2].lower()  # a dtype


class _Packer:
    """Turns the tape into records and arrays."""

    def __init__(self, backend: Backend, own: set[int]) -> None:
        self._backend, self.own = backend, own
        self.arrays: dict[str, np.ndarray] = {}

    def key(self, numbers: Any) -> str:
        self.arrays[key := f"array_{len(self.arrays)}"] = numbers
        return key

    def ops(self, ops: list[Operation], end: Observed) -> tuple[KeptOps, dict[Observed, int]]:
        graph, numbers = seen_graph(self._backend, ops, end, {}, 1.0)
        data = {}
        for value, number in numbers.items():
            leaf = value.tensor() if value.tensor and value.data is None and value.seen.weight not in self.own else None
            if (held := value.data if leaf is None else _copy(leaf)) is not None:
                data[number] = self.key(held)

        def written(held: Any) -> Any:
            if isinstance(held, np.ndarray):
                return {"array": self.key(held)}
            if isinstance(held, Observed):
                return {"value": numbers[held]} if held in numbers else {"array": self.key(np.zeros(held.seen.shape))}
            return [*map(written, held)] if isinstance(held, list) else held

        arguments = [op.given and {key: written(held) for key, held in op.given.items()} for op in ops]
        return KeptOps(graph, arguments, data), numbers

    def layer(self, seen: InsideLayer, outer: dict[Observed, int]) -> KeptLayer:
        ops, numbers = self.ops(seen.ops, seen.results[0])
        for value in (*seen.inputs, *seen.upstream):
            if value not in numbers:
                numbers[value] = len(numbers)
                ops.graph.values.append(value.seen)
            ops.data.pop(numbers[value], None)
        inputs, results, upstream = (
            [*map(numbers.__getitem__, each)] for each in (seen.inputs, seen.results, seen.upstream)
        )
        gradients = [None if value is None else numbers[value] for value in seen.gradients]
        return KeptLayer(
            ops, seen.forward_ops, [outer[value] for value in seen.arguments], inputs, results, upstream, gradients
        )


def keep_one_step(watcher: Watcher, tracer: PaddleTracer, path: str, call: int, then_stop: bool) -> None:
    """Save the step of that backward call at `path`.npz."""
    keeper = Keeper(tracer)
    tracer.keeper = keeper if call <= _LOOK_BACK else None
    watcher.attention.trace_until(call)

    def on_trace(run: BackwardRun) -> None:
        number = watcher.header.backward_calls + 1
        tracer.keeper = keeper if call - _LOOK_BACK <= number < call else None
        if number == call and run.traced:
            watcher.census.refresh()
            try:
                _write(*keeper.step(run.traced, run.site, *_served(watcher.census, run.traced)), f"{path}.npz")
            except Exception as error:  # the run is worth more than the step
                watcher.header.notes.append(f"The step's tensors could not be kept: {error}")
        keeper.since = next(tracer.clock)

    watcher.on_trace, watcher.last_call = on_trace, call if then_stop else None


def _served(census: Census, traced: TracedCall) -> tuple[set[int] | None, set[int]]:
    """The weights that the call's optimizers hold, and those of every model that takes part.

    In a GAN, one backward call serves one optimizer, and the other's weights are cut off on purpose.
    """
    reached = {value.seen.weight for op in traced.reached for value in op.inputs}
    ours = [each for each in census.updaters if not reached.isdisjoint(each.weights)] or census.updaters
    held = {weight for each in ours for weight in each.weights}
    used = held | {value.seen.weight for op in traced.ops for value in op.reads if value.seen.weight is not None}
    models = {census.weights[number].model for number in used} - {None}
    alive = {number for _, number in census.numbers.items()}
    return held if ours else None, {n for n in alive if n in used or census.weights[n].model in models}


def _writes(ops: list[Operation], numbers: dict[Observed, int]) -> Iterator[LaterWrite]:
    by_order = {op.order: number for number, op in enumerate(ops)}
    for number, op in enumerate(ops):
        for value in (*op.inputs, *op.outputs) if op.outputs[0].seen.live else ():
            if write := first_write_after(op, [value], {}):
                yield LaterWrite(number, numbers[value], by_order.get(write[0]), write[2])


def _write(step: KeptStep, arrays: dict[str, Any], path: str) -> None:
    text = json.dumps(step, default=as_json)
    with open(f"{path}.partial", "wb") as file:
        np.savez(file, **arrays, step=np.frombuffer(text.encode(), np.uint8))
    os.replace(f"{path}.partial", path)


def _copy(tensor: Tensor) -> np.ndarray | None:
    return (
        np.zeros(tensor.shape, tensors.dtype_name(tensor))
        if 0 in tensor.shape
        else tensors.copied(tensor)
        if tensors.has_numbers(tensor)
        else None
    )


def _positions(tensor: Tensor, index: Any) -> np.ndarray:
    """Where in the flattened tensor each element that the index picks is, by Paddle's own rules."""
    return paddle.arange(int(np.prod(tensor.shape)), dtype="int64").reshape(tensor.shape)[index].numpy()

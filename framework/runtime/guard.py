"""Estimate a run's memory before it is allocated, and refuse a run that is past the limit.

A small run pays almost nothing: the guard lets ops go while their outputs are certain to be small. Before the
first that might not be, it rehearses the rest of the run on meta tensors, which have shapes and no memory.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from framework.ir import EnforceNotMet, Operator, Program, ResourceExhaustedError, limits
from framework.ops.call import Call
from framework.ops.lazy import Tensor, torch
from framework.runtime.instructions import Instruction
from framework.runtime.runner import Observer, Runner, Values, hollow

SMALL_BYTES = 64 << 20
_SMALL_ELEMENTS = SMALL_BYTES // 16
_UNREHEARSED_BYTES = 1 << 30  # that a run of small ops may come to hold
_REHEARSED_FOR_REAL = 1 << 16  # bytes; shapes, indices and conditions are this small, and later ops need their values
# The size of their output follows from the values of their inputs.
SIZED_BY_VALUE = frozenset({"range", "linspace", "logspace", "repeat_interleave", "bincount", "sequence_mask"})

_cap: ContextVar[int | None] = ContextVar("memory cap", default=None)
# By program: the runs, told apart by their ops and input shapes, that were rehearsed to their end, with their peaks.
_rehearsed: weakref.WeakKeyDictionary[Program, dict[Any, int]] = weakref.WeakKeyDictionary()
_small_ops: weakref.WeakKeyDictionary[Program, dict[Any, bool]] = weakref.WeakKeyDictionary()


class TooLargeHere(Exception):
    """Under `only_small_runs`: the run is large, or its size cannot be foreseen."""


@contextmanager
def only_small_runs(most_bytes: int) -> Iterator[None]:
    token = _cap.set(most_bytes)
    try:
        yield
    finally:
        _cap.reset(token)


class GuardedRunner(Runner):
    def __init__(
        self, program: Program, device: torch.device, seed: int, observer: Observer | None, precise: bool
    ) -> None:
        super().__init__(program, device, seed, observer, precise)
        self._written = 0
        self._safe_until = -1  # the top-level instructions up to this one have been rehearsed
        self._at = 0
        self._small = _small_ops.setdefault(program, {})

    def run_guarded(self, instructions: list[Instruction], values: Values) -> None:
        self._instructions, self._values = instructions, values
        shapes = tuple((name, *value.shape) for name, value in values.items() if torch.is_tensor(value))
        self._key = (
            hash(shapes),
            hash(tuple((id(instruction.op), len(instruction.frees)) for instruction in instructions)),
            self.precise,
        )
        for self._at, instruction in enumerate(instructions):  # noqa: B020
            self.run([instruction], values)

    def invoke(self, op: Operator, call: Call, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if self._at <= self._safe_until:
            return super().invoke(op, call, arguments, keywords)
        if (self._written > SMALL_BYTES and self._holds_much()) or not self._is_small(op, call, arguments, keywords):
            self._estimate()
        results = super().invoke(op, call, arguments, keywords)
        self._written += sum(tensor.nbytes for tensor in _tensors(results))
        return results

    def _is_small(self, op: Operator, call: Call, arguments: list[Any], keywords: dict[str, Any]) -> bool:
        """Where the crude bound is too crude, the op alone is tried on meta tensors, once for each of its shapes."""
        if _most_elements(call, arguments, keywords) <= _SMALL_ELEMENTS:
            return True
        tensors = [*_tensors(arguments)]
        if call.definition.type in SIZED_BY_VALUE or sum(each.nbytes for each in tensors) > SMALL_BYTES // 4:
            return False
        key = op.type, call.definition.kernel, repr(keywords), *((each.shape, each.dtype) for each in tensors)
        if key not in self._small:
            try:
                results = Runner.invoke(self, op, call, hollow(arguments), _on_meta(keywords))
            except Exception:  # the rehearsal knows what to make of it
                return False
            self._small[key] = sum(each.nbytes for each in _tensors(results)) <= SMALL_BYTES // 4
        return self._small[key]

    def _holds_much(self) -> bool:
        """A long run of small ops frees most of what it writes. What a loop's passes keep cannot be counted here."""
        if self.position or not isinstance(self._instructions[self._at].work, Call) or self.iterations:
            return True
        self._written, held = 0, sum(each.nbytes for each in _tensors([*self._values.values()]) if not each.is_meta)
        return held + 2 * SMALL_BYTES > min(_cap.get() or _UNREHEARSED_BYTES, limits.RUN_BYTES.value)

    def _estimate(self) -> None:
        known = _rehearsed.setdefault(self.program, {})
        peak, done = known.get(self._key), len(self._instructions)
        if peak is None:
            rehearsal = Rehearsal(self)
            done = self._at + rehearsal.rehearse(self._instructions[self._at :], dict(self._values))
            peak = rehearsal.peak
            if done == len(self._instructions) and not rehearsal.used_values:
                known[self._key] = peak
        limits.RUN_BYTES.check(peak)
        cap = _cap.get()
        if cap is not None and (peak > cap or done < len(self._instructions)):
            raise TooLargeHere
        # After an op whose output's size depends on its data, the guard looks again.
        self._safe_until, self._written = done, 0


class Rehearsal(Runner):
    def __init__(self, run: Runner) -> None:
        super().__init__(run.program, run.device, run.seed, None, run.precise)
        self.peak = self._live = 0
        self.used_values = False  # a fed value decided a size, so the estimate holds for this run alone
        self._counted: weakref.WeakSet[Any] = weakref.WeakSet()
        self._finalizers: list[weakref.finalize[Any, Any]] = []

    def rehearse(self, instructions: list[Instruction], values: Values) -> int:
        """Returns how many instructions could be rehearsed."""
        done = 0
        try:
            self._count([*values.values()])
            for instruction in instructions:
                self.used_values |= not isinstance(instruction.work, Call) or bool(instruction.work.tensor_attrs)
                self.run([instruction], values)
                done += 1
        except ResourceExhaustedError:
            raise
        except EnforceNotMet:
            pass  # the op needs a value that we do not have, or the real run will fail there too
        finally:
            for finalizer in self._finalizers:  # else the program's own tensors would keep it alive for good
                finalizer.detach()
        return done

    def invoke(self, op: Operator, call: Call, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        slots = zip(call.definition.inputs, arguments, strict=True)
        contents = [argument for slot, argument in slots if slot.name not in call.definition.shape_only]
        real = not any(tensor.is_meta for tensor in _tensors(contents))
        self.used_values |= call.definition.type in SIZED_BY_VALUE
        if real and call.definition.type == "range":  # no meta tensor can tell its length
            start, end, step = (float(each) for each in arguments)
            limits.RUN_BYTES.check(int(8 * min(abs(end - start) / abs(step or 1), 1e30)))
        elif not real or _most_elements(call, arguments, keywords) > _REHEARSED_FOR_REAL:
            results = super().invoke(op, call, hollow(arguments), _on_meta(keywords))
            small = sum(tensor.nbytes for tensor in _tensors([results, contents])) <= _REHEARSED_FOR_REAL
            if not (real and small):
                return self._count(results)
        return self._count(super().invoke(op, call, arguments, keywords))

    def _count(self, results: Any) -> Any:
        for tensor in _tensors(results):
            storage = tensor.untyped_storage()
            # A broadcast view is as good as allocated: whatever reads it will write that much.
            if storage not in self._counted or tensor.nbytes > storage.nbytes():
                size = max(tensor.nbytes, storage.nbytes())
                self._counted.add(storage)
                self._live += size
                self._finalizers.append(weakref.finalize(storage, self._release, size))
        self.peak = max(self.peak, self._live)
        limits.RUN_BYTES.check(self.peak)
        return results

    def _release(self, size: int) -> None:
        self._live -= size


def _on_meta(keywords: dict[str, Any]) -> dict[str, Any]:
    return keywords | ({"device": torch.device("meta")} if "device" in keywords else {})


def _most_elements(call: Call, arguments: list[Any], keywords: dict[str, Any]) -> float:
    """A crude bound on an op's output: the product of its inputs' sizes and of the numbers in its attributes."""
    if call.definition.forward is not None or "runner" in keywords:
        return 0  # a gradient is as large as its variable; the ops in a grad block are guarded one by one
    bound = 1.0
    for argument in arguments:
        bound *= max(sum(tensor.numel() for tensor in _tensors(argument)), 1)
    if call.definition.type in SIZED_BY_VALUE:
        for tensor in (tensor for tensor in _tensors(arguments) if tensor.numel() and not tensor.is_meta):
            largest = float(tensor.abs().max()) or 1
            bound *= max(largest, 1 / largest)
    return bound * _product(keywords, floats="interp" in call.definition.type)


def _product(value: Any, floats: bool) -> float:
    if isinstance(value, dict | list | tuple):
        return math.prod(_product(item, floats) for item in (value.values() if isinstance(value, dict) else value))
    if type(value) is int or (floats and type(value) is float):
        return float(min(max(value, 1), 1e30)) ** (3 if floats else 1)
    return 1.0


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)
    elif isinstance(value, torch.Tensor):
        yield value

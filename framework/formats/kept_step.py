"""A Paddle step that the probe has kept with its tensors, as a Program that our kernels can run.

Each op is first read as in any run, by its structure. It is then given Paddle's own slots and attributes, unless no
kernel takes those, or the kernel's result is not the one that Paddle had.
"""

from __future__ import annotations

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from framework.backward.append import gradients
from framework.formats.run_graph import GraphReader, op_name, source_of
from framework.ir import EnforceNotMet, Operator, Program, Slots, Variable
from framework.ir.capture import Capture, Overwrite, Skipped
from framework.measure.watched import Tables, reader
from framework.ops import catalog, eager
from framework.ops.binding import GRAD, PIR_PREFIX, find_binding
from framework.ops.call import bind
from framework.ops.describe import describe
from framework.ops.lazy import torch
from framework.probe.records import KeptStep, SeenGraph, SeenOp
from framework.runtime.executor import Executor, Scope

_MOST_ATTEMPTS = 20
_TOLERANCE, _HALF_TOLERANCE = 2e-3, 5e-2


def read_kept(path: Path) -> KeptStep:
    with np.load(path) as file:
        arrays = dict(file)
    fields = json.loads(arrays.pop("step").tobytes())
    return KeptStep(**fields | {"graph": reader(SeenGraph)(fields["graph"]), "arrays": arrays})


def kept_program(tables: Tables, step: KeptStep) -> Program:
    refused: set[int] = set()
    for _ in range(_MOST_ATTEMPTS):
        builder = _Builder(tables, step, refused)
        program = builder.build()
        if (wrong := builder.first_difference()) is None:
            return program
        refused.add(wrong)
    return _Builder(tables, step, {*range(len(step.graph.ops))}).build()


class _Builder(GraphReader):
    def __init__(self, tables: Tables, step: KeptStep, refused: set[int]) -> None:
        super().__init__(tables, step.graph)
        self._step, self._refused = step, refused
        self._ops: list[Operator] = []  # one for each of the graph's
        self._skipped: list[Skipped] = []

    def build(self) -> Program:
        step, program = self._step, self.read().program
        made = {number for op in self.graph.ops for number in op.outputs}
        for number, name in self.names.items():
            if str(number) in step.arrays and number not in made:
                self._give(self.block.var(name), step.arrays[str(number)])
        self._add_weights()
        self._note_overwrites()
        loss = self.block.var(self.names[self.graph.loss])
        if math.prod(loss.shape or ()) > 1:  # Paddle seeds every element with 1
            program.loss = self._fresh.take("loss_sum")
            self.block.vars[program.loss] = Variable(self.block, program.loss, loss.dtype, ())
            self._emit("reduce_sum", {"X": [loss.name]}, {"Out": [program.loss]}, {"reduce_all": True})
        capture = program.capture or Capture()
        program.capture = replace(capture, skipped=(*capture.skipped, *self._skipped))
        program.sources = dict(program.sources)
        return program

    def append(self, seen: SeenOp) -> None:
        super().append(seen)
        op, number = self.block.ops[-1], len(self._ops)
        self._ops.append(op)
        given = self._step.arguments[number]
        if number not in self._refused:
            plain = op.type, op.inputs, op.outputs, op.attrs, op.captured
            try:
                self._fill(op, seen, given)
                bind(op, describe(op))
                return
            except (EnforceNotMet, KeyError):
                op.type, op.inputs, op.outputs, op.attrs, op.captured = plain
        self._recall(op, seen)

    def first_difference(self) -> int | None:
        """The first op whose kernel fails, or gives other numbers than Paddle did."""
        if any(describe(op).binding is None for op in self._ops):
            return None  # nothing is run then
        results = [(number, name) for number, op in enumerate(self._ops) for name in op.output_names]
        results = [(number, name) for number, name in results if self.values[name].stats]
        try:
            found = Executor().run(self.program, {}, [name for _, name in results], Scope(self.program.values))
        except EnforceNotMet as error:
            before = (n for n, op in enumerate(self._ops) if error.op is not None and op.index >= error.op.index)
            return next(before, 0)
        is_half = any("float16" in value.dtype for value in self.graph.values)
        for (number, name), numbers in zip(results, found, strict=True):
            seen, ours = self.values[name], np.linalg.norm(np.asarray(numbers, np.float64).ravel())
            theirs = seen.stats[0] if seen.stats else math.nan
            is_close = math.isclose(ours, theirs, rel_tol=_HALF_TOLERANCE if is_half else _TOLERANCE, abs_tol=1e-4)
            if [*numbers.shape] != seen.shape or (math.isfinite(theirs) and not is_close):
                return number
        return None

    def _fill(self, op: Operator, seen: SeenOp, given: dict[str, Any] | None) -> None:
        name, dialect, results = op_name(seen.name), self.program.dialect, op.output_names
        op.captured = op.captured and replace(op.captured, signature=None)
        op.attrs = {}
        if name == "grad" and given:
            self._differentiate(op, given)
            return
        if given is None:
            if op.type.startswith(PIR_PREFIX) or seen.state == "opaque" or len(seen.inputs) != 1:
                raise KeyError(name)
            given = {"x": {"value": seen.inputs[0]}}
        name, given = _as_paddle_runs_it(name, given, "float" in self.values[results[0]].dtype)
        op.type = f"paddle.{name}" if "mask" in given and name == "dropout" else eager.type_of(name, dialect)
        binding, entry = find_binding(op.type, dialect), catalog.find(op.type, dialect)
        if binding is None:
            raise KeyError(name)
        definition, op.inputs = binding.definition, {}
        slots = {slot.name.lower() for slot in definition.inputs}
        for key, held in given.items():
            ours = binding.ours(key) or ""
            if held is None or held == "undefined":
                continue
            if ours.lower() in slots:
                items = held if isinstance(held, list) and all(isinstance(each, dict) for each in held) else [held]
                op.inputs[key] = [self._tensor(each, results[0]) for each in items]
            else:
                plain = self._number(held)
                op.attrs[key] = [plain] if ours in definition.list_attrs and not isinstance(plain, list) else plain
        op.outputs = self._results(seen, entry.outputs if entry else ("out",), results)

    def _results(self, seen: SeenOp, slots: tuple[str, ...], shown: list[str]) -> Slots:
        """They come in the catalog's order, and a list among them comes last."""
        outputs: Slots = {}
        slots = tuple(slot for slot in slots if slot not in ("dropout_state_out", "reserve", "xshape"))
        for position, number in enumerate(seen.outputs):
            slot = slots[min(position, len(slots) - 1)]
            if (
                position >= len(slots) > 1
                and slot != "state"
                or (self.names.get(number) not in shown and len(slots) > 1 and slot != "state")
            ):
                continue
            if number not in self.names:
                self._declare(number, self._fresh.numbered("unused"))
            outputs.setdefault(slot, []).append(self.names[number])
        return outputs

    def _differentiate(self, op: Operator, given: dict[str, Any]) -> None:
        """paddle.grad becomes the grad ops that it runs, and a copy of what they give."""
        targets, inputs, seeds = (
            [each and self.block.var(self._tensor(each, op.output_names[0])) for each in _listed(given.get(key))]
            for key in ("outputs", "inputs", "grad_outputs")
        )
        results = op.output_names
        self.block.ops.pop()
        try:
            found = [each.name for each in gradients(targets, inputs, seeds or None) if each is not None]
        finally:
            self.block.ops.append(op)
        shown = [
            (source, self.names.get(n))
            for source, n in zip(found, self.graph.ops[len(self._ops) - 1].outputs, strict=False)
        ]
        (first, result), *others = [(source, name) for source, name in shown if name in results]
        op.inputs, op.outputs = {"x": [first]}, {"out": [result or ""]}
        for source, name in others:
            self._emit(op.type, {"x": [source]}, {"out": [name or ""]}, {}).source = op.source

    def _recall(self, op: Operator, seen: SeenOp) -> None:
        """An op that passes no gradient needs no kernel, since its result is known."""
        results = [number for number in seen.outputs if self.names.get(number) in op.output_names]
        if len(results) == 1 and (numbers := self._step.arrays.get(str(results[0]))) is not None:
            op.inputs = {"X": op.input_names, "Value": [self._constant(numbers, self.values[op.output_names[0]].dtype)]}
            op.type, op.outputs, op.attrs = "recorded", {"Out": op.output_names}, {"name": op_name(seen.name)}
            op.captured = op.captured and replace(op.captured, signature=None)

    def _tensor(self, held: Any, like: str) -> str:
        if isinstance(held, dict) and "value" in held:
            return self._name(held["value"])
        numbers = self._step.arrays[held["array"]] if isinstance(held, dict) else np.asarray(self._number(held))
        dtype = self.values[like].dtype
        return self._constant(
            numbers,
            dtype
            if "float" in dtype and (numbers.dtype.kind == "f" or not isinstance(held, dict))
            else "float32"
            if numbers.dtype.kind == "f"
            else numbers.dtype.name,
        )

    def _number(self, held: Any) -> Any:
        if isinstance(held, dict):
            return self._step.arrays[held.get("array") or str(held["value"])].tolist()
        return [*map(self._number, held)] if isinstance(held, list) else held

    def _constant(self, numbers: np.ndarray, dtype: str) -> str:
        name = self._fresh.numbered("constant")
        self.block.vars[name] = var = Variable(self.block, name, dtype, numbers.shape, stop_gradient=True)
        self._give(var, numbers)
        return name

    def _give(self, var: Variable, numbers: np.ndarray) -> None:
        self.program.values[var.name] = torch.tensor(numbers).to(getattr(torch, var.dtype or "float32"))

    def _emit(self, type: str, inputs: Slots, outputs: Slots, attrs: dict[str, Any]) -> Operator:
        self.block.ops.append(Operator(self.block, type, inputs, outputs, attrs))
        return self.block.ops[-1]

    def _add_weights(self) -> None:
        """Also those that the step has not used. Another model's, such as a teacher's, are inputs."""
        own = {self.weights[number]: number for number in self._step.weights}
        for var in self.block.all_parameters():
            var.is_parameter = var.name in own
        for name, number in own.items():
            weight = self.tables.weights[number]
            if name not in self.block.vars:
                var = self.block.vars[name] = Variable(self.block, name, weight.dtype, tuple(weight.shape))
                var.is_parameter, var.persistable, var.stop_gradient = True, True, not weight.trainable
            self._give(self.block.var(name), self._step.arrays[f"weight_{number}"])
        if self._step.optimized is not None:
            self.program.optimized = {self.weights[number] for number in self._step.optimized}

    def _note_overwrites(self) -> None:
        for saver, number, writer, site in self._step.writes:
            op, name = self._ops[saver], self.names.get(number)
            entry = catalog.find(op.type.removesuffix("_") + GRAD, self.program.dialect)
            slots = (slot for slot, names in (*op.inputs.items(), *op.outputs.items()) if name in names)
            if not (
                name and op.captured and entry and any(each in {*entry.inputs} - entry.shape_inputs for each in slots)
            ):
                continue
            if writer is None:
                reason = f"{source_of(self.tables, site)} writes into '{name}', which {op.place} has saved"
                self._skipped.append(Skipped("overwritten-variable", reason))
            else:
                lost = Overwrite(name, tuple(op.input_names), self._ops[writer].output_names[0])
                op.captured = replace(op.captured, overwrites=(*op.captured.overwrites, lost))


def _as_paddle_runs_it(name: str, given: dict[str, Any], is_float: bool) -> tuple[str, dict[str, Any]]:
    """The op behind one of Python's operators."""
    x, y = given.get("x"), given.get("y")
    if name == "pow" and isinstance(y, dict):
        return "elementwise_pow", given
    if is_float and isinstance(y, int | float):
        factors = {"add": (1, y), "subtract": (1, -y), "multiply": (y, 0), "divide": (1 / y if y else math.inf, 0)}
    elif is_float and isinstance(x, int | float):
        factors = {"add": (1, x), "subtract": (-1, x), "multiply": (x, 0)}
    else:
        return name, given
    if name not in factors:
        return name, given
    return "scale", {
        "x": x if isinstance(x, dict) else y,
        "scale": float(factors[name][0]),
        "bias": float(factors[name][1]),
    }


def _listed(held: Any) -> list[Any]:
    return held if isinstance(held, list) else [] if held is None else [held]

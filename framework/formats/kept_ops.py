"""The ops of a Paddle step that the probe has kept, in the form that our kernels take.

Each is first read as in any run, by its structure. It is then given Paddle's own slots and attributes, if a kernel
takes those.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np

from framework.backward.append import gradients
from framework.formats.run_graph import GraphReader, op_name
from framework.ir import EnforceNotMet, Operator, Slots, Variable, grad_var_name
from framework.measure.watched import Tables
from framework.ops import catalog, eager
from framework.ops.binding import PIR_PREFIX, find_binding
from framework.ops.call import bind
from framework.ops.describe import describe
from framework.ops.lazy import torch
from framework.probe.records import KeptLayer, KeptOps, SeenOp

_NOT_RETURNED = ("dropout_state_out", "reserve", "xshape")  # a program's op has these results, and a call does not
_RENAMED = {"dims": "axis", "keep_dim": "keepdim"}  # since Paddle 2.6


class _NoKernel(Exception):
    pass


class KeptReader(GraphReader):
    """`refused` are the ops that are to keep their structure alone."""

    def __init__(
        self,
        tables: Tables,
        kept: KeptOps,
        layers: Mapping[int, KeptLayer],
        arrays: Mapping[str, np.ndarray],
        refused: Set[int],
    ) -> None:
        super().__init__(tables, kept.graph)
        self._kept, self._layers, self._arrays, self._refused = kept, layers, arrays, refused
        self.ops: list[Operator] = []  # one for each of the graph's
        self.results: list[tuple[int, str]] = []  # the ones that matter, each with the number of its op

    def append(self, seen: SeenOp) -> None:
        super().append(seen)
        op, number = self.block.ops[-1], len(self.ops)
        self.ops.append(op)
        self.results += ((number, name) for name in op.output_names)
        plain = op.type, op.inputs, op.outputs, op.attrs, op.captured
        op.attrs, op.captured = {}, op.captured and replace(op.captured, signature=None)
        try:
            if number in self._refused:
                raise _NoKernel
            self._fill(op, seen, number)
            bind(op, describe(op))
        except (EnforceNotMet, _NoKernel):
            op.type, op.inputs, op.outputs, op.attrs, op.captured = plain
            op.blocks = ()
            self._recall(op, seen)

    def give_inputs(self) -> None:
        made = {number for op in self.graph.ops for number in op.outputs}
        for number, key in self._kept.data.items():
            if number in self.names and number not in made:
                self.give(self.program.var(self.names[number]), self._arrays[key])

    def give(self, var: Variable, numbers: np.ndarray) -> None:
        self.program.values[var.name] = torch.tensor(numbers).to(getattr(torch, var.dtype or "float32"))

    def emit(self, type: str, inputs: Slots, like: Variable | None = None, name: str = "", **attrs: Any) -> Operator:
        """A further op. With `like`, it has a new result of that dtype."""
        outputs = {"Out": [name]} if name else {}
        if like is not None:
            self.block.vars[name] = Variable(self.block, name, like.dtype, like.shape)
        self.block.ops.append(Operator(self.block, type, inputs, outputs, attrs))
        return self.block.ops[-1]

    def _fill(self, op: Operator, seen: SeenOp, number: int) -> None:
        name, given = op_name(seen.name), self._kept.arguments[number]
        if number in self._layers:
            self._open_layer(op, seen, self._layers[number])
        elif name == "grad" and given:
            self._differentiate(op, seen, given)
        elif given:
            self._call(op, seen, *_behind_operator(name, given, "float" in self.graph.values[seen.outputs[0]].dtype))
        elif op.type.startswith(PIR_PREFIX) or seen.state == "opaque" or len(seen.inputs) != 1:
            raise _NoKernel
        else:  # a cut, or a copy
            self._call(op, seen, name, {"x": {"value": seen.inputs[0]}})

    def _call(self, op: Operator, seen: SeenOp, name: str, given: dict[str, Any]) -> None:
        dialect, dtype = self.program.dialect, self.graph.values[seen.outputs[0]].dtype
        op.type = "paddle.dropout" if name == "dropout" else eager.type_of(name, dialect)
        binding, entry = find_binding(op.type, dialect), catalog.find(op.type, dialect)
        if binding is None or ("generator" in binding.definition.keywords and given.get("dropout_prob") != 0):
            raise _NoKernel  # a random op would draw other numbers
        op.inputs, op.outputs, slots = {}, {}, {slot.name for slot in binding.definition.inputs}
        for key, held in given.items():
            key = (
                _RENAMED[key] if key in _RENAMED and entry and key not in (*entry.inputs, *entry.legacy_names) else key
            )
            if held is None or held == "undefined" or binding.ours(key) is None:
                continue
            if binding.ours(key) in slots:
                is_several = isinstance(held, list) and all(isinstance(each, dict) for each in held)
                op.inputs[key] = [self._tensor(each, dtype) for each in (held if is_several else [held])]
            else:
                plain = self._numbers(held)
                is_bare = binding.ours(key) in binding.definition.list_attrs and not isinstance(plain, list)
                op.attrs[key] = [plain] if is_bare else plain
        results = [slot for slot in (entry.outputs if entry else ("out",)) if slot not in _NOT_RETURNED]
        takes_many = {slot.name for slot in binding.definition.outputs if slot.many}
        for position, number in enumerate(seen.outputs):  # in the catalog's order, where a list comes last
            slot = results[min(position, len(results) - 1)]
            if position < len(results) or binding.ours(slot) in takes_many:
                op.outputs.setdefault(slot, []).append(self._result(number))

    def _differentiate(self, op: Operator, seen: SeenOp, given: dict[str, Any]) -> None:
        """paddle.grad becomes the grad ops that it runs, and a copy of each result."""
        targets, inputs, seeds = (
            [each and self.block.var(self._tensor(each, "float32")) for each in _listed(given[key])]
            for key in ("outputs", "inputs", "grad_outputs")
        )
        self.block.ops.pop()
        try:
            found = [each.name for each in gradients(targets, inputs, seeds or None) if each is not None]
        finally:
            self.block.ops.append(op)
        if len(found) != len(seen.outputs):
            raise _NoKernel
        op.inputs, op.outputs = {"x": found[:1]}, {"out": [self._result(seen.outputs[0])]}
        for source, number in zip(found[1:], seen.outputs[1:], strict=True):
            self.emit("assign", {"X": [source]}, name=self._result(number)).source = op.source

    def _open_layer(self, op: Operator, seen: SeenOp, layer: KeptLayer) -> None:
        """A PyLayer gets a block for its forward and one for its backward. What those read, it takes as inputs."""
        inner, outer = KeptReader(self.tables, layer.ops, {}, self._arrays, set()), self.block
        inner.program, inner._fresh = self.program, self._fresh
        inputs, first_block = [self._name(number) for number in layer.arguments], len(self.program.blocks)
        inner.names = dict(zip(layer.inputs, inputs, strict=True))
        inner.values = {name: self.values[name] for name in inputs}
        inner.block = forward = self.program.create_block()
        for each in layer.ops.graph.ops[: layer.forward_ops]:
            inner.append(each)
        results = [inner.names[number] for number in layer.results]
        inner.emit("cf.yield", {"inputs": results})
        inner.block = backward = self.program.create_block(forward.idx)
        for number, name in zip(layer.upstream, results, strict=True):
            inner._declare(number, grad_var_name(name))
        for each in layer.ops.graph.ops[layer.forward_ops :]:
            inner.append(each)
        for name, gradient in zip(inputs, layer.gradients, strict=False):
            if gradient is not None:
                inner.emit("assign", {"X": [inner.names[gradient]]}, outer.var(name), grad_var_name(name))
        inner.give_inputs()
        if not all(describe(each).binding for each in inner.ops) or len({*inputs}) < len(inputs):
            del self.program.blocks[first_block:]
            raise _NoKernel
        for block in (forward, backward):
            for name in [name for name in block.vars if name in self.program.values]:
                outer.vars[name] = replace(block.vars.pop(name), block=outer, stop_gradient=True)
                inputs.append(name)
        op.type, op.blocks, op.attrs = "pd_op.pylayer", (forward.idx, backward.idx), {"name": seen.name}
        op.inputs, op.outputs = {"inputs": inputs}, {"outputs": [*map(self._result, seen.outputs)]}

    def _recall(self, op: Operator, seen: SeenOp) -> None:
        """An op that passes no gradient needs no kernel, since its result is known."""
        results = [number for number in seen.outputs if self.names.get(number) in op.output_names]
        if len(results) == 1 and (key := self._kept.data.get(results[0])):
            known = self._constant(self._arrays[key], self.graph.values[results[0]].dtype)
            op.inputs, op.outputs = {"X": op.input_names, "Value": [known]}, {"Out": op.output_names}
            op.type, op.attrs = "recorded", {"name": op_name(seen.name)}
            op.captured = op.captured and replace(op.captured, signature=None)

    def _result(self, number: int) -> str:
        return self.names.get(number) or self._declare(number, self._fresh.numbered("unused")).name

    def _tensor(self, held: Any, dtype: str) -> str:
        """`dtype` is that of the op's result, which a Python number takes on."""
        if isinstance(held, dict) and "value" in held:
            return self._name(held["value"])
        numbers = self._arrays[held["array"]] if isinstance(held, dict) else np.asarray(self._numbers(held))
        if isinstance(held, dict) and numbers.dtype.kind != "f":
            return self._constant(numbers, numbers.dtype.name)
        own = "float32" if numbers.dtype.kind == "f" else numbers.dtype.name
        return self._constant(numbers, dtype if "float" in dtype else own)

    def _numbers(self, held: Any) -> Any:
        """For an attribute."""
        if not isinstance(held, dict):
            return [*map(self._numbers, held)] if isinstance(held, list) else held
        if (key := held.get("array") or self._kept.data.get(held["value"])) is None:
            raise _NoKernel
        return self._arrays[key].squeeze().tolist()

    def _constant(self, numbers: np.ndarray, dtype: str) -> str:
        name = self._fresh.numbered("constant")
        self.block.vars[name] = var = Variable(self.block, name, dtype, numbers.shape, stop_gradient=True)
        self.give(var, numbers)
        return name


def _behind_operator(name: str, given: dict[str, Any], is_float: bool) -> tuple[str, dict[str, Any]]:
    """The op that Paddle runs for one of Python's operators."""
    x, y = given.get("x"), given.get("y")
    if name == "pow" and isinstance(y, dict):
        return "elementwise_pow", given
    factors: dict[str, tuple[float, float]] = {}
    if is_float and isinstance(y, int | float):
        factors = {"add": (1, y), "subtract": (1, -y), "multiply": (y, 0), "divide": (1 / y if y else math.inf, 0)}
    elif is_float and isinstance(x, int | float):
        factors = {"add": (1, x), "subtract": (-1, x), "multiply": (x, 0)}
    if name not in factors:
        return name, given
    scale, bias = map(float, factors[name])
    return "scale", {"x": x if isinstance(x, dict) else y, "scale": scale, "bias": bias}


def _listed(held: Any) -> list[Any]:
    return held if isinstance(held, list) else [] if held is None else [held]

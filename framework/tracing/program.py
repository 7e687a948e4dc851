"""Name the values of a finished step, and write its records as a Program."""

from __future__ import annotations

import linecache
from collections import Counter
from typing import Any

from torch import Tensor, nn

from framework.ir import EMPTY, Operator, Program, Slots, Variable, fresh_name
from framework.tracing.aliases import Aliases
from framework.tracing.finish import Finished
from framework.tracing.owners import Owners
from framework.tracing.tape import Record, TapeValue, as_list, dtype_name


def build_program(step: Finished, owners: Owners, aliases: Aliases) -> Program:
    return _Builder(owners, aliases).build(step)


class _Builder:
    def __init__(self, owners: Owners, aliases: Aliases) -> None:
        self.owners, self.aliases = owners, aliases
        self.program = Program("torch")
        self.block = self.program.global_block()
        self.names: dict[TapeValue, str] = {}
        self._counts: Counter[str] = Counter()
        self._taken: set[str] = set()

    def build(self, step: Finished) -> Program:
        program = self.program
        reads = (value for record in step.records for value in record.reads)
        self._declare_leaves([*dict.fromkeys(value for value in (*reads, step.loss) if value.producer is None)])
        ops = {record: self._append(record, step.loss) for record in step.records}
        for record, overwrites in step.overwrites.items():
            ops[record].attrs["loses"] = [
                {
                    "saved": self.names.get(each.saved, ""),
                    "needed_for": [self.names[value] for value in each.needed_for if value in self.names],
                    "by": self.names[next(each.by.writes)],
                }
                for each in overwrites
                if each.by in ops
            ]
        program.loss = self.names[step.loss]
        if self.owners.optimized is not None:
            held = self.owners.optimized
            program.optimized = {name for tensor, name in self.owners.parameters.items() if tensor in held}
        lines = {id(op.source): op.source for op in ops.values() if op.source}.values()
        files = dict.fromkeys(frame.file for line in lines for frame in (*line.callers, line))
        program.sources = {file: text for file in files if (text := "".join(linecache.getlines(file)))}
        return program

    def _declare_leaves(self, leaves: list[TapeValue]) -> None:
        owners = self.owners
        by_tensor = {value.tensor: value for value in reversed(leaves) if value.tensor is not None}
        for tensor, value in reversed(by_tensor.items()):
            if self._is_stray_weight(tensor, value):
                owners.add_parameter(tensor, owners.attributes.get(tensor) or value.hint or "parameter")
        self._taken = {*owners.parameters.values(), *owners.buffers.values()}
        for tensor, name in owners.parameters.items():
            value = by_tensor.get(tensor) or self.aliases.tape.constant(tensor)
            var = self._declare(value, name)
            var.is_parameter = var.persistable = True
            var.stop_gradient = not (tensor in owners.trainable or value.live)
            var.source = value.source if self.aliases.memory(tensor).made_in_step else None
        for tensor, name in owners.buffers.items():
            if tensor not in owners.parameters:
                value = by_tensor.get(tensor) or self.aliases.tape.constant(tensor)
                var = self._declare(value, fresh_name(name, self.block.vars))
                var.persistable, var.stop_gradient = True, not value.live
        for value in leaves:
            if value not in self.names:
                is_weight = isinstance(value.tensor, nn.Parameter)
                wish = owners.attributes.get(value.tensor) or value.hint or ("weight" if is_weight else "input")  # type: ignore[arg-type]
                var = self._declare(value, self._fresh(wish, numbered=value.tensor is None or wish == "input"))
                var.persistable, var.stop_gradient = is_weight, not value.live

    def _is_stray_weight(self, tensor: Tensor, value: TapeValue) -> bool:
        """A weight that named_parameters() does not list. Other people's modules, such as a teacher, stay inputs."""
        owners = self.owners
        if tensor in owners.parameters or tensor in owners.buffers or tensor in owners.replaced or not value.tracked:
            return False
        if tensor in (owners.optimized or ()) or tensor in owners.attributes:
            return True
        if self.aliases.memory(tensor).made_in_step:
            return isinstance(tensor, nn.Parameter)  # a layer that is built anew in each forward pass
        return not owners.scopes

    def _declare(self, value: TapeValue, name: str) -> Variable:
        var = Variable(self.block, name, dtype_name(value.dtype), value.shape, source=value.source)
        var.stop_gradient, var.stopped_by = value.stop is not None, value.stop
        self.block.vars[name], self.names[value] = var, name
        self._taken.add(name)
        if value.data is not None:
            self.program.values[name] = value.data.clone() if value.data.is_inference() else value.data
        return var

    def _fresh(self, wish: str, numbered: bool = True) -> str:
        name = wish
        while numbered or name in self._taken:
            name, numbered = f"{wish}_{self._counts[wish]}", False
            self._counts[wish] += 1
        self._taken.add(name)
        return name

    def _append(self, record: Record, loss: TapeValue) -> Operator:
        stem = self._fresh(record.type.partition(".")[2].strip("_"))
        results = list(record.writes)
        for number, value in enumerate(results):
            name = stem if len(results) == 1 else self._fresh(f"{stem}.{number}", numbered=False)
            self._declare(value, self._fresh("loss", numbered=False) if value is loss else name)
        slot_name = {record.bias: "bias"} if record.bias in record.inputs else {}
        inputs = {slot_name.get(slot, slot): held for slot, held in record.inputs.items()}
        attrs: dict[str, Any] = {
            "op": record.type,
            "overload": record.overload,
            "proto": f"{_proto(inputs)} -> {_proto(record.outputs, '?')}".strip(),
            "gradient": record.gradient.name,
            "no_grad": " ".join(sorted(slot_name.get(slot, slot) for slot in record.no_grad)),
            "kind": record.kind,
            "args": record.args | {slot: {"slot": name} for slot, name in slot_name.items()},
            "inexact": record.inexact,
        }
        attrs = {name: value for name, value in attrs.items() if value}
        op = Operator(self.block, record.type, self._slots(inputs), self._slots(record.outputs), attrs)
        op.source, op._index = record.source, len(self.block.ops)
        if record.module is not None:
            op.scope = self.owners.scopes.get(record.module, type(record.module).__name__)
        self.block.ops.append(op)
        return op

    def _slots(self, slots: dict[str, Any]) -> Slots:
        return {
            slot: [EMPTY if value is None else self.names[value] for value in as_list(held)]
            for slot, held in slots.items()
            if held
        }


def _proto(slots: dict[str, Any], mark: str = "") -> str:
    return " ".join(slot + "*" * isinstance(held, list) + (mark if held else "?") for slot, held in slots.items())

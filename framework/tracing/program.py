"""Name the values of a finished step, and write its records as a Program."""

from __future__ import annotations

import linecache
from typing import Any

from torch import Tensor, nn

from framework.dialects import TORCH
from framework.ir import EMPTY, FreshNames, Operator, Program, Slot, Slots, Variable
from framework.ir.capture import CapturedOp, Overwrite, Signature
from framework.ir.operator import ModuleCall
from framework.tracing.aliases import Aliases
from framework.tracing.finish import Finished, LostTensor
from framework.tracing.owners import Owners
from framework.tracing.tape import Record, RunningModule, TapeValue, as_list, dtype_name


def build_program(step: Finished, owners: Owners, aliases: Aliases) -> Program:
    return _Builder(owners, aliases).build(step)


class _Builder:
    def __init__(self, owners: Owners, aliases: Aliases) -> None:
        self.owners, self.aliases = owners, aliases
        self.program = Program(TORCH)
        self.block = self.program.global_block()
        self.names: dict[TapeValue, str] = {}
        self._calls: dict[RunningModule, int] = {}
        self._taken: set[str] = set()
        self._fresh = FreshNames(self._taken, "_", first=0)

    def build(self, step: Finished) -> Program:
        program = self.program
        reads = (value for record in step.records for value in record.reads)
        self._declare_leaves([*dict.fromkeys(value for value in (*reads, step.loss) if value.producer is None)])
        ops = {record: self._append(record, step.loss) for record in step.records}
        for record, op in ops.items():
            overwrites = [self._overwrite(each) for each in step.overwrites.get(record, ()) if each.by in ops]
            op.captured = CapturedOp(_signature(record), tuple(overwrites), record.earlier_backward)
        program.loss, program.capture = self.names[step.loss], step.capture
        if step.capture.loss_scale != 1:
            program.notes.append(
                f"The loss is the one from before the GradScaler scaled it by {step.capture.loss_scale:g}. "
                "Gradients are computed with that scale, and shown without it."
            )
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
        self._taken.update(owners.parameters.values(), owners.buffers.values())
        for tensor, name in owners.parameters.items():
            value = by_tensor.get(tensor) or self.aliases.tape.constant(tensor)
            var = self._declare(value, name)
            var.is_parameter = var.persistable = True
            var.stop_gradient = not (tensor in owners.trainable or value.live)
            var.source = value.source if self.aliases.memory(tensor).made_in_step else None
        for tensor, name in owners.buffers.items():
            if tensor not in owners.parameters:
                value = by_tensor.get(tensor) or self.aliases.tape.constant(tensor)
                var = self._declare(value, FreshNames(self.block.vars).take(name))
                var.persistable, var.stop_gradient = True, not value.live
        for value in leaves:
            if value not in self.names:
                is_weight = isinstance(value.tensor, nn.Parameter)
                wish = owners.attributes.get(value.tensor) or value.hint or ("weight" if is_weight else "input")  # type: ignore[arg-type]
                is_named = value.tensor is not None and wish != "input"
                var = self._declare(value, self._fresh.take(wish) if is_named else self._fresh.numbered(wish))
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

    def _overwrite(self, lost: LostTensor) -> Overwrite:
        needed_for = tuple(self.names[value] for value in lost.needed_for if value in self.names)
        return Overwrite(self.names.get(lost.saved, ""), needed_for, self.names[next(lost.by.writes)])

    def _append(self, record: Record, loss: TapeValue) -> Operator:
        stem = self._fresh.numbered(record.type.partition(".")[2].strip("_"))
        results = list(record.writes)
        for number, value in enumerate(results):
            name = stem if len(results) == 1 else self._fresh.take(f"{stem}.{number}")
            self._declare(value, self._fresh.take("loss") if value is loss else name)
        args = record.args | ({record.bias: {"slot": "bias"}} if record.bias in record.inputs else {})
        inputs = {_slot_name(record, slot): held for slot, held in record.inputs.items()}
        attrs = {"args": args} if args else {}
        op = Operator(self.block, record.type, self._slots(inputs), self._slots(record.outputs), attrs)
        op.source, op._index = record.source, len(self.block.ops)
        if record.inside is not None:
            op.call = self._number(record.inside)
            op.scope = self.program.calls[op.call].scope
        self.block.ops.append(op)
        return op

    def _number(self, innermost: RunningModule) -> int:
        new, running = [], innermost
        while running not in self._calls:
            new.append(running)
            if running.caller is None:
                break
            running = running.caller
        for running in reversed(new):
            scope = self.owners.scopes.get(running.module, type(running.module).__name__)
            self._calls[running] = len(self.program.calls)
            self.program.calls.append(ModuleCall(scope, self._calls[running.caller] if running.caller else None))
        return self._calls[innermost]

    def _slots(self, slots: dict[str, Any]) -> Slots:
        return {
            slot: [EMPTY if value is None else self.names[value] for value in as_list(held)]
            for slot, held in slots.items()
            if held
        }


def _slot_name(record: Record, slot: str) -> str:
    return "bias" if slot == record.bias else slot


def _signature(record: Record) -> Signature:
    return Signature(
        record.type,
        tuple(Slot(_slot_name(record, slot), not held, isinstance(held, list)) for slot, held in record.inputs.items()),
        tuple(Slot(slot, True, isinstance(held, list)) for slot, held in record.outputs.items()),
        record.gradient,
        frozenset(_slot_name(record, slot) for slot in record.no_grad),
        record.overload,
        record.kind,
        record.inexact,
    )

"""Prepare ops for running: bind each to its kernel, and work out when each tensor can be freed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from framework.ir import EMPTY, Operator, UnimplementedError
from framework.ops.call import Call, bind
from framework.ops.describe import describe
from framework.ops.flow import CONDITIONALS, LOOPS, Flow, flow_of
from framework.ops.info import INPUT_OPS, MARKER_OPS, OpInfo, written_back


@dataclass(slots=True)
class Instruction:
    op: Operator
    work: Call | Flow
    copies: list[tuple[str, str]] = field(default_factory=list)  # (from, to), for ops that work in place
    frees: list[str] = field(default_factory=list)
    hollows: list[str] = field(default_factory=list)  # from here on, only their shapes are read

    @property
    def reads(self) -> list[str]:
        if isinstance(self.work, Flow):
            return [*self.work.initial.values()]
        return [name for names in (*self.work.inputs, *self.work.tensor_attrs.values()) for name in names]

    @property
    def writes(self) -> list[str]:
        if isinstance(self.work, Flow):
            return [*self.work.final]
        return [name for names in self.work.outputs for name in names if name != EMPTY] + [to for _, to in self.copies]


def without_kernel(ops: list[Operator]) -> list[Operator]:
    """The ops among `ops`, and in their sub-blocks, that cannot be run."""
    found, pending = [], ops[::-1]
    seen: set[int] = set()
    while pending:
        op = pending.pop()
        if op.type in INPUT_OPS or op.type in MARKER_OPS:
            continue
        if describe(op).binding is None and not (op.blocks and op.type in LOOPS | CONDITIONALS):
            found.append(op)
            continue
        for index in set(op.blocks) - seen:
            seen.add(index)
            pending += op.block.program.blocks[index].ops[::-1]
    return found


def require_kernels(ops: list[Operator]) -> None:
    lacking = without_kernel(ops)
    forward = {op.type for op in lacking}
    counts = Counter(op.type for op in lacking if op.forward is None or op.forward.type not in forward)
    if counts:
        listing = ", ".join(type if count == 1 else f"{type} ({count} ops)" for type, count in counts.items())
        raise UnimplementedError(
            f"The program cannot run, because there is no kernel for: {listing}. It can still be checked and drawn."
        )


def prepare(ops: list[Operator]) -> list[Instruction]:
    instructions = []
    constants: dict[str, Any] = {}
    for op in ops:
        if op.type in INPUT_OPS or op.type in MARKER_OPS:
            continue
        info = describe(op)
        instruction = Instruction(op, flow_of(op) or _call(op, info, constants), written_back(op, info))
        for name in instruction.writes:
            constants.pop(name, None)
        _note_constant(instruction, constants)
        instructions.append(instruction)
    return instructions


def schedule_frees(instructions: list[Instruction], keep: Collection[str]) -> None:
    """Free each tensor after its last use, or all but its shape after the last use of its contents."""
    used, contents_used = set(keep), set(keep)
    for instruction in reversed(instructions):
        reads, contents = instruction.reads, instruction.reads
        if isinstance(instruction.work, Call) and (shape_only := instruction.work.definition.shape_only):
            slots = zip(instruction.work.definition.inputs, instruction.work.inputs, strict=True)
            contents = [name for slot, names in slots if slot.name not in shape_only for name in names]
            contents += [name for names in instruction.work.tensor_attrs.values() for name in names]
        instruction.frees = [*{*reads, *instruction.writes} - used]
        instruction.hollows = [*({*contents, *instruction.writes} & used) - contents_used]
        used.update(reads)
        contents_used.update(contents)


def _call(op: Operator, info: OpInfo, constants: dict[str, Any]) -> Call:
    call = bind(op, info)
    for attr, names in [*call.tensor_attrs.items()]:
        if all(name in constants for name in names):
            numbers = [number for name in names for number in constants[name]]
            del call.tensor_attrs[attr]
            if attr in call.definition.keywords:
                call.attrs[attr] = as_attribute(numbers, attr in call.definition.list_attrs)
    return call


def _note_constant(instruction: Instruction, constants: dict[str, Any]) -> None:
    """Shapes and axes that are constant ops become attributes, so that no run reads them off the device."""
    call = instruction.work
    if not isinstance(call, Call) or len(instruction.writes) != 1 or call.tensor_attrs:
        return
    numbers = None
    if call.definition.constant:
        try:
            numbers = call.definition.constant(call.attrs)
        except Exception:  # the kernel will report the bad attribute, with the op's place
            return
    elif call.definition.type == "combine" and all(name in constants for name in instruction.reads):
        numbers = [number for name in instruction.reads for number in constants[name]]
    if numbers is not None:
        constants[instruction.writes[0]] = numbers if isinstance(numbers, list) else [numbers]


def as_attribute(numbers: list[Any], is_list: bool) -> Any:
    return numbers if is_list or len(numbers) != 1 else numbers[0]

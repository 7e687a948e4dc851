"""Paddle 3 programs: PIR, saved as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from framework.formats import pir_values
from framework.formats.callstack import source_of
from framework.formats.grad_links import link_grad_ops
from framework.formats.parameters import Stored
from framework.ir import Block, FormatError, Operator, Origin, Program, Slots, Variable, fresh_name, limits
from framework.ir.operator import Role
from framework.ops import catalog

FORMAT = "pir"
DELIBERATE = "flags_are_deliberate"  # our key in the header, which Paddle ignores: see `export.py`

# Slots of the ops that take any number of values: the last slot holds all that are left.
_VARIADIC = {
    "builtin.combine": (("inputs",), ("out",)),
    "builtin.split": (("x",), ("outputs",)),
    "builtin.slice": (("x",), ("out",)),
    "builtin.parameter": ((), ("out",)),
    "builtin.shadow_output": (("x",), ()),
    "cf.yield": (("inputs",), ()),
    "pd_op.if": (("cond",), ("outputs",)),
    "pd_op.while": (("cond", "inputs"), ("outputs",)),
    "pd_op.fetch": (("x",), ("out",)),
}
_NAMED_BY = {
    "builtin.parameter": "parameter_name", "builtin.constant": "value", "pd_op.data": "name", "pd_op.feed": "name",
    "pd_op.fetch": "name",
}  # fmt: skip
_RESULT_FLAGS = ("stop_gradient", "persistable", "trainable", "is_parameter")

Node = dict[str, Any]


def parse(text: str) -> Node:
    """The JSON document, without whatever was logged around it."""
    starts = [position for key in ('"base_code"', '"program"') if (position := text.find(key)) >= 0]
    try:
        document, _ = json.JSONDecoder().raw_decode(text, max(text.rfind("{", 0, min(starts, default=0)), 0))
    except ValueError:
        raise FormatError("This Paddle 3 program is cut off or is not valid JSON. Copy or save it again.") from None
    return document


def read_pir(text: str, file_name: str) -> tuple[Program, Stored]:
    reader = Reader(parse(text))
    reader.program.origin = Origin(FORMAT, file_name, text.encode())
    return reader.program, reader.stored


class Reader:
    """Builds the program. `values` then holds the variable of each value id."""

    def __init__(self, document: Node) -> None:
        self.program = Program("paddle3")
        self.stored = Stored(deliberate=document["base_code"].get(DELIBERATE) is True)
        self.values: dict[int, Variable] = {}
        self.visible: dict[int, str] = {}
        self.names: set[str] = set()
        self.signature = cache(_signature)
        self.fetches: list[tuple[int, str]] = []
        limits.OPS.check(sum(1 for _ in op_nodes(document)))
        top = document["program"]["regions"][0]["blocks"][0]
        self.output_names = {
            node["I"][0]["%"]: _attributes(node)["output_name"] for node in top["ops"] if node["#"] == "0.shadow_output"
        }
        self.read_block(self.program.global_block(), top, depth=0)
        self.program.fetches = [name for _, name in sorted(self.fetches, key=lambda fetch: fetch[0])]
        self.stored.parameters = True
        if any(op.role != "forward" for op in self.program.all_ops()):
            self.stored.export = False
            _mark_backward_pass(self.program)
            link_grad_ops(self.program)

    def read_block(self, block: Block, node: Node, depth: int) -> None:
        limits.BLOCK_DEPTH.check(depth)
        outer = len(self.visible)
        for arg in node["args"]:
            var = self.define(block, arg["#"], arg["TT"], None, "arg")
            block.args += [var.name] if var else []
        for op_node in node["ops"]:
            self.read_op(block, op_node, depth)
        while len(self.visible) > outer:
            self.visible.popitem()

    def read_op(self, block: Block, node: Node, depth: int) -> None:
        op_type, input_slots, output_slots, role = self.signature(node["#"])
        attrs = _attributes(node)
        op = Operator(block, op_type, {}, {}, attrs, role, _index=len(block.ops))
        block.ops.append(op)
        if "struct_name" in attrs:
            op.scope = attrs.pop("struct_name").strip("/")
        if "op_callstack" in attrs:
            op.source = source_of(attrs.pop("op_callstack"))
        try:
            operands = [self.visible[operand["%"]] if operand["%"] else None for operand in node.get("I", ())]
        except KeyError as error:
            raise FormatError(
                f"{op.place} reads value {error}, which no earlier op defines: the program is cyclic or has a "
                "dangling name. Save it again."
            ) from None
        op.inputs = _slots(input_slots, operands)
        for region in node.get("regions", ()):
            for inner_node in region["blocks"]:
                inner = self.program.create_block(block.idx)
                op.blocks += (inner.idx,)
                self.read_block(inner, inner_node, depth + 1)

        name = attrs.get(_NAMED_BY[op_type]) if op_type in _NAMED_BY else None
        stem = op_type.partition(".")[2].rstrip("_")
        results = [self.define(block, result["%"], result["TT"], name, stem) for result in results_of(node)]
        op.outputs = _slots(output_slots, [var.name if var else None for var in results])
        self.read_flags(op, results)
        if op_type == "pd_op.fetch":
            self.fetches += [(attrs.get("col", 0), name) for name in op.output_names]
            self.stored.export = self.stored.export or str(name).startswith("fetch_name_")
        elif op_type == "builtin.shadow_output":
            self.fetches += [(len(self.fetches), name) for name in op.input_names]

    def define(self, block: Block, value: int, type_node: Node, name: Any, stem: str) -> Variable | None:
        value_type = pir_values.value_type(type_node)
        if value_type is None or not value:
            self.visible.setdefault(value, "")
            return None
        if value in self.values:
            raise FormatError(f"Value {value} is defined twice. The file is damaged; save the program again.")
        if not (name and isinstance(name, str)):
            name = str(self.output_names.get(value) or f"{stem}_{abs(value)}")
        if name in self.names:
            name = fresh_name(f"{name}_{abs(value)}", self.names)
        kind, dtype, shape = value_type
        var = block.vars[name] = self.values[value] = Variable(block, name, dtype, shape, kind=kind)
        self.names.add(name)
        self.visible[value] = name
        return var

    def read_flags(self, op: Operator, results: list[Variable | None]) -> None:
        stops, persists, trains, is_parameter = (op.attrs.pop(flag, ()) for flag in _RESULT_FLAGS)
        if stops:
            self.stored.flags = True
            for var, stop in zip(results, stops, strict=False):
                if var:
                    var.stop_gradient = bool(stop)
        var = results[0] if results else None
        if var is None:
            return
        if op.type == "builtin.parameter":
            var.persistable, var.is_parameter = True, all(is_parameter)
            var.stop_gradient = var.stop_gradient or not all(trains)
        elif op.type == "pd_op.data":
            var.persistable = any(persists)


def op_nodes(document: Node) -> Iterator[Node]:
    holders = [document["program"]]
    for holder in holders:
        for block in (block for region in holder["regions"] for block in region["blocks"]):
            for node in block["ops"]:
                yield node
                if "regions" in node:
                    holders.append(node)


def results_of(node: Node) -> list[Node]:
    return [node["O"]] if node["#"] == "p" else node["O"]


def _attributes(node: Node) -> dict[str, Any]:
    if node["#"] == "p":  # parameters are stored by position
        flags = zip(("persistable", "stop_gradient", "trainable"), node.get("OA", ()), strict=False)
        return {"parameter_name": node["A"][3], "is_parameter": [node["A"][1]], **{key: [on] for key, on in flags}}
    return {str(attr["N"]): pir_values.attribute(attr["AT"]) for attr in (*node["A"], *node.get("OA", ()))}


def _signature(code: str) -> tuple[str, tuple[str, ...], tuple[str, ...], Role]:
    op_type = pir_values.op_type(code)
    role: Role = "backward" if op_type.rstrip("_").endswith("_grad") else "forward"
    if op_type in _VARIADIC:
        return op_type, *_VARIADIC[op_type], role
    entry = catalog.find(op_type, "paddle3")
    if entry is None:
        return op_type, ("inputs",), ("outputs",), role
    if {"param", "grad"} <= set(entry.inputs):
        role = "optimize"
    return op_type, entry.inputs, entry.outputs, role


def _slots(slot_names: tuple[str, ...], names: list[str | None]) -> Slots:
    """One name a slot, by position. Another release of Paddle may give an op fewer values, or more."""
    slots = {slot: [name] if name else [] for slot, name in zip(slot_names, names, strict=False)}
    if len(names) < len(slot_names):
        slots.update((slot, []) for slot in slot_names[len(names) :])
    elif len(names) > len(slot_names):
        last = slot_names[-1] if slot_names and slot_names[-1] in ("inputs", "outputs") else "others"
        slots.setdefault(last, []).extend(name for name in names[len(slot_names) :] if name)
    return slots


def _mark_backward_pass(program: Program) -> None:
    """PIR stores no roles. A backward pass is what follows from a seed: a `full_like` that a grad op reads."""
    ops = program.global_block().ops
    upstream = {name for op in ops if op.role == "backward" for name in op.inputs.get("out_grad", ())}
    upstream.update(name for op in ops if op.type in ("pd_op.scale", "pd_op.cast") for name in op.input_names[:1])
    first_grad_op = next((op.index for op in ops if op.role != "forward"), 0)
    seeds = [op for op in ops if op.type == "pd_op.full_like" and upstream.intersection(op.output_names)]
    seeds = [op for op in seeds if op.index >= first_grad_op - 8 and op.input_names]
    if not seeds:
        return
    for op in seeds:
        op.role = "backward"
    # With a gradient penalty, forward ops follow grad ops; only a pass that ends the program is all backward.
    computing = [op for op in ops if op.type not in (*_NAMED_BY, "builtin.shadow_output")]
    if any(op.role == "optimize" for op in ops) or computing[-1].role == "backward":
        program.loss = seeds[-1].input_names[0]
        for op in computing:
            if op.index > seeds[-1].index and op.role == "forward":
                op.role = "backward"

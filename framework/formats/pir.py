"""Paddle 3 programs: PIR, saved as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from framework.dialects import PADDLE3
from framework.formats import pir_values
from framework.formats.callstack import source_of
from framework.formats.grad_links import link_grad_ops
from framework.formats.parameters import Stored
from framework.formats.pir_roles import mark_passes
from framework.formats.training_ops import unscaled_loss
from framework.ir import Block, FormatError, FreshNames, Operator, Origin, Program, Slots, Variable, limits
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
    "builtin.shadow_output": (("x",), ("out",)),
    "cf.yield": (("inputs",), ()),
    "pd_op.if": (("cond",), ("outputs",)),
    "pd_op.while": (("cond", "inputs"), ("outputs",)),
    "pd_op.pylayer": (("inputs",), ("outputs",)),
    "pd_op.fetch": (("x",), ("out",)),
}
_NAMED_BY = {
    "builtin.parameter": "parameter_name", "builtin.constant": "value", "pd_op.data": "name", "pd_op.feed": "name",
    "pd_op.fetch": "name",
}  # fmt: skip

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
        self.program = Program(PADDLE3)
        self.stored = Stored(deliberate=document["base_code"].get(DELIBERATE) is True)
        self.values: dict[int, Variable] = {}
        self.visible: dict[int, str] = {}
        self.names: set[str] = set()
        self.signature = cache(_signature)
        self.fetches: list[tuple[int, str]] = []
        nodes = list(op_nodes(document))
        limits.OPS.check(len(nodes))
        # Names that the file gives are kept free of the ones made up here.
        self.given = {node["A"][3] if node["#"] == "p" else None for node in nodes}
        self.given.update(_attributes(node).get("name") for node in nodes if node["#"] in ("1.data", "1.fetch"))
        self.read_block(self.program.global_block(), document["program"]["regions"][0]["blocks"][0], depth=0)
        self.program.fetches = [name for _, name in sorted(self.fetches, key=lambda fetch: fetch[0])]
        self.stored.parameters = True
        if any(op.role != "forward" for op in self.program.all_ops()):
            self.stored.export = False
            mark_passes(self.program)
            link_grad_ops(self.program)
            self.program.loss = unscaled_loss(self.program)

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
        attrs.pop("op_role", None)  # only distributed programs have it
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
        if op_type == "builtin.shadow_output" and op.input_names:  # a fetch without a result, so it gets one here
            value = self.values[node["I"][0]["%"]]
            out = self.declare(block, str(attrs["output_name"]), (value.kind, value.dtype, value.shape))
            out.stop_gradient, op.outputs["out"] = value.stop_gradient, [out.name]
        if op_type in ("pd_op.fetch", "builtin.shadow_output"):
            self.fetches += [(int(attrs.get("col", len(self.fetches))), name) for name in op.output_names]

    def define(self, block: Block, value: int, type_node: Node, name: Any, stem: str) -> Variable | None:
        value_type = pir_values.value_type(type_node)
        if value_type is None or not value:
            self.visible.setdefault(value, "")
            return None
        if value in self.values:
            raise FormatError(f"Value {value} is defined twice. The file is damaged; save the program again.")
        if not (name and isinstance(name, str)):
            name = f"{stem}_{abs(int(value))}"
            name = f"{name}_" if name in self.given else name
        # Several parameter ops may load the same weight.
        var = block.find_var(name) if stem == "parameter" else None
        if not (var and var.persistable):
            var = self.declare(block, name, value_type)
        self.values[value], self.visible[value] = var, var.name
        return var

    def declare(self, block: Block, name: str, value_type: pir_values.ValueType) -> Variable:
        if name in self.names:
            name = FreshNames(self.names).take(f"{name}_{len(self.names)}")
        self.names.add(name)
        kind, dtype, shape = value_type
        var = block.vars[name] = Variable(block, name, dtype, shape, kind=kind)
        return var

    def read_flags(self, op: Operator, results: list[Variable | None]) -> None:
        pop = op.attrs.pop
        stops, persists = pop("stop_gradient", ()), pop("persistable", ())
        if stops:
            self.stored.flags = True
            for var, stop in zip(results, stops, strict=False):
                if var:
                    var.stop_gradient = bool(stop)
        var = results[0] if results else None
        if var is None:
            return
        if op.type == "builtin.parameter":
            var.persistable, var.is_parameter = all(persists), all(persists) and all(pop("is_parameter", ()))
            if not var.persistable:  # an RNN's dropout state: scratch memory, which no weights file holds
                var.kind = "other"
                pop("is_parameter", None)
            var.stop_gradient = not all(pop("trainable", ())) or var.stop_gradient
        elif op.type == "pd_op.data":
            var.persistable = any(persists)
        elif op.type == "pd_op.fetch" and (any(persists) or var.name.startswith("fetch_name_")):
            self.stored.export = True  # as save_inference_model writes its fetches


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
        if not {node["A"][1], *node.get("OA", ())} <= {0, 1}:
            raise FormatError(f"The flags of parameter {node['A'][3]!r} are not 0 or 1. Save the program again.")
        flags = zip(("persistable", "stop_gradient", "trainable"), node.get("OA", ()), strict=False)
        return {"parameter_name": node["A"][3], "is_parameter": [node["A"][1]], **{key: [on] for key, on in flags}}
    return {str(attr["N"]): pir_values.attribute(attr["AT"]) for attr in (*node["A"], *node.get("OA", ()))}


def _signature(code: str) -> tuple[str, tuple[str, ...], tuple[str, ...], Role]:
    op_type = pir_values.op_type(code)
    role: Role = "backward" if op_type.rstrip("_").endswith("_grad") else "forward"
    if op_type in _VARIADIC:
        return op_type, *_VARIADIC[op_type], role
    entry = catalog.find(op_type, PADDLE3)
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

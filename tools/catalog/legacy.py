"""The ops of Paddle 1 and 2, learnt by calling each grad maker on an op with every slot filled."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import paddle

from tools.catalog.isolation import isolated

if hasattr(paddle, "base"):
    from paddle.base import core, framework
    from paddle.base.proto import framework_pb2

    paddle.enable_static()
else:
    from paddle.fluid import core, framework
    from paddle.fluid.proto import framework_pb2

PROTOS = {proto.type: proto for proto in framework.get_all_op_protos()}

# Every op has these; they say where it came from, not what it does.
BOOKKEEPING = {"op_role", "op_role_var", "op_namescope", "op_callstack", "op_device", "with_quant_attr"}

# Values for the attributes that have no default, by attribute type.
PLACEHOLDERS = {
    "INT": 1,
    "LONG": 1,
    "FLOAT": 1.0,
    "FLOAT64": 1.0,
    "SCALAR": 1.0,
    "STRING": "",
    "BOOLEAN": False,
    "INTS": [1],
    "LONGS": [1],
    "FLOATS": [1.0],
    "FLOAT64S": [1.0],
    "STRINGS": ["a", "b"],
    "BOOLEANS": [False],
}

# With their defaults these makers append nothing.
ENABLING_ATTRS = {"py_func": {"backward_callable_id": 0}}


class Probe(NamedTuple):
    """One way to set an op up. A maker's answer can depend on flags and on which inputs are given."""

    type: str
    flipped: str | None = None
    optional_inputs: bool = True


def describe_ops() -> dict[str, dict[str, Any]]:
    """A catalog row for each registered op."""
    seen: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    probes = [probe for name in sorted(PROTOS) for probe in _probes(name)]
    for op_type, key, slots in isolated(_run, probes):
        seen[op_type][key].update(slots)

    # 1.8 cannot list its ops, but each one has a proto, has a kernel or comes from a grad maker.
    names = {*PROTOS, *seen, *core._get_all_register_op_kernels(), *getattr(core, "get_all_op_names", list)()}
    names |= {f"{name}_grad" for name in names}
    rows = {name: _row(name, seen[name]) for name in names if _is_registered(name)}
    unknown = sorted(name for name, row in rows.items() if row["gradient"] == "maker" and "grad_inputs" not in row)
    print("grad makers that gave no answer:", *unknown or ["none"], file=sys.stderr)
    return rows


def _row(op_type: str, seen: dict[str, set[str]]) -> dict[str, Any]:
    row: dict[str, Any] = {key: sorted(slots) for key, slots in seen.items()}
    row["gradient"] = _gradient(op_type)
    if op_type in PROTOS:
        row["inputs"] = [slot.name for slot in PROTOS[op_type].inputs]
        row["outputs"] = [slot.name for slot in PROTOS[op_type].outputs]
    defaults = {name: _plain(value) for name, value in _defaults(op_type).items() if name not in BOOKKEEPING}
    row["attrs"] = {name: value for name, value in defaults.items() if value is not None}
    return row


def _is_registered(op_type: str) -> bool:
    try:
        core.has_grad_op_maker(op_type)
    except (RuntimeError, core.EnforceNotMet):
        return False
    return True


def _gradient(op_type: str) -> str:
    if core.has_grad_op_maker(op_type):
        return "maker" if core.has_non_empty_grad_op_maker(op_type) else "empty"
    # Even with prim off, 2.6 falls back on a composite maker when there is no other.
    if hasattr(core, "has_comp_grad_op_maker") and core.has_comp_grad_op_maker(op_type):
        return "maker"
    return "missing"


def _defaults(op_type: str) -> dict[str, Any]:
    extra = core.get_op_extra_attrs(op_type) if hasattr(core, "get_op_extra_attrs") else {}
    return {**extra, **core.get_op_attrs_default_value(op_type.encode())}


def _plain(value: Any) -> Any:
    """An attribute's value as JSON can hold it, or None if it cannot."""
    if isinstance(value, list):
        items = [_plain(item) for item in value]
        return None if None in items else items
    if isinstance(value, float):
        if not math.isfinite(value):
            return None
        # Most are C floats: keep the 1e-05 that was written, not 9.999999747378752e-06.
        return float(str(np.float32(value))) if float(np.float32(value)) == value else value
    if isinstance(value, (int, str)):
        return value
    return _plain(value.value()) if hasattr(value, "value") else None


def _attr_types(op_type: str) -> dict[str, str]:
    return {attr.name: framework_pb2.AttrType.Name(attr.type) for attr in PROTOS[op_type].attrs}


def _attrs(op_type: str) -> dict[str, Any]:
    kinds = _attr_types(op_type)
    placeholders = {name: PLACEHOLDERS[kind] for name, kind in kinds.items() if kind in PLACEHOLDERS}
    return {**placeholders, **_defaults(op_type), **ENABLING_ATTRS.get(op_type, {})}


def _probes(op_type: str) -> Iterator[Probe]:
    yield Probe(op_type)
    if _gradient(op_type) == "maker":
        yield Probe(op_type, optional_inputs=False)
        for name, value in sorted(_attrs(op_type).items()):
            if isinstance(value, bool) and name not in BOOKKEEPING:
                yield Probe(op_type, flipped=name)


def _run(probe: Probe) -> Iterator[tuple[str, str, list[str]]]:
    """Facts (op type, catalog key, slots) about the probe's op and the grad ops that descend from it."""
    program = core.ProgramDesc()
    block = program.block(0)
    proto = PROTOS[probe.type]
    op = block.append_op()
    op.set_type(probe.type)
    attrs, kinds = _attrs(probe.type), _attr_types(probe.type)
    if probe.flipped:
        attrs[probe.flipped] = not attrs[probe.flipped]
    for name, value in attrs.items():
        if kinds.get(name) == "SCALARS":
            op._set_scalars_attr(name, value)
        elif value != [] or name in kinds:  # An empty list takes its type from the proto, which lacks the extras.
            op._set_attr(name, value)
    for name, kind in kinds.items():
        if kind == "BLOCK":
            op.set_block_attr(name, program.append_block(block))
        elif kind == "BLOCKS":
            op.set_blocks_attr(name, [program.append_block(block), program.append_block(block)])
    for slot in proto.inputs:
        given = probe.optional_inputs or not slot.dispensable
        op.set_input(slot.name, [_new_var(block)] if given else [])
    for slot in proto.outputs:
        op.set_output(slot.name, [_new_var(block)])

    if probe == Probe(probe.type):
        yield probe.type, "shape_inputs", _shape_inputs(op)
    yield from _differentiate(program, op, {probe.type})


def _differentiate(program: Any, op: Any, ancestors: set[str]) -> Iterator[tuple[str, str, list[str]]]:
    if _gradient(op.type()) != "maker":
        return
    block = program.block(0)
    try:
        grad_ops, _ = core.get_grad_op_desc(op, set(), [_grad_block(program, op)])
    except Exception:  # Paddle raises many types for a set-up that a maker rejects; another probe may suit it.
        return
    written = {name for grad_op in grad_ops for name in grad_op.output_arg_names()}
    read = {name for grad_op in grad_ops for name in grad_op.input_arg_names()}
    yield op.type(), "grad_inputs", [slot for slot in op.input_names() if _gradients(op.input(slot)) & written]
    yield op.type(), "grad_outputs", [slot for slot in op.output_names() if _gradients(op.output(slot)) & read]

    for grad_op in grad_ops:
        grad_type = grad_op.type()
        if grad_type in PROTOS or grad_type in ancestors or not _is_registered(grad_type):
            continue
        # Fresh names, or the gradient of X would be both an output of this op and of its grad op.
        child = block.append_op()
        child.copy_from(grad_op)
        for slot in child.input_names():
            child.set_input(slot, [_new_var(block)])
        for slot in child.output_names():
            child.set_output(slot, [_new_var(block)])
        yield grad_type, "inputs", child.input_names()
        yield grad_type, "outputs", child.output_names()
        yield grad_type, "shape_inputs", _shape_inputs(child)
        yield from _differentiate(program, child, ancestors | {grad_type})


def _grad_block(program: Any, op: Any) -> Any:
    """A block for the grad op of a control-flow op."""
    block = program.append_block(program.block(0))
    block._set_forward_block_idx(0)
    if op.type() == "while":
        # Its maker keeps the gradients that the body writes, and those it reads that no forward block declares.
        body = block.append_op()
        body.set_type("sum")
        body.set_input("X", sorted(_gradients(op.output("Out"))))
        body.set_output("Out", sorted(_gradients(op.input("X"))))
        for name in body.input("X"):
            program.block(0)._remove_var(name.encode())
    return block


def _gradients(names: list[str]) -> set[str]:
    return {name + core.grad_var_suffix() for name in names}


def _new_var(block: Any) -> str:
    """A variable and its gradient; composite makers look both up."""
    name = f"v{len(block.all_vars())}"
    for each in (name, *_gradients([name])):
        var = block.var(each.encode())
        var.set_type(core.VarDesc.VarType.LOD_TENSOR)
        var.set_dtype(core.VarDesc.VarType.FP32)
        var.set_shape([2, 2])
    return name


def _shape_inputs(op: Any) -> list[str]:
    inputs = {slot: op.input(slot) for slot in op.input_names()}
    outputs = {slot: op.output(slot) for slot in op.output_names()}
    try:
        return sorted(core.infer_no_need_buffer_slots(op.type(), inputs, outputs, {}) & set(inputs))
    except (RuntimeError, ValueError, core.EnforceNotMet):
        return []  # The answer depends on an attribute, so it does not hold for the op type.

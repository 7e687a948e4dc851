"""Check an op against its proto, and sort its variables and attributes into its kernel's arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from framework.ir import EMPTY, InvalidArgumentError, NotFoundError, Operator, Slot, Slots, UnimplementedError
from framework.ops import catalog
from framework.ops.binding import GRAD, Binding
from framework.ops.definition import REQUIRED, OpDef
from framework.ops.info import OpInfo, inputs_of

# They choose a device or a library, or are bookkeeping; none changes a result.
HARMLESS_ATTRS = frozenset(
    """op_role op_role_var op_namescope op_callstack op_device with_quant_attr use_mkldnn use_onednn use_cudnn
    mkldnn_data_type onednn_data_type is_test force_cpu place place_type exhaustive_search workspace_size_MB use_addto
    x_data_format y_data_format inplace is_sparse is_distributed remote_prefetch stop_gradient persistable name
    origin_id struct_name op_dist_attr""".split()  # noqa: SIM905
)


@dataclass(slots=True)
class Call:
    """`inputs` and `outputs` hold the names for each of the definition's slots, in order."""

    definition: OpDef
    inputs: list[list[str]]
    outputs: list[list[str]]
    attrs: dict[str, Any]
    tensor_attrs: dict[str, list[str]]  # attributes whose value is in variables


def bind(op: Operator, info: OpInfo) -> Call:
    binding = info.binding
    if binding is None:
        raise UnimplementedError(f"Operator '{op.type}' has no kernel.", op)
    definition = binding.definition
    require_declared(op)
    inputs = _renamed(inputs_of(op, info), binding)
    outputs = _renamed(op.outputs, binding)
    arguments = [_take(op, slot, inputs, "input") for slot in definition.inputs]
    if definition.names_every_output and op.block.program.dialect.hand_written:
        for slot in definition.outputs:
            if slot.name not in outputs:
                raise _not_found(op, slot.name, "The op does not name that output.")
    results = [_take(op, slot, outputs, "output") for slot in definition.outputs]
    tensor_attrs: dict[str, list[str]] = {}
    for slot_name in (*definition.from_tensor, *definition.attrs) if inputs else ():
        if names := inputs.pop(slot_name, None):
            tensor_attrs.setdefault(definition.from_tensor.get(slot_name, slot_name), names)
    _refuse_leftovers(op, definition, inputs, outputs)
    return Call(definition, arguments, results, _attrs(op, binding, tensor_attrs), tensor_attrs)


def require_declared(op: Operator) -> None:
    for slots in (op.inputs, op.outputs):
        for slot, names in slots.items():
            for name in names:
                if name != EMPTY and op.block.find_var(name) is None:
                    raise _not_found(op, slot, f"Create '{name}' in the block before the op runs.")


def _not_found(op: Operator, slot: str, advice: str) -> NotFoundError:
    return NotFoundError(f"variable({slot}) cannot be found in scope for operator '{op.type}'.\n{advice}", op)


def _renamed(slots: Slots, binding: Binding) -> Slots:
    renamed: Slots = {}
    for slot, names in slots.items():
        ours = binding.ours(slot)
        if ours is not None and (names or ours not in renamed):
            renamed[ours] = names
    return renamed


def _take(op: Operator, slot: Slot, slots: Slots, side: str) -> list[str]:
    names = slots.pop(slot.name, [])
    if not names and not slot.optional and (side == "input" or op.block.program.dialect.hand_written):
        raise _not_found(op, slot.name, f"The op needs that {side}, and it is not set.")
    if len(names) > 1 and not slot.many:
        raise InvalidArgumentError(
            f"The {side} {slot.name} of operator '{op.type}' takes one variable. But received {len(names)}.", op
        )
    return names


def _refuse_leftovers(op: Operator, definition: OpDef, inputs: Slots, outputs: Slots) -> None:
    own = op.block.program.dialect.hand_written
    for side, slots, expected in (("input", inputs, definition.inputs), ("output", outputs, definition.outputs)):
        for slot, names in slots.items():
            if not names or (definition.forward and side == "input"):  # Paddle's grad ops keep more than ours read
                continue
            if own:
                known = ", ".join(slot.name for slot in expected) or "none"
                raise InvalidArgumentError(f"Operator '{op.type}' has no {side} {slot}. Its {side}s: {known}.", op)
            if side == "input":
                raise UnimplementedError(f"The input {slot} of operator '{op.type}' is not supported.", op)


def _attrs(op: Operator, binding: Binding, tensor_attrs: dict[str, list[str]]) -> dict[str, Any]:
    definition = binding.definition
    attrs = {**definition.attrs, **binding.attrs}
    for name, value in op.attrs.items():
        ours = binding.ours(name)
        if ours is not None and ours in definition.attrs:
            attrs[ours] = value
        elif ours is not None and name not in HARMLESS_ATTRS and ours not in definition.ignores:
            _refuse_attr(op, definition, name, value)
    for name, value in attrs.items():
        if value is REQUIRED and name not in tensor_attrs and name in definition.keywords:
            raise InvalidArgumentError(f"Operator '{op.type}' needs the attribute {name}.", op)
    return {name: value for name, value in attrs.items() if name in definition.keywords}


def _refuse_attr(op: Operator, definition: OpDef, name: str, value: Any) -> None:
    dialect = op.block.program.dialect
    if definition.forward is not None and not dialect.hand_written:
        return  # checked on the forward op
    if dialect.hand_written:
        known = ", ".join(definition.attrs) or "none"
        entry = catalog.find(op.type.removesuffix(GRAD), dialect)
        if entry is None or name not in entry.attrs:
            raise InvalidArgumentError(f"Operator '{op.type}' has no attribute {name}. Its attributes: {known}.", op)
    if dialect.stray_attrs:
        # Passes and quantisers leave notes on ops. What Paddle's own op does not declare, its kernel does not read.
        entry = catalog.find(op.type, dialect)
        if entry is None or name not in entry.attrs or _same(value, entry.attrs[name]):
            return
    raise UnimplementedError(f"Attribute {name}={value!r} of operator '{op.type}' is not supported.", op)


def _same(value: Any, default: Any) -> bool:
    if isinstance(value, float) and isinstance(default, int | float):
        return abs(value - default) <= 1e-6 * abs(default)
    return value == default or (not value and not default)

"""Paddle 1.x and 2.x programs: the protobuf ProgramDesc of `.pdmodel` and `__model__` files."""

from __future__ import annotations

from functools import cache
from typing import Any

from framework.dialects import PADDLE1, PADDLE2
from framework.formats import frozen_weights, schema
from framework.formats.callstack import source_of
from framework.formats.grad_links import link_grad_ops
from framework.formats.integrity import check_acyclic, check_blocks, check_names
from framework.formats.parameters import Stored
from framework.formats.training_ops import unscaled_loss
from framework.ir import Block, Dialect, FormatError, Operator, Origin, Program, Variable, limits
from framework.ir.dtypes import PADDLE_CODES
from framework.ir.operator import Role
from framework.ir.variable import VariableKind
from framework.ops import catalog

FORMAT = "programdesc"
DTYPES = {**PADDLE_CODES, 36: "uint16", 37: "uint32", 38: "uint64"}

# The field that holds an attribute's value, by the attribute's type code.
_VALUE_FIELDS = (
    "i", "f", "s", "ints", "floats", "strings", "b", "bools", "block_idx", "l", "blocks_idx", "longs", "float64s",
    "var_name", "vars_name", "float64", "scalar", "scalars",
)  # fmt: skip
_BACKWARD, _OPTIMIZE, _RPC, _DIST, _LR_SCHEDULE, _LOSS = 0x1, 0x2, 0x4, 0x8, 0x10, 0x100
_DENSE, _SELECTED_ROWS, _TENSOR_ARRAY, _SPARSE = 7, 8, 13, (30, 31)


def parse(content: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        desc = schema.messages().Program.FromString(content)
    except DecodeError:
        raise FormatError("This Paddle program is cut off or damaged. Copy or save it again.") from None
    if not desc.blocks:
        raise FormatError("This Paddle program has no blocks. Copy or save it again.")
    return desc


def read_programdesc(content: bytes, file_name: str) -> tuple[Program, Stored]:
    desc = parse(content)
    frozen_weights.unwrap(desc)
    limits.OPS.check(sum(len(block.ops) for block in desc.blocks))
    program, stored = Program(), Stored(deliberate=desc.flags_are_deliberate)
    program.origin = Origin(FORMAT, file_name, content)
    program.blocks = [Block(program, idx, block.parent_idx if idx else -1) for idx, block in enumerate(desc.blocks)]
    reader = _BlockReader(stored)
    for block, block_desc in zip(program.blocks, desc.blocks, strict=True):
        reader.read_vars(block, block_desc)
        block.ops = [reader.read_op(block, op, index) for index, op in enumerate(block_desc.ops)]
    in_use = check_blocks(program)
    check_names(in_use)
    check_acyclic(program.global_block(), reader.feeds)
    program.dialect = _dialect(desc, program, stored)
    fetches = [op for op in program.global_block().ops if op.type == "fetch"]
    fetches.sort(key=lambda op: op.attrs.get("col", 0))
    program.fetches = [name for op in fetches for name in op.input_names]
    stored.export = bool(fetches) and all(op.role == "forward" for op in program.global_block().ops)
    link_grad_ops(program)
    program.loss = unscaled_loss(program)
    return program, stored


class _BlockReader:
    def __init__(self, stored: Stored) -> None:
        self.stored = stored
        self.feeds: set[str] = set()
        self.attribute = cache(_attribute)
        self.attributes = cache(self._attributes)
        self.var_type = cache(_var_type)

    def read_vars(self, block: Block, desc: Any) -> None:
        stored = self.stored
        for var in desc.vars:
            name = var.name
            kind, dtype, shape = self.var_type(var.type)
            stop = var.stop_gradient
            parameter = var.is_parameter or (stop and var.is_frozen_parameter)
            block.vars[name] = Variable(block, name, dtype, shape, stop, var.persistable, parameter, kind)
            stored.flags = stored.flags or var.HasField("stop_gradient")
            stored.parameters = stored.parameters or parameter
            if var.need_check_feed:
                self.feeds.add(name)

    def read_op(self, block: Block, desc: Any, index: int) -> Operator:
        inputs = {slot.parameter: slot.arguments[:] for slot in desc.inputs}
        outputs = {slot.parameter: slot.arguments[:] for slot in desc.outputs}
        shared, others = self.attributes(*desc.attrs[:])
        attrs = shared.copy()
        op = Operator(block, desc.type, inputs, outputs, attrs, _index=index)
        for use, name, value in others:
            if use == "list":
                attrs[name] = value.copy()
            elif use == "field":
                setattr(op, name, value)
            elif use == "blocks":
                op.blocks += value
            elif use == "input":
                inputs[name] = value.copy()
            elif use == "loss":
                block.program.loss = _loss_of(op)
        return op

    def _attributes(self, *raw: bytes) -> tuple[dict[str, Any], list[tuple[str, str, Any]]]:
        """The values, and what must be done for each op. The layers of a model repeat a few sets of attributes."""
        parsed = [*map(self.attribute, raw)]
        values = {name: value for use, name, value in parsed if use in ("value", "list")}
        return values, [each for each in parsed if each[0] not in ("value", "nothing")]


def _attribute(raw: bytes) -> tuple[str, str, Any]:
    """What an attribute is for, its name and its value."""
    attr = schema.messages().Attr.FromString(raw)
    name = attr.name
    if not 0 <= attr.type < len(_VALUE_FIELDS):
        raise FormatError(f"Attribute {name!r} has the unknown type {attr.type}. Save the program again.")
    field = _VALUE_FIELDS[attr.type]
    value = getattr(attr, field)
    if field == "s":  # bytes, which need not be text: some ops keep a whole engine here
        value = value.decode(errors="backslashreplace")
    elif field == "strings":
        value = [item.decode(errors="backslashreplace") for item in value]
    elif field in ("scalar", "scalars"):
        value = _scalar(value) if field == "scalar" else [_scalar(item) for item in value]
    elif field.endswith("s") or field in ("blocks_idx", "vars_name"):
        value = value[:]

    if field in ("block_idx", "blocks_idx"):
        return "blocks", name, (value,) if field == "block_idx" else tuple(value)
    if field in ("var_name", "vars_name"):
        return "input", name, [value] if field == "var_name" else value
    if name == "op_role":
        return ("loss", name, None) if value == _LOSS else ("field", "role", _role(value))
    if name == "op_callstack":
        return "field", "source", source_of(value)
    if name in ("op_namescope", "struct_name") and value.strip("/"):
        return "field", "scope", value.strip("/")
    if name in ("op_namescope", "struct_name", "op_role_var", "op_device"):
        return "nothing", name, None
    return "list" if isinstance(value, list) else "value", name, value


def _scalar(scalar: Any) -> bool | int | float | complex:
    return {1: scalar.b, 2: scalar.i, 3: scalar.r, 4: complex(scalar.c.r, scalar.c.i)}[scalar.type]


def _role(bits: int) -> Role:
    if bits & (_OPTIMIZE | _LR_SCHEDULE | _RPC | _DIST):
        return "optimize"
    return "backward" if bits & _BACKWARD else "forward"


def _loss_of(op: Operator) -> str | None:
    names = op.outputs.get("Out") or op.outputs.get("Loss") or op.output_names
    return names[0] if names else None


def _var_type(raw: bytes) -> tuple[VariableKind, str | None, tuple[int, ...] | None]:
    desc = schema.messages().VarType.FromString(raw)
    if desc.type == _TENSOR_ARRAY:
        tensor = desc.tensor_array.tensor
        return "list", DTYPES.get(tensor.data_type) if tensor.HasField("data_type") else None, None
    if desc.type not in (_DENSE, _SELECTED_ROWS, *_SPARSE):
        return "other", None, None
    tensor = desc.selected_rows if desc.type == _SELECTED_ROWS else desc.lod_tensor.tensor
    if not tensor.HasField("data_type"):
        return "tensor", None, None
    return "tensor", DTYPES.get(tensor.data_type), tuple(max(size, -1) for size in tensor.dims)


def _dialect(desc: Any, program: Program, stored: Stored) -> Dialect:
    """Development builds and unsaved programs have version 0, so other evidence counts too."""
    if desc.version.version >= 1_000_000:
        return PADDLE1 if desc.version.version < 2_000_000 else PADDLE2
    if desc.HasField("op_version_map") or stored.flags:
        return PADDLE2
    newer = {op.type for op in program.all_ops()} - catalog.entries(PADDLE1.catalogs[0]).keys()
    return PADDLE2 if newer and newer & catalog.entries(PADDLE2.catalogs[0]).keys() else PADDLE1

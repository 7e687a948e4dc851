"""A program is a list of blocks; a block is a list of ops and the variables that they use."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from framework.ir.capture import Capture, CapturedOp, Skipped
from framework.ir.dialect import Dialect
from framework.ir.dtypes import dtype_name
from framework.ir.errors import InvalidArgumentError, NotFoundError
from framework.ir.names import FreshNames
from framework.ir.operator import ModuleCall, Operator, Role, Slots
from framework.ir.source import calling_line
from framework.ir.variable import Variable, VariableKind

SlotArguments = Mapping[str, Variable | str | Sequence[Variable | str] | None]


@dataclass(frozen=True)
class Origin:
    """The program file as it was read, kept so that it can be written again with new flags."""

    format: str
    file_name: str
    content: bytes


class Block:
    def __init__(self, program: Program, idx: int, parent_idx: int = -1) -> None:
        self.program = program
        self.idx = idx
        self.parent_idx = parent_idx
        self.vars: dict[str, Variable] = {}
        self.ops: list[Operator] = []
        self.args: list[str] = []  # the loop variables of a Paddle 3 loop body

    def find_var(self, name: str) -> Variable | None:
        """The variable of that name here or in an enclosing block."""
        block = self
        while name not in block.vars:
            if block.parent_idx < 0:
                return None
            block = self.program.blocks[block.parent_idx]
        return block.vars[name]

    def has_var(self, name: str) -> bool:
        return self.find_var(name) is not None

    def var(self, name: str) -> Variable:
        return self.find_var(name) or _no_such_variable(name, self.vars)

    def all_parameters(self) -> list[Variable]:
        return [var for var in self.vars.values() if var.is_parameter]

    def create_var(
        self,
        name: str | None = None,
        dtype: Any = None,
        shape: Iterable[int | None] | None = None,
        stop_gradient: bool = False,
        persistable: bool = False,
        kind: VariableKind = "tensor",
    ) -> Variable:
        """Declare a variable. A name that the block already has gives the existing variable."""
        name = name or FreshNames(self.vars).take(f"tmp_{len(self.vars)}")
        sizes = None if shape is None else tuple(-1 if size is None else int(size) for size in shape)
        dtype = None if dtype is None else dtype_name(dtype)
        var = self.vars.get(name)
        if var is None:
            var = self.vars[name] = Variable(self, name, dtype, sizes, stop_gradient, persistable, kind=kind)
        for what, old, new in (("shape", var.shape, sizes), ("dtype", var.dtype, dtype)):
            if old is not None and new is not None and old != new:
                raise InvalidArgumentError(f"Variable '{name}' already exists with {what} {old}, not {new}.")
        return var

    def create_parameter(
        self,
        name: str | None = None,
        dtype: Any = "float32",
        shape: Iterable[int] = (),
        trainable: bool = True,
        value: Any = None,
    ) -> Variable:
        """Declare a parameter. Without a `value`, its first run gives it a seeded random one."""
        var = self.program.global_block().create_var(name, dtype, getattr(value, "shape", shape))
        var.persistable = var.is_parameter = True
        var.trainable, var.source = trainable, calling_line()
        if value is not None:
            self.program.values[var.name] = value
        return var

    def append_op(
        self,
        type: str,
        inputs: SlotArguments | None = None,
        outputs: SlotArguments | None = None,
        attrs: Mapping[str, Any] | None = None,
        role: Role = "forward",
    ) -> Operator:
        """Add an op, noting the caller's line. It is checked against its proto when it is run or diagnosed."""
        op = Operator(self, type, _slots(inputs), _slots(outputs), dict(attrs or {}), role, calling_line())
        if isinstance(op.attrs.get("sub_block"), Block):
            op.blocks = (op.attrs.pop("sub_block").idx,)
        if isinstance(op.attrs.get("captured"), CapturedOp):  # from get_grad_op_desc, which has only attrs to carry it
            op.captured = op.attrs.pop("captured")
        op._index = len(self.ops)
        self.ops.append(op)
        return op


class Program:
    def __init__(self, dialect: Dialect | str = "stopgrad") -> None:
        self.dialect = Dialect.named(str(dialect))
        self.blocks = [Block(self, 0)]
        # Tensors that the program carries (numpy or torch). Replace one; never write into it.
        self.values: dict[str, Any] = {}
        self.random_values: set[str] = set()  # those of them that are seeded stand-ins
        self.loss: str | None = None  # the variable marked as the loss
        self.fetches: list[str] = []
        self.optimized: set[str] | None = None  # what a captured step's optimizers update, or a text's could
        self.without_grad_maker: set[str] = set()  # op types to treat as if they had none
        self.notes: list[str] = []  # what a reader had to assume, for the user
        self.unchecked: list[Skipped] = []  # what a reader could not model, so that no rule can see it
        self.sources: dict[str, str] = {}  # the text of source files, by the name that ops give
        # Straight from the text form: for each variable whose flag a statement sets, what that says.
        self.flag_statements: dict[str, str] | None = None
        self.origin: Origin | None = None
        self.capture: Capture | None = None
        self.calls: list[ModuleCall] = []  # of a PyTorch step's modules
        # The watched run that this is one step of, which step, and the variables that were stopped in it.
        self.run: Any = None
        self.run_moment: Any = None
        self.run_flags: frozenset[str] = frozenset()

    def global_block(self) -> Block:
        return self.blocks[0]

    def create_block(self, parent_idx: int = 0) -> Block:
        self.blocks.append(Block(self, len(self.blocks), parent_idx))
        return self.blocks[-1]

    def all_ops(self) -> Iterator[Operator]:
        return (op for block in self.blocks for op in block.ops)

    def list_vars(self) -> Iterator[Variable]:
        return (var for block in self.blocks for var in block.vars.values())

    def all_parameters(self) -> list[Variable]:
        return [var for var in self.list_vars() if var.is_parameter]

    def toggles(self) -> dict[str, bool]:
        """The flags that the user has made differ from the file's."""
        return {var.name: bool(var.stop_gradient) for var in self.list_vars() if var.is_toggled}

    def var(self, name: str) -> Variable:
        """The variable of that name in any block."""
        for block in self.blocks:
            if name in block.vars:
                return block.vars[name]
        return _no_such_variable(name, (var.name for var in self.list_vars()))

    def clone(self) -> Program:
        """A copy whose ops, flags and set of values can change without touching this program's."""
        twin = copy.copy(self)
        for attribute, value in vars(self).items():
            if isinstance(value, dict | set | list):
                setattr(twin, attribute, value.copy())
        twin.blocks = [Block(twin, block.idx, block.parent_idx) for block in self.blocks]
        twins: dict[Operator | None, Operator] = {}
        for old, new in zip(self.blocks, twin.blocks, strict=True):
            new.args = list(old.args)
            new.vars = {name: _copy_var(var, new) for name, var in old.vars.items()}
            new.ops = [_copy_op(op, new) for op in old.ops]
            twins.update(zip(old.ops, new.ops, strict=True))
        for op in twins.values():
            op.forward = twins.get(op.forward)
        return twin

    def __str__(self) -> str:
        return "\n".join(
            line for block in self.blocks for line in (f"block {block.idx}:", *(f"  {op}" for op in block.ops))
        )


_current: ContextVar[Program | None] = ContextVar("program", default=None)


@contextmanager
def program_guard(program: Program) -> Iterator[Program]:
    """Make `program` the one that `framework.layers` adds to, in this thread."""
    token = _current.set(program)
    try:
        yield program
    finally:
        _current.reset(token)


def current_program() -> Program:
    program = _current.get()
    if program is None:
        raise NotFoundError("There is no current program. Build inside `with framework.program_guard(program):`.")
    return program


def _slots(arguments: SlotArguments | None) -> Slots:
    slots: Slots = {}
    for slot, given in (arguments or {}).items():
        items = given if isinstance(given, list | tuple) else [] if given is None else [given]
        slots[slot] = []
        for item in items:
            if not isinstance(item, Variable | str):
                raise InvalidArgumentError(f"Slot {slot} takes variables or their names, not {type(item).__name__}.")
            slots[slot].append(item if isinstance(item, str) else item.name)
    return slots


def _copy_var(var: Variable, block: Block) -> Variable:
    return Variable(
        block, var.name, var.dtype, var.shape, var.stop_gradient, var.persistable, var.is_parameter, var.kind,
        var.stopped_by, var.source, var.flag_in_file,
    )  # fmt: skip


def _copy_op(op: Operator, block: Block) -> Operator:
    inputs = {slot: names.copy() for slot, names in op.inputs.items()}
    outputs = {slot: names.copy() for slot, names in op.outputs.items()}
    return Operator(
        block, op.type, inputs, outputs, op.attrs.copy(), op.role, op.source, op.scope, op.blocks, op.forward,
        op.captured, op._index, op.call,
    )  # fmt: skip


def _no_such_variable(name: str, names: Iterable[str]) -> Variable:
    close = get_close_matches(str(name), list(names), n=1)
    raise NotFoundError(f"The program has no variable '{name}'." + (f" Did you mean '{close[0]}'?" if close else ""))

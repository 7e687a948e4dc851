"""A program while its text is being read, with what the reader must remember of each variable."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from framework.formats.text.errors import BeyondSubset
from framework.formats.text.shapes import DryRun
from framework.ir import GradState, InvalidArgumentError, Operator, Program, Source, Variable, limits
from framework.ir.dtypes import carries_gradient, dtype_name
from framework.ir.variable import Stop
from framework.ops import builder
from framework.ops.describe import describe
from framework.ops.lazy import torch
from framework.runtime.executor import Run

# In PyTorch and NumPy, their results share the memory of their input.
_VIEWS = (
    "reshape2", "flatten_contiguous_range", "squeeze2", "unsqueeze2", "transpose2", "expand_v2", "slice",
    "strided_slice", "split", "unbind", "diagonal",
)  # fmt: skip


class Draft:
    def __init__(self, program: Program, named_library: str | None) -> None:
        self.program, self.block = program, program.global_block()
        self.names_a_library, self.main_library = named_library is not None, named_library or "torch"
        self.library = self.main_library  # the one whose call is being read
        self.libraries: dict[Variable, str] = {}  # whose tensor each is; one from `data` or `parameter` is nobody's
        self.source = Source("", 0, "")
        self.no_grad: Stop | None = None
        self.loss: Variable | None = None  # what backward() was called on
        self.generators: dict[str, Any] = {}
        self.producers: dict[Variable, Operator] = {}
        self.first_read: dict[Variable, int] = {}  # the number of the statement
        self.fresh: set[Variable] = set()  # made by this statement, and still without a name from the user
        self.steps = 0
        self._statement = self._first_op = self._recorded = 0
        self._bindings: Counter[str] = Counter()
        self._noted: set[str] = set()
        self._unnamed: set[Variable] = set()
        self._spent: set[Variable] = set()
        self._sharing: dict[Variable, list[Variable]] = {}
        self._overwritten: dict[Variable, Variable | int] = {}  # by what, or for another view of it on which line
        self._dry_runs = DryRun(program, 1), DryRun(program, 3)

    def begin(self, source: Source) -> None:
        self.source, self.fresh, self._first_op = source, set(), len(self.block.ops)
        self._statement += 1
        self.count()

    def count(self, steps: int = 1) -> None:
        """A short text can ask for endless work, so all of it counts against the limit on ops."""
        self.steps += steps
        limits.OPS.check(max(self.steps, len(self.block.ops)))

    def note(self, topic: str, sentence: str) -> None:
        if topic not in self._noted:
            self._noted.add(topic)
            self.program.notes.append(f"Line {self.source.line}: {sentence}")

    def record(self) -> None:
        """Take note of the ops that were appended since the last time."""
        for op in self.block.ops[self._recorded :]:
            op.source = op.forward.source if op.forward else self.source
            if not op.forward and not _is_plain([*op.attrs.values()]):
                raise InvalidArgumentError(f"The attributes of {op.type} are numbers, strings and lists of them.")
            inputs = self._variables(op.input_names)
            library = self.library_among(inputs)
            for var in inputs:
                self.first_read.setdefault(var, self._statement)
            for var in self._variables(op.output_names):
                if var not in self.producers and var.source is None:
                    self.made(var)
                self.producers[var] = op
                if library:
                    self.libraries[var] = library
                if op.type in _VIEWS and inputs:
                    self.share_memory(inputs[0], var)
                if self.no_grad and inputs and carries_gradient(var.dtype) and not var.is_parameter:
                    var.stop_gradient, var.stopped_by = True, self.no_grad
        self._recorded = len(self.block.ops)

    def made(self, var: Variable) -> None:
        self.fresh.add(var)
        self._unnamed.add(var)

    def library_among(self, values: list[Any]) -> str | None:
        """An array gives way to a tensor."""
        found = [self.libraries[each] for each in values if isinstance(each, Variable) and each in self.libraries]
        return min(found, key=lambda library: library == "numpy", default=None)

    def next_name(self, target: str) -> str:
        """A name that is assigned again stands for a new variable: h, h#2, h#3."""
        while True:
            self._bindings[target] += 1
            name = target if self._bindings[target] == 1 else f"{target}#{self._bindings[target]}"
            if name not in self.block.vars:
                return name

    def keep_name(self, var: Variable) -> None:
        self.fresh.discard(var)
        self._unnamed.discard(var)

    def rename(self, var: Variable, name: str) -> None:
        """Only for a variable that no earlier statement's op mentions."""
        old, var.name = var.name, name
        for table in (self.block.vars, self.program.values, *(each.values for each in self._dry_runs)):
            if old in table:
                table[name] = table.pop(old)
        if old in self.program.random_values:
            self.program.random_values ^= {old, name}
        for op in self.block.ops[self._first_op :]:
            for names in (*op.inputs.values(), *op.outputs.values()):
                names[:] = [name if each == old else each for each in names]
        self.keep_name(var)

    def shape(self, var: Variable) -> list[Any]:
        """None is a size that is open. Only the shape of a computed tensor needs torch."""
        if var.shape is not None:
            return [None if size < 0 else size for size in var.shape]
        first, second = self._dry_runs
        sizes = first.sample(var).shape
        others = second.sample(var).shape if first.guessed else sizes
        return [size if size == other else None for size, other in zip(sizes, others, strict=True)]

    def sample(self, var: Variable) -> Any:
        return self._dry_runs[0].sample(var)

    def dtype(self, var: Variable) -> str:
        var.dtype = var.dtype or dtype_name(self.sample(var).dtype)
        return var.dtype

    def value(self, var: Variable) -> Any:
        from framework.runtime.tensors import to_numpy

        if var.name in self.program.values and var not in self.producers:
            return self.program.values[var.name]
        ops = {self.producers[each] for each in self._behind(var) if each in self.producers}
        run = Run(self.program, sorted(ops, key=lambda op: op.index), [var.name], torch.device("cpu"))
        return to_numpy(run({}, {})[var.name]).copy()

    def leaves_behind(self, var: Variable) -> list[Variable]:
        return [each for each in self._behind(var) if each not in self.producers]

    def is_random(self, var: Variable) -> bool:
        return any(each.name in self.program.random_values for each in self.leaves_behind(var))

    def needs_gradient(self, var: Variable) -> bool:
        """What PyTorch calls requires_grad."""
        seen, pending = {var}, [var]
        while pending:
            each = pending.pop()
            if each.stop_gradient or not carries_gradient(each.dtype):
                continue
            if each not in self.producers:
                return True
            if describe(self.producers[each]).gradient is not GradState.NON_DIFFERENTIABLE:
                inputs = {*self._variables(self.producers[each].input_names)} - seen
                seen |= inputs
                pending += inputs
        return False

    def was_read(self, var: Variable) -> bool:
        """By a statement before this one."""
        return self.first_read.get(var, self._statement) < self._statement

    def set_value(self, var: Variable, value: Any, is_random: bool, keep_ops: bool = False) -> None:
        """Make it a leaf with that value. What computed it goes in the end, unless something else needs it."""
        if op := self.producers.pop(var, None):
            stand_in = self.block.create_var(builder.new_name(self.block, op.type), var.dtype)
            for names in op.outputs.values():
                names[:] = [stand_in.name if name == var.name else name for name in names]
            stand_in.stop_gradient, stand_in.stopped_by = var.stop_gradient, var.stopped_by
            if not keep_ops:
                self.spend(stand_in)
                self.made(stand_in)
        var.shape, var.stopped_by, var.source = value.shape, None, var.source or (op.source if op else self.source)
        self.program.values[var.name] = value
        (self.program.random_values.add if is_random else self.program.random_values.discard)(var.name)
        self.first_read.pop(var, None)
        for each in self._dry_runs:
            each.values.pop(var.name, None)

    def spend(self, var: Variable) -> None:
        """Its value has been taken, so the graph need not show it."""
        self._spent.add(var)

    def drop_spent(self) -> None:
        spent = {var.name for var in self._spent & self._unnamed}
        needed = {name for name, var in self.block.vars.items() if var not in self._unnamed} | {self.program.loss}
        kept = []
        for op in reversed(self.block.ops):
            if spent.isdisjoint(op.output_names) or not needed.isdisjoint(op.output_names):
                kept.append(op)
                needed.update(op.input_names, op.output_names)
            else:
                spent.update(op.input_names, op.output_names)
        self.block.ops[:] = kept[::-1]
        for index, op in enumerate(self.block.ops):
            op._index = index
        for name in spent - needed:
            del self.block.vars[name]
            self.program.values.pop(name, None)
            self.program.random_values.discard(name)

    def replace_weight(self, old: Variable, new: Variable) -> None:
        self.require_unread(old, "Replacing a weight")
        if new is old:
            return
        name = old.name
        self.rename(old, builder.new_name(self.block, "replaced"))
        self.made(old)
        self.spend(old)
        self._overwritten[old] = new
        if new in self.fresh:
            self.rename(new, name)

    def share_memory(self, base: Variable, view: Variable) -> None:
        self._sharing[view] = self._sharing.setdefault(base, [base])
        self._sharing[view].append(view)

    def overwrite(self, old: Variable, new: Variable) -> None:
        """From here on, every name for `old` means `new`."""
        if new not in (sharing := self._sharing.get(old, [])):  # detach_() and squeeze_() write no element
            self._overwritten.update(dict.fromkeys(sharing, self.source.line))
        self._overwritten[old] = new

    def latest(self, var: Variable) -> Variable:
        while var in self._overwritten:
            new = self._overwritten[var]
            if isinstance(new, int):
                raise BeyondSubset(f"Line {new} wrote into memory that '{var.name}' shares. Write it out of place.")
            var = new
        return var

    def require_unread(self, var: Variable, change: str) -> None:
        if self.was_read(var):
            raise BeyondSubset(f"{change} must come before '{var.name}' is first used: a text program is one step.")

    def given_name(self, name: Any) -> str:
        if not isinstance(name, str) or not name or name in self.block.vars:
            raise InvalidArgumentError(f"name must be a string that no other variable has. But received {name!r:.60}.")
        return name

    def _behind(self, var: Variable) -> set[Variable]:
        """It, and all that it is computed from."""
        seen, pending = {var}, [var]
        while pending:
            op = self.producers.get(pending.pop())
            inputs = {*self._variables(op.input_names if op else [])} - seen
            seen |= inputs
            pending += inputs
        return seen

    def _variables(self, names: list[str]) -> list[Variable]:
        return [self.block.vars[name] for name in names if name in self.block.vars]


def _is_plain(value: Any) -> bool:
    return (
        all(map(_is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, int | float | str | None)
    )


_current: ContextVar[Draft] = ContextVar("draft")
draft = _current.get


@contextmanager
def drafting(new: Draft) -> Iterator[Draft]:
    token = _current.set(new)
    try:
        yield new
    finally:
        _current.reset(token)

"""Run a program: feeds in, fetches out."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Collection, Iterable, Mapping, MutableMapping
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from framework.ir import EMPTY, NotFoundError, Operator, Program, Variable, current_program
from framework.ir.dtypes import carries_gradient
from framework.ops.flow import Flow
from framework.ops.lazy import torch
from framework.runtime.guard import GuardedRunner
from framework.runtime.instructions import Instruction, prepare, require_kernels, schedule_frees
from framework.runtime.places import CPUPlace, Place, device_of
from framework.runtime.prune import needed_ops
from framework.runtime.random_values import initial_value, require_weights
from framework.runtime.routine import Routine, can_repeat
from framework.runtime.runner import Observer, Runner, Values

_MOST_STRAYS = 3


class Scope(dict[str, Any]):
    """Parameters and optimizer state by name, for a run that must leave the program's own values alone."""


class Executor:
    def __init__(self, place: Place | None = None) -> None:
        self.device = device_of(CPUPlace() if place is None else place)
        self._seeds = itertools.count()
        self._keys: set[str] = set()  # of the last feed, which has been looked at
        self._last: tuple[Any, Run] | None = None

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[Any, Any] | None = None,
        fetch_list: Iterable[Variable | str] | Variable | str | None = None,
        scope: Scope | None = None,
        use_prune: bool = False,
    ) -> list[Any]:
        """Run every op, or with `use_prune` only those that the fetches need, and return numpy arrays.

        Parameters that are fed or updated keep their new values, in `scope` or else in the program.
        """
        from framework.runtime.tensors import to_numpy

        program = program or current_program()
        wanted = [fetch_list] if isinstance(fetch_list, Variable | str) else fetch_list or ()
        fetches = [_name(each) for each in wanted]
        run = self._prepared(program, fetches, use_prune)
        state = program.values if scope is None else scope
        fed = {_name(name): value for name, value in (feed or {}).items()}
        values = run(fed, state, next(self._seeds))
        if fed.keys() != self._keys:
            self._keys = {*fed}
            for sentence in stray_feeds(program, fed, only_misspelt=True):
                warnings.warn(sentence, stacklevel=2)
        shared = {_memory(value) for value in (*run.inputs.values(), *state.values()) if torch.is_tensor(value)}
        return [to_numpy(_unshared(values[name], shared)) for name in fetches]

    def _prepared(self, program: Program, fetches: list[str], use_prune: bool) -> Run:
        """A training loop runs one program again and again, but any op or variable may be edited in between."""
        key = (
            program,
            fetches,
            use_prune,
            [(op, op.type, op.inputs, op.outputs, op.attrs) for op in program.all_ops()],
            [(var, var.persistable) for var in program.list_vars()],
        )
        with suppress(ValueError):  # an attribute that is an array cannot be compared
            if self._last and self._last[0] == key:
                return self._last[1]
        ops = program.global_block().ops
        run = Run(program, needed_ops(ops, fetches) if use_prune else ops, fetches, self.device)
        self._last = (*key[:3], [(*each[:2], *map(_copied, each[2:])) for each in key[3]], key[4]), run
        return run


def _copied(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value.copy() if isinstance(value, list) else value for name, value in fields.items()}


class Run:
    """Some ops of a program, checked and prepared once, to run any number of times."""

    def __init__(self, program: Program, ops: list[Operator], fetches: list[str], device: torch.device) -> None:
        require_kernels(ops)
        self.program, self.fetches, self.device = program, fetches, device
        self.instructions = prepare(ops)
        block = program.global_block()
        for name in fetches:
            block.var(name)
        self.needs = external_reads(self.instructions, fetches)
        written = {name for instruction in self.instructions for name in instruction.writes}
        self.updates = [
            name for name in written if (var := block.find_var(name)) and var.persistable and name in self.needs
        ]
        schedule_frees(self.instructions, {*fetches, *self.updates})
        self._trains = any(op.role == "backward" for op in ops)
        self.inputs: Values = {}
        self._can_repeat = can_repeat(self.instructions)
        self._shapes: list[Any] | None = None
        self._routine: Routine | None = None
        self._wrapped: dict[str, tuple[Any, Any, Any]] = {}  # an array, its variable's type, and a tensor on its memory

    def __call__(
        self,
        feed: Mapping[str, Any],
        state: MutableMapping[str, Any],
        seed: int = 0,
        observer: Observer | None = None,
        precise: bool = False,
    ) -> Values:
        """Return the fetched tensors by name. `state` changes only if the whole run succeeds."""
        self.inputs, kept = self._load(feed, state, precise)
        values = dict(self.inputs)
        with torch.no_grad():
            self._run(values, seed, observer, precise)
        for name in self.fetches:
            if name not in values:
                raise NotFoundError(f"'{name}' cannot be fetched: no op that ran computes it, and it was not fed.")
        state.update(kept)
        state.update({name: values[name] for name in self.updates if name in values})
        return values

    def _run(self, values: Values, seed: int, observer: Observer | None, precise: bool) -> None:
        """The second run on inputs of one shape becomes a routine, which the later ones repeat."""
        done, learning = 0, None
        if observer is None and not precise and self._can_repeat:
            shapes = [(name, getattr(v, "shape", object()), getattr(v, "dtype", 0)) for name, v in values.items()]
            if shapes != self._shapes:
                self._shapes, self._routine = shapes, None
            elif self._routine:
                done = self._routine.repeat(Runner(self.program, self.device, seed), self.instructions, values)
            else:
                observer = learning = Routine(Runner(self.program, self.device))
        if done < len(self.instructions):
            runner = GuardedRunner(self.program, self.device, seed, observer, precise)
            runner.run_guarded(self.instructions[done:], values)
        self._routine = learning or self._routine

    def _load(self, feed: Mapping[str, Any], state: Mapping[str, Any], precise: bool) -> tuple[Values, Values]:
        """The run's inputs on the device, and those of them to remember."""
        from framework.runtime.tensors import to_tensor

        block, inputs, kept = self.program.global_block(), {}, {}
        made = (block.find_var(name) for name in self.needs if name not in feed and name not in state)
        if self.program.dialect.hand_written:
            require_weights(
                [var for var in made if var and var.is_parameter and var.name not in self.program.values], self._trains
            )
        for name in {**self.needs, **feed}:
            var = block.find_var(name)
            if var is None or var.kind == "other":
                continue
            if precise and carries_gradient(var.dtype) and var.dtype not in (None, "complex64", "complex128"):
                var = replace(var, dtype="float64")
            if name in feed:
                inputs[name] = to_tensor(feed[name], var, self.device)
                if var.persistable:
                    inputs[name] = kept[name] = inputs[name].clone()
            elif name in state or name in self.program.values:
                inputs[name] = self._stored(state[name] if name in state else self.program.values[name], var)
                if self.device.type != "cpu":  # it stays there for the next run
                    kept[name] = inputs[name]
            elif var.is_parameter and self.program.dialect.hand_written:
                inputs[name] = kept[name] = to_tensor(initial_value(var), var, self.device)
            elif (reader := self.needs[name]) and var.kind == "tensor":
                raise _no_value(reader, var, feed)
        return inputs, kept

    def _stored(self, value: Any, var: Variable) -> Any:
        """A tensor that shares an array's memory sees what is written there, so it serves for the next run too."""
        array, kind, tensor = self._wrapped.get(var.name, (None, None, None))
        if array is value and kind == (var.dtype, var.shape, value.shape):
            return tensor
        from framework.runtime.tensors import shares_memory, to_tensor

        tensor = to_tensor(value, var, self.device)
        if shares_memory(tensor, value):
            self._wrapped[var.name] = value, (var.dtype, var.shape, value.shape), tensor
        return tensor


def external_reads(instructions: list[Instruction], fetches: Iterable[str]) -> dict[str, Operator | None]:
    """The names that are read before they are written, each with the first op that cannot do without it."""
    needs: dict[str, Operator | None] = {}
    written = {EMPTY}
    for instruction in instructions:
        optional = instruction.work.optional if isinstance(instruction.work, Flow) else ()
        for name in instruction.reads:
            if name not in written and not needs.get(name):
                needs[name] = None if name in optional else instruction.op
        written.update(instruction.writes)
    return {name: None for name in fetches if name not in written} | needs


def stray_feeds(program: Program, feed: Collection[str], only_misspelt: bool = False) -> list[str]:
    """A sentence for each of the first keys that name no variable."""
    known, said = program.global_block().vars, []
    if not (strays := [each for each in feed if each not in known]):
        return []
    written = {each for op in program.all_ops() if op.input_names for each in op.output_names}
    inputs = {
        each.lower(): each
        for each, var in known.items()
        if each not in feed and (var.persistable or each not in written)
    }
    for name in strays[:_MOST_STRAYS]:
        close = "".join(f" Is it '{inputs[each]}'?" for each in get_close_matches(str(name).lower(), inputs, n=1))
        said += [f"The feed has '{name}', which the program does not.{close}"] * bool(close or not only_misspelt)
    return said


def _no_value(op: Operator, var: Variable, feed: Mapping[str, Any]) -> NotFoundError:
    slot = next((slot for slot, names in op.inputs.items() if var.name in names), var.name)
    advice = "Feed it, or load the weights with the program." if var.persistable else "Feed it."
    advice = " ".join([advice, *stray_feeds(var.block.program, feed)])
    return NotFoundError(
        f"variable({slot}) cannot be found in scope for operator '{op.type}'.\n'{var.name}' has no value. {advice}", op
    )


def _name(var: Variable | str) -> str:
    return var.name if isinstance(var, Variable) else var


def _memory(tensor: Any) -> int:
    return tensor.untyped_storage().data_ptr()


def _unshared(value: Any, shared: set[int]) -> Any:
    """The caller may write into what it fetched, which must then change nothing else."""
    if not torch.is_tensor(value):
        return [_unshared(item, shared) for item in value] if isinstance(value, list) else value
    if (memory := _memory(value)) in shared or 0 in value.stride():
        return value.clone(memory_format=torch.contiguous_format)
    shared.add(memory)
    return value

"""Repeat a run with little Python for each op, once it has gone well on inputs of the same shapes.

The kernels still make their own checks. What is saved is the sorting of arguments, and the memory guard, which has
seen these shapes. At the first op that fails or gives another shape, the general runner takes over.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from framework.ir import EMPTY
from framework.ops.call import Call
from framework.ops.lazy import torch
from framework.runtime.guard import SIZED_BY_VALUE
from framework.runtime.instructions import Instruction
from framework.runtime.runner import Runner, Values, hollow

_ABSENT = EMPTY  # among the values, it stands for None
_PER_RUN = frozenset({"generator", "layer"})


class _Step(NamedTuple):
    kernel: Callable[..., Any] | None  # None where the runner must sort the arguments or the results
    arguments: Callable[[Values], Any]
    writes: tuple[tuple[int, str, Any], ...]  # the place among the results, the name, and the shape that it had
    frees: list[str]
    hollows: dict[str, Any]


def can_repeat(instructions: list[Instruction]) -> bool:
    """No value decides how much an op allocates beyond the size of its inputs."""
    works = (each.work for each in instructions)
    return all(
        isinstance(w, Call)
        and not w.tensor_attrs
        and w.definition.type not in SIZED_BY_VALUE
        and "runner" not in w.definition.keywords
        for w in works
    )


class Routine:
    """It learns the steps as the observer of a run."""

    def __init__(self, runner: Runner) -> None:
        self._keywords = runner.keywords
        self._steps: list[_Step] = []

    def __call__(self, instruction: Instruction, read: Values, values: Values) -> None:
        op, call = instruction.op, instruction.work
        assert isinstance(call, Call)
        definition, keep = call.definition, {*instruction.writes} - {*instruction.frees}
        named = [(place, name) for place, names in enumerate(call.outputs) for name in names if name in keep]
        is_plain = (
            not instruction.copies
            and _PER_RUN.isdisjoint(definition.keywords)
            and not any(slot.many for slot in definition.outputs)
            and all(torch.is_tensor(read.get(name)) for name in instruction.reads)
            and all(torch.is_tensor(values.get(name)) and op.block.var(name).shape != (1,) for _, name in named)
        )
        writes = tuple((place, name, getattr(values.get(name), "shape", None)) for place, name in named)
        kernel = partial(definition.kernel, **self._keywords(op, call, values)) if is_plain else None
        hollows = {name: hollow(values[name]) for name in instruction.hollows if name in values}
        self._steps.append(_Step(kernel, _getter(call), writes, instruction.frees, hollows))

    def repeat(self, runner: Runner, instructions: list[Instruction], values: Values) -> int:
        """Returns how many of the instructions it has run."""
        values[_ABSENT] = None
        try:
            for done, (kernel, arguments, writes, frees, hollows) in enumerate(self._steps):
                if kernel is None:
                    runner.run(instructions[done : done + 1], values)
                    if any(
                        name not in hollows and getattr(values.get(name), "shape", 0) != shape
                        for _, name, shape in writes
                    ):
                        return done + 1
                    continue
                try:
                    results = kernel(*arguments(values))
                    results = results if isinstance(results, tuple) else (results,)
                    for place, _, shape in writes:
                        if results[place].shape != shape:
                            return done
                except Exception:  # the runner meets it again, and explains it
                    return done
                for place, name, _ in writes:
                    values[name] = results[place]
                del results
                for name in frees:
                    values.pop(name, None)
                if hollows:
                    values.update(hollows)
            return len(self._steps)
        finally:
            del values[_ABSENT]


def _getter(call: Call) -> Callable[[Values], Any]:
    slots = [*zip(call.definition.inputs, call.inputs, strict=True)]
    names = [held[0] if held else _ABSENT for _, held in slots]
    if len(names) == 1 and not slots[0][0].many:
        return lambda values: (values[names[0]],)
    if not names or any(slot.many and held for slot, held in slots):
        return lambda values: [
            [values[name] for name in held] if slot.many and held else values[held[0]] if held else None
            for slot, held in slots
        ]
    return itemgetter(*names)

"""Follow values that leave torch as Python numbers or numpy arrays, and come back.

What `.item()` returns remembers where it came from. Everything else is recognised by its contents when it
comes back. An array that came back changed is taken to depend on the arrays that left before it. A number that
is neither recognised nor a literal, after something has left, is a *stray*: the report says if one is in the loss.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from framework.probe import private
from framework.tracing.aliases import Aliases
from framework.tracing.python_numbers import Traced, is_round, round_factor, rounded, traced, usual_functions
from framework.tracing.schemas import Schema
from framework.tracing.tape import Detachment, Tape, TapeSlots, TapeValue, private_copy, values_in

UNSEEN = object()  # the data of a constructor that torch does not show, such as from_numpy or FloatTensor
_MOST_PIECES = 4096
_ARITHMETIC = frozenset({"add", "sub", "rsub", "mul", "div", "rdiv", "pow"})
_FILLS = frozenset({"full", "full_like", "new_full", "fill_", "scalar_tensor"})


@dataclass(eq=False)
class Exit:
    value: TapeValue
    contents: Tensor
    as_numpy: bool = False
    came_back: bool = False


class RoundTrips:
    def __init__(self, tape: Tape, aliases: Aliases) -> None:
        self.tape, self.aliases = tape, aliases
        self.operands: dict[float, TapeValue] = {}  # the traced numbers among the running call's arguments
        self.data: Any = UNSEEN  # what the running constructor was given
        self.wants_gradient = False  # and whether with requires_grad=True
        self.stray: Detachment | None = None  # the last exit, if the running call was given a stray
        self._last_exit: Detachment | None = None
        self.in_arithmetic = False
        self.following = True
        self.looked_at: list[TapeValue] = []  # what Python code has seen the contents of
        self._thread = threading.get_ident()
        self._twins: list[Tensor] = []  # for each traced number, a tensor that holds the same value
        self._arrays: list[Exit] = []
        self._scalars: dict[float, Exit] = {}
        self._numbers: list[tuple[float, Exit, bool]] = []  # in order, and whether the result can remember nothing

    def forget(self) -> None:
        for exits in (self.looked_at, self._arrays, self._scalars, self._numbers):
            exits.clear()
        self._last_exit = None

    def note_exit(self, value: TapeValue, how: str) -> None:
        """A test such as `if x.isnan().any()` does not count, nor does logging the loss of the step before."""
        if value.tracked and value.dtype != torch.bool and (value.epoch == self.tape.epoch or value.producer is None):
            self._last_exit = Detachment(how, self.tape.frames.here())

    def note_look(self, inputs: TapeSlots) -> None:
        self.looked_at += values_in(inputs.values())

    def leave_as_number(self, tensor: Tensor, number: Any, how: str) -> Any:
        exit = self._leave(tensor, how, "torch.item")
        if exit is None or isinstance(number, bool | complex):
            return number
        self._scalars[rounded(number)] = exit
        self._numbers.append((number, exit, how != ".item()"))
        if how != ".item()":
            return number
        twin = exit.contents.reshape(()).clone()
        self.aliases.bind(twin, self._as_scalar(exit))
        return self._traced(number, twin)

    def leave_as_array(self, tensor: Tensor, how: str) -> None:
        if exit := self._leave(tensor, how, "torch.tolist" if how == ".tolist()" else "torch.numpy"):
            exit.as_numpy = how != ".tolist()"
            self._arrays.append(exit)

    def pass_as_number(self, tensor: Tensor, number: Any, call: str) -> None:
        """Torch took the number out of a tensor that stood where it expects one, as in torch.full(size, tensor)."""
        exit = self._leave(tensor, f"{call}() taking it as a number", "torch.item")
        if exit and not isinstance(number, bool | complex):
            self.operands[number] = exit.value

    def compute(self, operation: Callable[..., Any], operands: list[Any], result: Any) -> Any:
        """Repeat Python's arithmetic on tensors, so that it is on the tape."""
        if not self.following or threading.get_ident() != self._thread or type(result) not in (int, float):
            return result
        self.in_arithmetic = True
        try:
            twin = operation(*map(self._twin_or_plain, operands))
        except (RuntimeError, OverflowError, TypeError):  # Python's integers can do more than torch's
            return result
        finally:
            self.in_arithmetic = False
        if twin not in self.aliases.holdings:
            return result
        self._scalars[rounded(result)] = Exit(self.aliases.holdings[twin].value, twin)
        return self._traced(result, twin)

    def note_operands(self, arguments: list[Any], call: str) -> None:
        """Called with the arguments of each torch function, while they are still the user's own objects."""
        is_arithmetic = call.strip("_") in _ARITHMETIC
        # Anywhere else, a whole number is a size or an index.
        whole = (
            [each for each in arguments if isinstance(each, int | np.integer)]
            if is_arithmetic or call in _FILLS
            else []
        )
        for each in _flattened(arguments, 2):
            if isinstance(each, Traced) and each.round_trips() is self:
                self.operands[each.plain] = self.aliases.read(self._twins[each.index])
            elif isinstance(each, float) and self._scalars and (value := self._recognise(each, is_arithmetic)):
                self.operands[each] = value
            elif is_arithmetic and isinstance(each, float | np.float32) and (value := self._from_arrays(float(each))):
                self.operands[float(each)] = value
            elif self._is_stray(each) and (not isinstance(each, int | np.integer) or each in whole):
                self.stray = self._last_exit

    def numbers_among(self, schema: Schema, given: dict[str, Any], args: dict[str, Any]) -> TapeSlots:
        """TapeSlots for the op's arguments that are traced numbers. An index or a size stays fixed, as it was."""
        slots: TapeSlots = {}
        for name, number in given.items() if self.operands else ():
            if type(number) in (int, float) and (value := self.operands.get(number)):
                if isinstance(number, float) or name in schema.takes_tensor:
                    slots[name] = value
                    args.pop(name, None)
                elif name != "dim":
                    slots["numbers"] = [value]
        return slots

    def enter(self, tensor: Tensor) -> None:
        """Torch has made a tensor from Python's or numpy's data."""
        from_numpy = isinstance(self.data, np.ndarray | np.generic) or not tensor.untyped_storage().resizable()
        value = self._same_array(tensor, from_numpy) or self._from_pieces(tensor) or self._changed(tensor, from_numpy)
        if value is None and self._holds_stray(tensor):
            value = self.tape.constant(tensor, "input")
        if value is not None:
            value.stray = self._last_exit if not value.tracked or _is_guess(value) else None
            self.aliases.bind(tensor, value)
        else:
            self.aliases.memory(tensor, made_in_step=not from_numpy)

    def _leave(self, tensor: Tensor, how: str, type: str) -> Exit | None:
        if tensor not in self.aliases.holdings and not self.aliases.is_tracked(tensor):
            return None
        value = self.aliases.read(tensor)
        self.looked_at.append(value)
        self.note_exit(value, how)
        contents = private_copy(tensor) if value.tracked else None
        if contents is None:
            return None
        left = self.tape.cut(value, how, type)
        if left.producer and value.producer is None:  # if a weight goes unused, this was its last reader
            left.producer.optional = False
        return Exit(left, contents)

    def _holds_stray(self, tensor: Tensor) -> bool:
        if self._last_exit is None or tensor.numel() > _MOST_PIECES:
            return False
        return self.data is UNSEEN or any(map(self._is_stray, _flattened([self.data], 8)))

    def _is_stray(self, number: Any) -> bool:
        if self._last_exit is None or isinstance(number, bool) or not isinstance(number, int | float | np.number):
            return False
        return bool(number) and not self.tape.frames.is_literal(number)

    def _traced(self, number: Any, twin: Tensor) -> Any:
        self._twins.append(twin)
        return traced(number, self, len(self._twins) - 1)

    def _twin_or_plain(self, number: Any) -> Any:
        if isinstance(number, Traced):
            return self._twins[number.index] if number.round_trips() is self else number.plain
        return number

    def _recognise(self, number: float, is_operand: bool = False) -> TapeValue | None:
        """The value behind a plain float, where its digits prove what it was computed from."""
        if not is_round(number) and (exit := self._scalars.get(rounded(number))):
            exit.came_back = True
            return exit.value
        # A weight often starts at a round number, which float() then hands over without a trace.
        trusted = is_operand and not self.tape.frames.is_literal(number)
        for original, exit, is_plain in reversed(self._numbers[-16:]):
            if factor := round_factor(number, original, exactly=trusted and is_plain):
                exit.came_back = True
                inputs, args = {"self": self._as_scalar(exit)}, {"other": factor}
                return self.tape.derive("aten.mul", inputs["self"], inputs, args=args, overload="Tensor", kind="scale")
            if any(round_factor(number, each, exactly=trusted and is_plain) for each in usual_functions(original)):
                exit.came_back = True
                return self._computed_outside(number, [exit.value])
        return None

    def _from_arrays(self, number: float) -> TapeValue | None:
        """Constants are float64, so a number that fits a float32 came from an array. So did a list's sum or mean."""
        exits = [exit for exit in self._arrays if not exit.came_back]
        if not exits or is_round(number):
            return None
        # A binary fraction such as 1/128 fits a float32 too, but with bits to spare.
        single = rounded(number) == number and math.frexp(number)[0] * 2**12 % 1 != 0
        depends_on = [exit.value for exit in exits if (single if exit.as_numpy else _is_total(number, exit.contents))]
        return self._computed_outside(number, depends_on) if depends_on else None

    def _computed_outside(self, number: float, depends_on: list[TapeValue]) -> TapeValue:
        with private.without_dispatch():
            return self.tape.fixed("torch.outside", torch.tensor(number, dtype=torch.float64), depends_on)

    def _as_scalar(self, exit: Exit) -> TapeValue:
        if not exit.value.shape:
            return exit.value
        like = TapeValue(exit.value.dtype, (), self.tape.epoch)
        return self.tape.derive("aten.squeeze", like, {"self": exit.value}, overload="default", kind="assign")

    def _same_array(self, tensor: Tensor, from_numpy: bool) -> TapeValue | None:
        if not (from_numpy or self.data is UNSEEN or isinstance(self.data, list | float)):
            return None
        for exit in reversed(self._arrays):
            if exit.contents.numel() != tensor.numel() or (exit.as_numpy and not from_numpy and tensor.numel() < 2):
                continue
            theirs, ours = exit.contents.reshape(-1), tensor.reshape(-1).cpu()
            if ours.is_floating_point() >= theirs.is_floating_point() and torch.equal(theirs.to(ours.dtype), ours):
                exit.came_back = True
                return self._rebuilt(tensor, [exit.value], None)
        return None

    def _from_pieces(self, tensor: Tensor) -> TapeValue | None:
        if tensor.numel() > _MOST_PIECES or tensor.is_complex():
            return None
        numbers = tensor.reshape(-1).tolist()
        given = list(_flattened([self.data], 8))
        items = given if len(given) == len(numbers) and self.data is not UNSEEN else [None] * len(numbers)
        pieces = {}
        for position, (item, number) in enumerate(zip(items, numbers, strict=True)):
            if isinstance(item, Tensor):
                exit = self._leave(item, "torch.tensor()", "torch.item")
                value = exit.value if exit else None
            elif isinstance(item, Traced):
                value = self.aliases.read(self._twins[item.index]) if item.round_trips() is self else None
            else:
                value = self._recognise(item if isinstance(item, float) else float(number)) if self._scalars else None
            if value is not None:
                pieces[position] = value
        positions = None if len(pieces) == len(numbers) else [*pieces]
        return self._rebuilt(tensor, [*pieces.values()], positions) if pieces else None

    def _rebuilt(self, tensor: Tensor, pieces: list[TapeValue], positions: list[int] | None) -> TapeValue:
        inputs = {"self": pieces, "recorded": self.tape.constant(tensor, "recorded")}
        kind = "assign" if len(pieces) == 1 and positions is None else "stack"
        args = {} if positions is None else {"positions": positions}
        return self.tape.derive("torch.tensor", tensor, inputs, args=args, kind=kind, no_grad={"recorded"})

    def _changed(self, tensor: Tensor, from_numpy: bool) -> TapeValue | None:
        """Nothing proves this link. Numpy on both sides or requires_grad=True is a sign of it; less is a guess."""
        exits = [exit for exit in self._arrays if exit.as_numpy] if from_numpy else []
        if not exits and tensor.is_floating_point() and 0 < tensor.numel() <= _MOST_PIECES:
            first = tensor.reshape(-1)[0].item()
            given = next(_flattened([self.data], 8), None)
            if not is_round(first) and not (isinstance(given, float) and self.tape.frames.is_literal(given)):
                exits = [*self._arrays, *self._scalars.values()]
        exits = [exit for exit in exits if not exit.came_back] or exits[-1:] * from_numpy
        if not exits:
            return None
        for exit in exits:
            exit.came_back = True
        guessed = not (self.wants_gradient or isinstance(self.data, np.generic) or exits[0].as_numpy and from_numpy)
        return self.tape.fixed("torch.outside", tensor, [exit.value for exit in exits], guessed=guessed)


def _is_guess(value: TapeValue) -> bool:
    return value.producer is not None and value.producer.guessed


def _is_total(number: float, contents: Tensor) -> bool:
    if not contents.is_floating_point() or not 0 < contents.numel() <= _MOST_PIECES:
        return False
    with private.without_dispatch(), private.without_function_modes():
        total = sum(contents.reshape(-1).tolist())
    return any(round_factor(number, each) for each in (total, total / contents.numel()))


def _flattened(items: list[Any], depth: int) -> Iterator[Any]:
    for item in items:
        if isinstance(item, list | tuple) and depth and len(item) <= _MOST_PIECES:
            yield from _flattened(list(item), depth - 1)
        else:
            yield item

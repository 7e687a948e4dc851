"""Other learning rates, written where the number is."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from framework.ir import Source
from framework.patching import rewriting, syntax
from framework.patching.code import Candidate, Code, frames
from framework.patching.syntax import name_of

_KEYWORDS = ("lr", "learning_rate", "max_lr", "max_learning_rate", "end_lr")
_LIKE_A_RATE = re.compile(r"(^|_)lr($|_)|rate|^eta$|^alpha$|step_size", re.I)
_MOST_HOPS = 4


@dataclass(frozen=True)
class ChangeRate:
    """`places` build the optimizer and its schedule. `seen` are rates that the run had, the main one first."""

    places: tuple[Source | None, ...]
    seen: tuple[float, ...]
    is_too_high: bool
    is_adaptive: bool = False
    optimizer: str = ""  # its class

    def candidates(self, code: Code) -> Iterator[Candidate]:
        given = [each for place in self.places for each in self._arguments(code, place)]
        literals = [each for node in given for each in _literals(code, node, frames(self.places[0]), _MOST_HOPS)]
        if not given:  # a library builds the optimizer, from settings
            literals = [each for each in code.everywhere(ast.Constant) if _LIKE_A_RATE.search(code.label(each))]
        literals = [each for each in dict.fromkeys(literals) if syntax.number(each) is not None]
        matching = [each for each in literals if any(math.isclose(_value(each), r, rel_tol=1e-5) for r in self.seen)]
        chosen = [each for each in matching if _value(each) == _value(matching[0])] if self.seen else literals[:1]
        rate = _value(chosen[0]) if chosen else self.seen[0] if self.seen else None
        for new in self._ladder(rate) if rate is not None and (rate == 0 or 1e-100 < rate < 1e100) else ():
            title = f"{'Lower' if self.is_too_high else 'Raise'} the learning rate from {rate:.3g} to {new:.3g}"
            if chosen:
                changes = [each for node in chosen for each in rewriting.replace(code, node, _literal(code, node, new))]
            elif given and rate:
                factor = f"/ {_plain(rate / new)}" if self.is_too_high else f"* {_plain(new / rate)}"
                changes = rewriting.add_to(code, given[0], factor)
            else:
                changes = rewriting.replace(code, given[0], f"{new:.3g}") if given else []
            yield Candidate(title, changes, is_searched=True)

    def _ladder(self, rate: float) -> list[float]:
        """The search climbs it until the loss stops improving. The last rungs are for when the first all fail."""
        if self.is_too_high:
            usual = 0.1 if self.is_adaptive else 1
            start = rate / 10 ** max(math.ceil(math.log10(rate / usual) - 1e-9), 1) if rate > 0 else 0
            return [start, start / 10, start / 100, start / 1000, rate / 3] if start else []
        rungs = (1e-3, 1e-2, 1e-4, 1e-5) if self.is_adaptive else (1e-2, 1e-1, 1.0, 1e-3, 1e-4)
        return [each for each in rungs if each > rate]

    def _arguments(self, code: Code, place: Source | None) -> list[ast.expr]:
        calls = [each for each in code.nodes_at(place, ast.Call) if name_of(each)[:1].isupper()]
        found = [each for call in calls if (each := syntax.argument(call, None, *_KEYWORDS))]
        if place is self.places[0]:
            position = code.say.rate_position
            built = [each for each in calls if name_of(each) == self.optimizer or syntax.calls(each, "parameters")]
            found += [each for call in built if (each := syntax.argument(call, position))]
        for table in code.nodes_at(place, ast.Dict):
            found += [value for value in table.values if code.label(value) in _KEYWORDS]
        for product in () if found or self.seen else code.nodes_at(place, ast.BinOp):  # an update by hand
            if isinstance(product.op, ast.Mult):
                found += [each for each in (product.left, product.right) if "grad" not in ast.unparse(each)]
        return found


def _literals(code: Code, node: ast.expr, callers: list[Source], hops: int) -> Iterator[ast.expr]:
    """The numbers that it may come from, by way of names, settings, defaults and arguments."""
    if isinstance(node, ast.Constant):
        yield node
    elif hops and isinstance(node, ast.Call):
        for part in (*node.args, *(each.value for each in node.keywords)):
            yield from _literals(code, part, callers, hops - 1)
    elif hops and (name := name_of(node)):
        values = [each for each in code.everywhere(ast.expr) if code.label(each) == name]
        function = code.scope(node)
        parameters = [each.arg for each in function.args.args] if isinstance(function, ast.FunctionDef) else []
        if name in parameters:
            called = (function.name, getattr(code.parent(function), "name", ""))
            calls = (call for frame in callers for call in code.calls_at(frame, *called))
            position = parameters.index(name) - (parameters[0] == "self")
            values = [*filter(None, (syntax.argument(call, position, name) for call in calls))] or values
        for value in values:
            yield from _literals(code, value, callers, hops - 1)


def _value(literal: ast.expr) -> float:
    return syntax.number(literal) or 0.0


def _literal(code: Code, old: ast.expr, rate: float) -> str:
    """In the notation of the old one."""
    return (
        _with_exponent(rate) if rate < (0.1 if "e" in code.text(old).lower() else 1e-4) else repr(float(f"{rate:.3g}"))
    )


def _plain(factor: float) -> str:
    return f"{factor:.3g}" if factor < 999 else _with_exponent(factor)


def _with_exponent(number: float) -> str:
    mantissa, exponent = f"{number:.2e}".split("e")
    return f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}"

"""Phrases about ops and variables, in the words of the framework that the program came from."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from framework.ir.operator import Operator
from framework.ir.variable import Variable


def listing(names: Sequence[str], most: int = 4) -> str:
    """Such as "'a', 'b' and 3 more"."""
    shown = [f"'{name}'" for name in (names if len(names) <= most else names[: most - 1])]
    if len(shown) < len(names):
        shown.append(f"{len(names) - len(shown)} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def by_module(names: Sequence[str], everyone: Sequence[str]) -> str:
    """Parameters by the largest modules that they fill, such as "'encoder.*' and 'h.*.lora_A.*' (36 parameters)"."""
    if len(names) <= 2:
        return listing(names)
    if len(names) == len(everyone):
        return f"all {len(names):,} parameters"
    chosen = {*names}
    mixed = {prefix for name in everyone if name not in chosen for prefix in _prefixes(name)}
    whole = (next((f"{prefix}.*" for prefix in _prefixes(name) if prefix not in mixed), name) for name in names)
    groups = [*dict.fromkeys(whole)]
    if len(groups) > 4:
        groups = [*dict.fromkeys(re.sub(r"(?<=\.)\d+(?=\.)", "*", group) for group in groups)]
    if len(groups) > 4:
        shared = os.path.commonprefix(groups).rpartition(".")[0]
        inside, first = f" of '{shared}'" * bool(shared), groups[0].removeprefix(f"{shared}.")
        return f"{len(names):,} parameters{inside} (such as '{first}')"
    return listing(groups) + (f" ({len(names):,} parameters)" if groups != [*names] else "")


def _prefixes(name: str) -> list[str]:
    return [name[: dot.start()] for dot in re.finditer(r"\.", name)]


def subject(names: Sequence[str], one: str, several: str) -> str:
    """The names, then the verb that agrees with them."""
    return f"{listing(names)} {one if len(names) == 1 else several}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def number_text(number: float, digits: int = 4) -> str:
    # Adding 0.0 drops the sign of a zero.
    return f"{number + 0.0:.{digits}g}".replace("nan", "NaN").replace("inf", "∞")


def short_type(op: Operator | str) -> str:
    return (op if isinstance(op, str) else op.type).removeprefix("pd_op.")


def flag_phrase(var: Variable) -> str:
    """Why a stopped variable passes no gradient."""
    if var.stopped_by:
        return f"{var.name} is cut from the graph by {var.stopped_by.how}"
    wording = var.block.program.dialect.wording
    return f"{var.name} {wording.frozen if var.is_parameter else wording.stopped}"


def straight_through(var: Variable) -> str:
    stopped = var.block.program.dialect.wording.stopped_expression.format("f(x) - x")
    return f"a straight-through estimator, x + {stopped}"


def effect(gains: Sequence[str], loses: Sequence[str]) -> str:
    """What a change of flags does to the parameters."""
    if not gains and not loses:
        return "no parameter gains or loses a gradient"
    gained = subject(gains, "gains", "gain") + " a gradient" if gains else ""
    lost = subject(loses, "loses its gradient", "lose their gradients") if loses else "nothing loses one"
    return "; ".join(filter(None, [gained, lost]))

"""Phrases that the rules share, in the words of the framework that the program came from."""

from __future__ import annotations

from collections.abc import Sequence

from framework.ir import Operator, Variable


def listing(names: Sequence[str], most: int = 4) -> str:
    """Such as "'a', 'b' and 3 more"."""
    shown = [f"'{name}'" for name in (names if len(names) <= most else names[: most - 1])]
    if len(shown) < len(names):
        shown.append(f"{len(names) - len(shown)} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def subject(names: Sequence[str], one: str, several: str) -> str:
    """The names, then the verb that agrees with them."""
    return f"{listing(names)} {one if len(names) == 1 else several}"


def ops(count: int) -> str:
    return f"{count} op{'s' * (count != 1)}"


def short_type(op: Operator) -> str:
    return op.type.removeprefix("pd_op.")


def is_torch(var: Variable) -> bool:
    return var.block.program.dialect == "torch"


def flag_phrase(var: Variable) -> str:
    """Why a stopped variable passes no gradient."""
    if var.stopped_by:
        return f"{var.name} is cut from the graph by {var.stopped_by.how}"
    if not is_torch(var):
        return f"{var.name} has stop_gradient=True"
    return f"{var.name} has requires_grad=False" if var.is_parameter else f"{var.name} is detached"


def straight_through(var: Variable) -> str:
    stopped = "(f(x) - x).detach()" if is_torch(var) else "stop_gradient(f(x) - x)"
    return f"a straight-through estimator, x + {stopped}"


def effect(gains: Sequence[str], loses: Sequence[str]) -> str:
    """What a change of flags does to the parameters."""
    if not gains and not loses:
        return "no parameter gains or loses a gradient"
    gained = subject(gains, "gains", "gain") + " a gradient" if gains else ""
    lost = subject(loses, "loses its gradient", "lose their gradients") if loses else "nothing loses one"
    return "; ".join(filter(None, [gained, lost]))

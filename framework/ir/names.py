"""How gradient variables and slots are named."""

from __future__ import annotations

from collections.abc import Container

# Holds a position in a slot when there is no variable for it, such as a gradient that nobody wants.
EMPTY = "@EMPTY@"


def grad_var_name(name: str) -> str:
    """The name of the gradient of a variable or slot."""
    return name + "@GRAD"


def forward_var_name(name: str) -> str | None:
    """The variable whose gradient, or partial gradient, `name` is; None if it is not a gradient."""
    forward, suffix, _ = name.rpartition(grad_var_name(""))
    return forward if suffix else None


def fresh_name(name: str, taken: Container[str]) -> str:
    """`name` if it is free, else the first free `name@N`."""
    candidate, number = name, 0
    while candidate in taken:
        number += 1
        candidate = f"{name}@{number}"
    return candidate

"""How gradients and new variables are named."""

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


class FreshNames:
    """Hands out names that are not `taken`, and none twice. Numbering resumes, so a long program stays linear."""

    def __init__(self, taken: Container[str] = (), separator: str = "@", first: int = 1) -> None:
        self._taken, self._separator, self._first = taken, separator, first
        self._given: set[str] = set()
        self._next: dict[str, int] = {}

    def take(self, wish: str) -> str:
        """`wish` if it is free, and else with a number."""
        if wish in self._given or wish in self._taken:
            return self.numbered(wish)
        self._given.add(wish)
        return wish

    def numbered(self, stem: str) -> str:
        number = self._next.get(stem, self._first)
        while (name := f"{stem}{self._separator}{number}") in self._given or name in self._taken:
            number += 1
        self._next[stem] = number + 1
        self._given.add(name)
        return name

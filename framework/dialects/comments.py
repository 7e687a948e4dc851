"""The comments in the code that a repair offers."""

from __future__ import annotations

from framework.ir import Operator, Variable


def comment(text: str) -> str:
    """A name with a line break must not end the comment that it is in."""
    return "# " + " ".join(text.split())


def where(var: Variable, op: Operator | None) -> str:
    """A comment that leads the user to the line which made `var`."""
    source = op.source if op else var.source
    return comment(f"{source}: {source.code}" if source and source.code else op.place if op else var.name)

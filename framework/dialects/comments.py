"""The comments in the code that a repair offers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from framework.ir import Operator, Variable
from framework.ir.dialect import FlagChange


def comment(text: str) -> str:
    """A name with a line break must not end the comment that it is in."""
    return "# " + "".join(char if char.isprintable() else ascii(char)[1:-1] for char in " ".join(text.split()))


def where(var: Variable, op: Operator | None) -> str:
    """A comment that leads the user to the line which made `var`."""
    source = op.source if op else var.source
    return comment(f"{source}: {source.code}" if source and source.code else op.place if op else var.name)


def one_by_one(changes: Sequence[FlagChange], lines_for: Callable[[FlagChange], str]) -> str:
    """No flag undoes a statement such as a detach, so that gets a comment: one, however many values it cut."""
    pieces, groups = [], set[str]()
    for change in changes:
        var, statement = change.var, change.var.stopped_by
        if statement is None or change.stop or var.is_parameter:
            pieces.append(lines_for(change))
        elif statement.group not in groups:
            pieces.append(f"{where(var, change.op)}\n" + comment(f"Remove the {statement.how} there."))
            groups.update(filter(None, [statement.group]))
    return "\n".join(dict.fromkeys(pieces))

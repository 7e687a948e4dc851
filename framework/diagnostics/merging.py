"""One line of source that runs many times, as in a loop, is one finding."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace

from framework.diagnostics.diagnostic import Diagnostic
from framework.ir import Operator, Program, words


def line_of(op: Operator | None) -> Hashable | None:
    """What the ops share that one place in the source has made again and again. A toggle is a cause of its own."""
    is_toggled = op and any(op.block.var(name).is_toggled for name in op.output_names if op.block.has_var(name))
    return (op.type, op.source) if op and op.source and not is_toggled else None


def merged(program: Program, found: list[Diagnostic]) -> list[Diagnostic]:
    """A rule that offers a repair groups its own findings, so that the repair is tried for all of them."""
    groups: dict[Hashable, list[Diagnostic]] = {}
    for number, each in enumerate(found):
        line = line_of(program.blocks[each.op.block].ops[each.op.index]) if each.op else None
        is_alone = line is None or each.fix
        groups.setdefault(number if is_alone else (each.code, each.severity, line), []).append(each)
    return [_one(group) if group[1:] else group[0] for group in groups.values()]


def _one(group: list[Diagnostic]) -> Diagnostic:
    first = group[0]
    return replace(
        first,
        detail=f"{first.detail}\nthe same line has {words.count(len(group) - 1, 'more such finding')}".strip(),
        vars=_joined(each.vars for each in group),
        parameters=_joined(each.parameters for each in group),
    )


def _joined(lists: Iterable[list[str]]) -> list[str]:
    return [*dict.fromkeys(name for each in lists for name in each)]

"""One line of source that runs many times, as in a loop, is one finding."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace

from framework.diagnostics.diagnostic import Diagnostic, Fix
from framework.ir import Operator, Program, words


def line_of(op: Operator | None) -> Hashable | None:
    """What the ops share that one place in the source has made again and again. A toggle is a cause of its own."""
    is_toggled = op and any(op.block.var(name).is_toggled for name in op.output_names if op.block.has_var(name))
    return (op.type, op.source) if op and op.source and not is_toggled else None


def merged(program: Program, found: list[Diagnostic]) -> list[Diagnostic]:
    """Flags to set are not merged, since what they cost together has not been tried."""
    groups: dict[Hashable, list[Diagnostic]] = {}
    for number, each in enumerate(found):
        line = line_of(program.blocks[each.op.block].ops[each.op.index]) if each.op else None
        is_alone = line is None or (each.fix and each.fix.stop)
        groups.setdefault(number if is_alone else (each.code, each.severity, line), []).append(each)
    return [_one(group) if group[1:] else group[0] for group in groups.values()]


def _one(group: list[Diagnostic]) -> Diagnostic:
    first, fixes = group[0], [each.fix for each in group if each.fix]
    return replace(
        first,
        detail=f"{first.detail}\nthe same line has {words.count(len(group) - 1, 'more such finding')}".strip(),
        vars=_joined(each.vars for each in group),
        parameters=_joined(each.parameters for each in group),
        fix=_together(fixes) if len(fixes) == len(group) else None,
    )


def _together(fixes: list[Fix]) -> Fix:
    return Fix(
        stop=[],
        unstop=_joined(each.unstop for each in fixes),
        gains=_joined(each.gains for each in fixes),
        loses=_joined(each.loses for each in fixes),
        origins=_joined(each.origins for each in fixes),
        code="\n".join(dict.fromkeys(each.code for each in fixes)),
        raises={code: text for each in fixes for code, text in (each.raises or {}).items()} or None,
    )


def _joined(lists: Iterable[list[str]]) -> list[str]:
    return [*dict.fromkeys(name for each in lists for name in each)]

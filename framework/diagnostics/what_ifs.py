"""What the user changed in stopgrad is named as theirs, so that no report passes it off as the file's."""

from __future__ import annotations

from dataclasses import replace

from framework.diagnostics.diagnostic import Diagnostic
from framework.ir import Program, words
from framework.ops.describe import describe
from framework.ops.info import names_op


def what_if_notes(program: Program) -> list[str]:
    toggles, changes = program.toggles(), []
    if stopped := [name for name, flag in toggles.items() if flag]:
        changes.append(f"stopped {words.listing(stopped)}")
    if cleared := [name for name, flag in toggles.items() if not flag]:
        changes.append(f"cleared the flag of {words.listing(cleared)}")
    if program.without_grad_maker:
        changes.append(f"took away the grad maker of {words.listing(sorted(program.without_grad_maker))}")
    return [f"This is a what-if, not the program as it came: you {'; you '.join(changes)}."] if changes else []


def attributed(program: Program, found: list[Diagnostic]) -> list[Diagnostic]:
    """A finding that points at one of those changes says so."""
    toggles = program.toggles() if found else {}
    remarks = [_remark(program, toggles, each) for each in found]
    return [
        replace(each, detail=f"{remark}\n{each.detail}".strip()) if remark else each
        for each, remark in zip(found, remarks, strict=True)
    ]


def _remark(program: Program, toggles: dict[str, bool], diagnostic: Diagnostic) -> str:
    if diagnostic.code == "missing-grad-maker" and diagnostic.op:
        op = program.blocks[diagnostic.op.block].ops[diagnostic.op.index]
        if any(names_op(name, op, describe(op)) for name in program.without_grad_maker):
            return f"This follows your what-if: you took away the grad maker of {words.short_type(op)}."
    named = [*diagnostic.vars, *diagnostic.parameters, *(diagnostic.fix.origins if diagnostic.fix else ())]
    yours = [name for name in dict.fromkeys(named) if name in toggles]
    return f"You toggled {words.listing(yours)}; the program did not come that way." if yours else ""

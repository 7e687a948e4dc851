"""Programs written with `framework.layers` or in the text form. They follow Paddle 2, with our registry's ops."""

from __future__ import annotations

import re
from dataclasses import replace

from framework.dialects.comments import comment, one_by_one, where
from framework.dialects.paddle import PADDLE2
from framework.dialects.paddle_code import named
from framework.ir import Variable
from framework.ir.dialect import FlagChange


def _lines(change: FlagChange) -> str:
    var, op, stop = change.var, change.op, change.stop
    source = op.source if op else var.source
    if source is None or source.file not in var.block.program.sources:  # not the text form
        return f"{where(var, op)}\n{named(var)}.stop_gradient = {stop}"
    if _keeps_its_name(var, source.code):
        return f"{var.name}.stop_gradient = {stop}"
    advice = "Wrap it in stop_gradient(...)" if stop else "Remove its stop_gradient"
    return f"{where(var, op)}\n" + comment(f"{advice}: the result of {op.type if op else var.name} on that line.")


def _keeps_its_name(var: Variable, line: str) -> bool:
    """Whether the line assigns that name, and no later one does. Otherwise the name would mean something else."""
    assigns = var.name.isidentifier() and re.search(rf"\b{var.name}\b[\w\s,)\]]*=(?!=)", line)
    return bool(assigns) and not var.block.has_var(f"{var.name}#2")


_WORDING = replace(PADDLE2.wording, code=lambda changes: one_by_one(changes, _lines))
OWN = replace(PADDLE2, name="stopgrad", wording=_WORDING, hand_written=True)

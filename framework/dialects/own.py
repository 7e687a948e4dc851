"""Programs written with `framework.layers` or in the text form. They follow Paddle 2, with our registry's ops."""

from __future__ import annotations

from dataclasses import replace

from framework.dialects.comments import comment, where
from framework.dialects.paddle import PADDLE2
from framework.ir import Operator, Variable


def _code(var: Variable, op: Operator | None, stop: bool) -> str:
    if var.name.isidentifier():
        return f"{var.name}.stop_gradient = {stop}"
    source = op.source if op else var.source
    if source and source.file in var.block.program.sources:  # the text form
        change = "Wrap it in stop_gradient(...)" if stop else "Remove its stop_gradient"
        return f"{where(var, op)}\n" + comment(f"{change}: the result of {op.type if op else var.name} on that line.")
    return f"{where(var, op)}\nprogram.global_block().var({var.name!r}).stop_gradient = {stop}"


OWN = replace(PADDLE2, name="stopgrad", wording=replace(PADDLE2.wording, code=_code), hand_written=True)

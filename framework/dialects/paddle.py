"""The static programs of Paddle 1, 2 and 3."""

from __future__ import annotations

from dataclasses import replace

from framework.dialects.comments import where
from framework.ir import GradOpMakerNotRegistered, Operator, Variable
from framework.ir.dialect import Dialect, Raising, Wording


def _code_by_name(var: Variable, op: Operator | None, stop: bool) -> str:
    block = f"block({var.block.idx})" if var.block.idx else "global_block()"
    return f"{where(var, op)}\nprogram.{block}.var({var.name!r}).stop_gradient = {stop}"


def _code_by_op(var: Variable, op: Operator | None, stop: bool) -> str:
    """Paddle 3's values have no names in the user's code."""
    return f"{where(var, op)}\nresult.stop_gradient = {stop}  # the result of that op, before it is used"


WORDING = Wording(
    frozen="has stop_gradient=True",
    stopped="has stop_gradient=True",
    stopped_expression="stop_gradient({})",
    stopping="Setting stop_gradient",
    to_stop="set stop_gradient on {}",
    to_unstop="clear stop_gradient on {}",
    flag_means="",
    missing_grad_maker=lambda op: GradOpMakerNotRegistered.of(op).message,
    code=_code_by_name,
)

PADDLE1 = Dialect(
    "paddle1",
    Raising.NEVER,
    WORDING,
    catalogs=("paddle1", "paddle2", "paddle3"),
    stray_attrs=True,
    files_store_flags=False,
)
PADDLE2 = Dialect("paddle2", Raising.ALWAYS, WORDING, catalogs=("paddle2", "paddle1", "paddle3"), stray_attrs=True)
PADDLE3 = Dialect(
    "paddle3",
    Raising.WHEN_NEEDED,
    replace(WORDING, code=_code_by_op),
    catalogs=("paddle3", "paddle2", "paddle1"),
    attrs_are_ops=True,
)

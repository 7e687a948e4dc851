"""The static programs of Paddle 1, 2 and 3."""

from __future__ import annotations

from dataclasses import replace

from framework.dialects.paddle_code import code_by_name, code_by_op
from framework.dialects.paddle_terms import TERMS
from framework.ir import GradOpMakerNotRegistered
from framework.ir.dialect import Dialect, Raising, Wording

WORDING = Wording(
    frozen="has stop_gradient=True",
    stopped="has stop_gradient=True",
    stopped_expression="stop_gradient({})",
    stopping="Setting stop_gradient",
    to_stop="set stop_gradient on {}",
    to_unstop="clear stop_gradient on {}",
    flag_means="",
    missing_grad_maker=lambda op: GradOpMakerNotRegistered.of(op).message,
    code=code_by_name,
    terms=TERMS,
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
    replace(WORDING, code=code_by_op),
    catalogs=("paddle3", "paddle2", "paddle1"),
    attrs_are_ops=True,
)

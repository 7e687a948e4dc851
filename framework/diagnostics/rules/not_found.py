from __future__ import annotations

from collections.abc import Iterator

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule, failure_findings
from framework.ir import NotFoundError

RULE = Rule(
    "not-found",
    "error",
    "An op needs a variable that was never created, or that has no value when the op runs.",
    example="""
        w = parameter(shape=[4])
        relu(w, outputs=["never_created"])
        loss = mean(w)
    """,
    paddle="Create every input and output of a hand-appended op with block.create_var first. A grad op needs "
    "variables for the gradients that it writes.",
    pytorch="Eager code has no such error; the nearest is a tensor that is None, such as .grad before backward().",
    needs_loss=False,
)


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    return failure_findings(RULE, analysis, NotFoundError)

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule, failure_findings
from framework.ir import InvalidArgumentError
from framework.ir.errors import EndlessLoopError

RULE = Rule(
    "invalid-argument",
    "error",
    "An op was given a shape, dtype, attribute or number of variables that it does not accept, or a loop does not end.",
    example="""
        x = data(shape=[3, 4], init="normal")
        w = parameter(shape=[5, 2])
        loss = mean(x @ w)
    """,
    paddle="Compare the shapes in the message with the op's documentation; the mistake is often a feed, or a "
    "reshape some ops earlier.",
    pytorch="The same mistake raises RuntimeError in the forward pass. Print the shapes that reach the blamed line.",
    needs_loss=False,
)


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    yield from failure_findings(RULE, analysis, InvalidArgumentError)
    for found in failure_findings(RULE, analysis, EndlessLoopError):
        advice = f"Look at its condition, and at the values that it starts from. {found.message}"
        yield replace(found, message="This loop does not end", help=advice)

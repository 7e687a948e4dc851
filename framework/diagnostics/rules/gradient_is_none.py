from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "gradient-is-none",
    "note",
    "A line of the script reads a .grad that is always None.",
    example="""
        optimizer.step()
        optimizer.zero_grad()
        print(model.head.weight.grad)
    """,
    example_is_torch=True,
    runs_only=True,
    paddle="Read it between backward() and clear_grad(). For a tensor that is no leaf, call retain_grads() first.",
    pytorch="Read it between backward() and zero_grad(). For a tensor that is no leaf, call retain_grad() first.",
)


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    for read in run.tables.reads.values() if run.is_over and not run.explained else ():
        line = run.tables.sites[read.site].lines[0].code
        if not read.ever_there and "None" not in line:  # a line that tests for it expects it
            yield run.finding(
                RULE,
                "This line reads a gradient that is None",
                read.site,
                read.step,
                help=f"Read it after backward() and before {run.say.clear}()."
                if read.of_leaf
                else f"It is no leaf, so its gradient is not kept: call {run.say.retain} on it before backward().",
            )

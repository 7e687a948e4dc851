from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.ledger import Ledger
from framework.diagnostics.rule import Rule
from framework.patching.remedies.loop import AddClear

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "gradient-not-cleared",
    "warning",
    "Gradients outlive the step that used them, so each step applies the sum of all earlier ones.",
    example="""
        for x, y in batches:
            F.mse_loss(model(x), y).backward()
            optimizer.step()
    """,
    example_is_torch=True,
    runs_only=True,
    paddle="Call optimizer.clear_grad() after each step.",
    pytorch="Call optimizer.zero_grad() after each step, or before the backward calls that belong to the next.",
)


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    by_site: dict[int | None, list[Ledger.Stale]] = {}
    for stale in run.ledger.stale:
        if stale.was_added_to or not run.has("no-update"):  # the wrong optimizer's step is that finding
            by_site.setdefault(stale.step.site, []).append(stale)
    for site, found in by_site.items():
        if len(found) < 2:
            continue
        weights, first = {each for stale in found for each in stale.weights}, found[0]
        optimizer = run.tables.updaters.get(-1 if first.step.optimizer is None else first.step.optimizer)
        yield run.finding(
            RULE,
            f"The gradient of {run.summary(weights)} is not cleared between steps",
            site,
            first.step.step,
            [
                (first.backward, "this call adds to what the last step used"),
                (optimizer.site if optimizer else None, "the optimizer is built here"),
            ],
            weights,
            detail=f"{len(found)} of the steps that were looked at still held the gradient of an earlier one"
            + "".join(f"; the run turns NaN at step {each.step}" for each in run.tables.nans[:1]),
            help=f"Call optimizer.{run.say.clear}() before this step's first backward()."
            if optimizer
            else f"After each update, {run.say.clear_by_hand}.",
            remedies=(AddClear(run.source(site)),),
        )

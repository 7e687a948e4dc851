from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "replicas-differ",
    "warning",
    "The replicas of a data-parallel model drift apart, because their gradients are not averaged.",
    example="""
        model = DistributedDataParallel(model)
        F.mse_loss(model.module(x), y).backward()  # goes round the wrapper
    """,
    example_is_torch=True,
    runs_only=True,
    paddle="Compute the loss through the paddle.DataParallel wrapper, and not through its inner layers.",
    pytorch="Compute the loss through the DistributedDataParallel wrapper, and not through .module. Run the last "
    "backward call of each step outside no_sync().",
)


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    mine = {each.step: each.digests for each in run.tables.snapshots if each.digests}  # the last may be late
    for other in (each.tables for each in run.others if each.tables is not run.tables):
        numbers = {weight.name: number for number, weight in other.weights.items()}
        alike = {n: numbers[w.name] for n, w in run.tables.weights.items() if w.name in numbers and not w.sharded}
        apart = {
            each.step: {
                n
                for n, theirs in alike.items()
                if mine[each.step].get(n) != each.digests.get(theirs)
                and n in mine[each.step]
                and theirs in each.digests
            }
            for each in other.snapshots
            if each.step in mine and each.digests
        }
        steps = sorted(apart)
        if len(steps) < 3:
            continue
        # Weights that differ from the start are split among the ranks, unless the wrapper says otherwise.
        weights = {
            each
            for each in apart[steps[-1]] & apart[steps[-2]]
            if run.tables.weights[each].replicated or each not in apart[steps[0]]
        }
        if not weights:
            continue
        step = next(step for step in steps if apart[step] & weights)
        bypass = next((site for each in run.tables.graphs.values() for site in each.bypasses), None)
        is_wrapped = any(run.tables.weights[each].replicated for each in weights)
        found = run.finding(
            RULE,
            f"The replicas of {run.summary(weights)} differ between ranks",
            run.header.backward_site if bypass is None else bypass,
            step,
            [(run.header.backward_site, "the backward call")],
            weights,
            detail=f"ranks {run.header.rank} and {other.header.rank} hold other weights from step {step} on: "
            "their gradients are not all-reduced",
            help=f"Call the {run.say.replicas} wrapper here, and not the module inside it."
            if bypass is not None
            else "Run each step's last forward and backward pass through the wrapper, and outside no_sync()."
            if is_wrapped
            else f"Wrap the model in {run.say.replicas}, unless each rank is to train its own.",
        )
        yield (
            found
            if is_wrapped or any(each.replicated for each in run.tables.weights.values())
            else replace(found, severity="note")
        )
        return

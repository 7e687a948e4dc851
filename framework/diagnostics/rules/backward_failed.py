from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule
from framework.probe.records import CRASH, Failure

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "backward-failed",
    "error",
    "The backward call, the optimizer's step or DistributedDataParallel raises, for a cause that no other code names.",
    example="""
        loss = F.mse_loss(model(x), y, reduction="none")
        loss.backward()  # it is no scalar
    """,
    example_is_torch=True,
    runs_only=True,
    paddle="Read the error, and the forward line that is named with it.",
    pytorch="Read the error, and the forward line that is named with it. If DistributedDataParallel expected to have "
    "finished a reduction, a parameter took no part in the loss: remove it, or pass find_unused_parameters=True.",
)

_SUBJECTS = {
    "backward": "backward()",
    "step": "The optimizer's step",
    "optimizer": "The optimizer",
    "replicas": "DistributedDataParallel",
}


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    if any(each.severity == "error" for each in run.found):
        return
    for failure in (each for each in run.tables.failures if each.phase in _SUBJECTS):
        if "Expected to have finished reduction" in failure.message:
            yield _unreduced(run, failure)
            continue
        is_inside = failure.op_site is not None
        verb = "crashes" if failure.type == CRASH else f"raises {failure.type}"
        yield run.finding(
            RULE,
            f"{_SUBJECTS[failure.phase]} {verb}" + f" in the gradient of {failure.op}" * is_inside,
            failure.op_site if is_inside else failure.site,
            failure.step,
            [(failure.site, "the backward call")],
            detail=failure.headline,
            help=next((advice for words, advice in run.say.advice.items() if words in failure.message), ""),
        )


def _unreduced(run: RunAnalysis, failure: Failure) -> Diagnostic:
    replicated = {number for number, each in run.tables.weights.items() if each.replicated} & run.trainable
    last = next((each for each in reversed(run.history.updates) if each.update.step >= failure.step - 1), None)
    layout = run.tables.layouts[last.update.layout] if last else []
    waiting = {
        each for each, norm in zip(layout, last.gradient if last else (), strict=True) if norm == -1
    } & replicated
    waiting = waiting or replicated - run.had_gradient
    readers = (
        op.site
        for each in run.distinct
        for op in each.seen.ops
        if any(each.seen.values[n].weight in waiting for n in op.inputs)
    )
    return run.finding(
        RULE,
        "DistributedDataParallel raises, because "
        + (run.subject(waiting, "was", "were") if waiting else "a parameter was")
        + " unused by the last loss",
        next(readers, failure.site),
        failure.step,
        [(failure.site, "this forward pass raises"), (failure.previous, "the backward call before")],
        waiting,
        detail="'Expected to have finished reduction' means that it still waits for a parameter's gradient",
        help="Use it in the loss, remove or freeze it, or pass find_unused_parameters=True to DistributedDataParallel.",
    )

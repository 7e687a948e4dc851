from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.ledger import Ledger
from framework.diagnostics.rule import Rule
from framework.patching.remedies.loop import KeepGradient

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "gradient-discarded",
    "warning",
    "Gradients that were meant for an optimizer are cleared before it steps.",
    example="""
        for x, y in batches:
            F.mse_loss(model(x), y).backward()
            optimizer.zero_grad()
            optimizer.step()
    """,
    example_is_torch=True,
    runs_only=True,
    paddle="Call clear_grad() after the step, and when accumulating, only then.",
    pytorch="Call zero_grad() after the step, and when accumulating, only then. Under Accelerate, call the prepared "
    "optimizer's zero_grad(), which waits, and not the model's.",
)


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    if run.has("gradient-blocked", "non-differentiable", "loss-has-no-gradient"):
        return  # the call that should have reached those weights serves nobody
    by_site: dict[int | None, list[Ledger.Waste]] = {}
    for waste in run.ledger.wasted:
        if not _is_for_another_model(run, waste):
            by_site.setdefault(waste.cleared_at, []).append(waste)
    for site, found in by_site.items():
        weights = {each for waste in found for each in waste.weights if run.tally[each].steps}
        optimizer = run.holders.get(min(weights, default=-1))
        steps = [each for each in run.events if each.kind == "step" and each.optimizer == optimizer]
        calls = sum(each.kind == "backward" and each.site == found[0].backward.site for each in run.events)
        # Now and then it is meant: a batch that is skipped, a warm-up, a saliency map.
        if not steps or 3 * len(found) < calls or len({each.backward.step for each in found}) < max(2, len(steps) / 2):
            continue
        is_clipped = "clip_grad" in run.via(site)
        yield run.finding(
            RULE,
            f"The gradient of {run.summary(weights)} is cleared before the optimizer uses it",
            found[0].backward.site if site is None else site,
            found[0].backward.step,
            [(found[0].backward.site, "this call's gradient is lost"), (steps[0].site, "the step")],
            weights,
            detail=f"of {calls} backward calls that were looked at, {len(found)} reached no step",
            help="Clipping to 0 leaves nothing: pass a limit such as 1.0."
            if is_clipped
            else f"Move {run.say.clear}() to just after the step. When accumulating, clear only then.",
            remedies=(KeepGradient(*map(run.source, (site, found[0].backward.site, steps[0].site))),),
        )


def _is_for_another_model(run: RunAnalysis, waste: Ledger.Waste) -> bool:
    """A generator's loss passes through the critic. If the generator never steps, that is the finding."""
    call, weights = waste.backward, run.tables.weights
    stepping = {weights[each].model for each in waste.weights if run.tally[each].steps}
    fed = (each for each, norm in call.after.items() if norm != call.before.get(each))
    return any(
        not run.tally[each].steps and (each in run.holders or each in run.explained)
        for each in fed
        if weights[each].model not in stepping
    )

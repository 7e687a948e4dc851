from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rates import DEAD, climbs, dead_layers, rate_change, rate_places, typical_update
from framework.diagnostics.rule import Rule
from framework.patching.code import Remedy
from framework.probe.records import FirstNan, Update

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "learning-rate-too-high",
    "warning",
    "The updates are so large that the run diverges or its units die. A NaN that follows is a consequence.",
    example="""
        optimizer = torch.optim.SGD(model.parameters(), lr=10.0)
    """,
    example_is_torch=True,
    runs_only=True,
    paddle="Divide the learning rate by 10, warm it up, and pass grad_clip. Scale it down with the batch size.",
    pytorch="Divide lr by 10, warm it up, and call clip_grad_norm_. Scale it down with the batch size.",
)

_LARGE = 0.1  # an update of this part of the weights' norm
_CAUSES = ("gradient-not-cleared", "wrong-loss-input", "exploding-gradient", "ignored-targets")


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    nan = min(run.tables.nans, key=lambda each: each.step, default=None)
    for number, series in run.series.items() if not run.has(*_CAUSES) else ():
        updates = [each.update for each in series if nan is None or each.update.step < nan.step]
        large = next((each for each in updates if each.size >= _LARGE), None)
        if large is None or climbs(series) or not (evidence := _harm(run, number, updates, large, nan)):
            continue
        site, related = rate_places(run, number)
        message = (
            f"The learning rate of {large.rate:.3g} is too high" if large.rate else "The learning rate is too high"
        )
        advice = f"Try {run.say.rate}={large.rate / 10:.3g}" if large.rate else "Divide the rate by 10"
        advice += f", with a warm-up or {run.say.clip_gradients}.{run.advice_on_inputs}"
        remedies: tuple[Remedy, ...] = (rate_change(run, number, True),)
        scale = max((each.scale for each in run.events), default=1)
        if scale > 1 and not any(each.kind == "unscale" for each in run.events):
            site, message = large.site, f"The step uses gradients that a GradScaler has multiplied by {scale:g}"
            advice, remedies = "Call scaler.step(optimizer) and scaler.update() instead.", ()
        detail = f"step {large.step} changed the weights by {large.size:.0%} of their norm; {evidence}"
        found = run.finding(RULE, message, site, large.step, related, detail=detail, help=advice, remedies=remedies)
        yield replace(found, severity="note") if run.is_one_trial(number) else found
        return


def _harm(run: RunAnalysis, optimizer: int, updates: list[Update], large: Update, nan: FirstNan | None) -> str:
    """What came of the large update, if anything bad did."""
    losses = {each.step: each.loss for each in updates if each.loss is not None and math.isfinite(each.loss)}
    if not losses:
        return ""
    (first, last), latest = run.progress(optimizer), losses[max(losses)]
    if nan and nan.cause not in ("data", "empty") and (latest > 100 * abs(first) or updates[-1].size > 0.9):
        return f"the loss went from {first:.3g} to {latest:.3g}, and at step {nan.step} the run turned NaN or infinite"
    if not (run.is_long(len(losses), 5) and last > 0.8 * first > 0 and min(losses.values()) >= 0):
        return ""
    worst = max((step for step in losses if step >= large.step), key=losses.__getitem__, default=min(losses))
    is_alone = len(run.series) == 1 or run.is_one_trial(optimizer)  # an adversary may raise a loss too
    if losses[worst] > 10 * first and (is_alone or last > 10 * first):
        return f"the loss rose from {first:.3g} to {losses[worst]:.3g} by step {worst}, and stays high"
    if died := dead_layers(run, were_alive=True):
        return f"over {DEAD:.0%} of the units of {died[0][0]} have died, and the loss stays near {last:.3g}"
    if is_alone and typical_update(run.series[optimizer]) >= 2 * _LARGE:
        return f"the loss goes from {first:.3g} to about {last:.3g}"
    return ""

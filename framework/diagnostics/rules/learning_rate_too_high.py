from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rates import DEAD, dead_layers, rate_places, typical_update
from framework.diagnostics.rule import Rule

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
    for number, series in run.series.items() if not run.has(*_CAUSES) else ():
        nan = min(run.tables.nans, key=lambda each: each.step, default=None)
        updates = [each.update for each in series if nan is None or each.update.step < nan.step]
        losses = [(each.step, each.loss) for each in updates if each.loss is not None and math.isfinite(each.loss)]
        large = next((each for each in updates if each.size >= _LARGE), None)
        if not losses or large is None:
            continue
        (first, last), evidence = run.progress(number), ""
        peak_step, peak = max(
            (pair for pair in losses if pair[0] >= large.step), key=lambda pair: pair[1], default=losses[0]
        )
        start = abs(first)
        is_long, stalls = (
            run.is_long(len(losses), 5),
            first > 0 and last > 0.8 * first and min(loss for _, loss in losses) >= 0,
        )
        if nan and nan.cause not in ("data", "empty") and (losses[-1][1] > 100 * start or updates[-1].size > 0.9):
            evidence = (
                f"the loss grew from {first:.3g} to {losses[-1][1]:.3g}, and became NaN or infinite at step {nan.step}"
            )
        elif peak > 10 * start and stalls and is_long and (len(run.series) == 1 or last > 10 * start):
            evidence = (
                f"the loss jumped from {first:.3g} to {peak:.3g} at step {peak_step}, and is {last:.3g} at the end"
            )
        elif stalls and is_long and (died := dead_layers(run, were_alive=True)):
            evidence = f"over {DEAD:.0%} of the units of {died[0][0]} have died, and the loss stays at {last:.3g}"
        elif stalls and is_long and len(run.series) == 1 and typical_update(series) >= 2 * _LARGE:
            evidence = f"the loss goes from {first:.3g} to {last:.3g}"
        if evidence:
            rate = f" of {large.rate:.3g}" if large.rate else ""
            site, related = rate_places(run, number)
            yield run.finding(
                RULE,
                f"The learning rate{rate} is too high",
                site,
                large.step,
                related,
                detail=f"step {large.step} changed the weights by {large.size:.0%} of their norm; {evidence}",
                help=(f"Try lr={large.rate / 10:.3g}" if large.rate else "Divide the rate by 10")
                + f", with a warm-up or clip_grad_norm_.{run.advice_on_inputs}",
            )
            return

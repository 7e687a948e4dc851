from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rates import NEGLIGIBLE, rate_places, typical_update
from framework.diagnostics.rule import Rule
from framework.ir import words

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "learning-rate-too-low",
    "warning",
    "The learning rate is zero or negligible throughout, or a schedule keeps it there.",
    example="""
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        warm_up = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, step / 100))  # never stepped
    """,
    example_is_torch=True,
    runs_only=True,
    paddle="Raise the rate, and call the scheduler's step() in the unit that its lengths are counted in.",
    pytorch="Raise lr, and call scheduler.step() in the unit that its lengths are counted in: batches, or epochs. "
    'Lightning steps it once an epoch unless it is given {"scheduler": scheduler, "interval": "step"}.',
)

_LONGEST_WAIT = 500  # steps at a rate of zero that a warm-up of a run that is still going may take
_TINY_UPDATE, _SMALL_TOTAL = 2e-6, 0.01  # parts of the weights' norm: in a step, and in the whole run
_UNIT = "Call scheduler.step() in the unit that its lengths are counted in, and count batches rather than samples."


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    for number, updater in run.tables.updaters.items():
        series, steps = run.series.get(number, []), run.history.made[number]
        rates = [each.update.rate for each in series if each.update.rate is not None]
        weights = {each for each in updater.weights if run.tally[each].nonzero}
        if not rates or not weights - run.explained or run.tables.nans or not run.is_long(steps, 3):
            continue
        top, (first, last), peak = max(rates), run.progress(number), updater.peak or 0
        stepped = (
            f"; the {updater.scheduler} was stepped {words.count(max(updater.scheduler_steps - 1, 0), 'time')}"
            if updater.scheduler and updater.scheduler_steps
            else ""
        )
        update, may_rise = typical_update(series), bool(updater.scheduler) or rates[-1] > rates[0]
        is_settled = run.is_complete or not may_rise or (steps >= _LONGEST_WAIT and rates[-1] <= rates[0])
        idle = [
            each.update for each in series if (each.update.rate or 0) <= 1e-3 * top and each.update.size < _TINY_UPDATE
        ]
        message, advice, severity, step = "", _UNIT if updater.scheduler else "Raise lr.", "warning", 1
        if top == 0 and is_settled:
            message, detail = "The learning rate is zero throughout", f"it is 0 in all of {words.count(steps, 'step')}"
        elif not run.is_complete and may_rise:
            continue
        elif (
            updater.scheduler
            and top < peak / 4
            and rates == sorted(rates)
            and (rates[-1] > rates[len(rates) // 2] or updater.scheduler_steps <= 1)
        ):
            message = "The run ends before the schedule's warm-up does"
            detail = (
                f"in {words.count(steps, 'step')} the rate goes from {rates[0]:.3g} to {rates[-1]:.3g}, of {peak:.3g}"
            )
            severity = "note" if run.learns(weights) else severity
        elif len(idle) > len(series) / 2 and idle[-1] is series[-1].update and "Plateau" not in updater.scheduler:
            message, step = "The schedule takes the learning rate to nothing early", idle[0].step
            detail = f"it falls from {top:.3g} to {idle[0].rate:.3g} by step {step} of {steps}"
            severity = "note" if 0 <= last < first / 10 else severity
        elif top < 1e-3 and not run.learns(weights) and (update < _TINY_UPDATE and top < 1e-4 or top <= NEGLIGIBLE):
            message, advice = f"The learning rate of {top:.3g} is negligible", f"Try lr={max(top * 1000, 1e-5):.3g}."
            detail = f"a step moves the weights by {update:.2g} of their norm; the loss stays at {last:.4g}"
        elif (
            run.is_complete and steps >= 50 and update * steps < _SMALL_TOTAL and last > 0.9 * first > 0 and top < 1e-3
        ):
            message, severity = f"The learning rate of {top:.3g} hardly moves the weights", "note"
            detail = f"{words.count(steps, 'step')} move them by about {update * steps:.2%}, as in fine-tuning"
        if message:
            site, related = rate_places(run, number, scheduled=bool(updater.scheduler))
            yield replace(
                run.finding(RULE, message, site, step, related, detail=detail + stepped, help=advice),
                severity="note" if severity == "note" else "warning",
            )

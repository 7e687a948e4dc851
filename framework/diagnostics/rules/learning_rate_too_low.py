from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rates import NEGLIGIBLE, climbs, rate_change, rate_places, typical_update
from framework.diagnostics.rule import Rule
from framework.ir import words
from framework.patching.code import Remedy
from framework.patching.remedies.loop import StepSchedule
from framework.probe.records import Updater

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
_LIGHTNING = 'Lightning steps it once an epoch: return {"scheduler": scheduler, "interval": "step"} instead.'
_UNIT = "Call scheduler.step() in the unit that its lengths are counted in, and count batches rather than samples."


class _Verdict(NamedTuple):
    message: str
    detail: str
    advice: str
    may_be_meant: bool = False
    step: int = 1
    remedies: tuple[Remedy, ...] = ()


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    for number, series in run.series.items():
        updater = run.tables.updaters.get(number)
        if climbs(series) and run.is_over:
            detail = "that is right only for an objective that is to rise"
            verdict: _Verdict | None = _Verdict(
                "The update goes up the gradient", detail, f"Use {run.say.update}.", True
            )
        elif updater and not run.tables.nans and run.is_long(run.history.made[number], 3):
            verdict = _judge(run, number, updater)
        else:
            continue
        if verdict:
            site, related = rate_places(run, number, scheduled=bool(updater and updater.scheduler))
            found = run.finding(
                RULE,
                verdict.message,
                site,
                verdict.step,
                related,
                detail=verdict.detail,
                help=verdict.advice,
                remedies=verdict.remedies,
            )
            yield replace(found, severity="note") if verdict.may_be_meant or run.is_one_trial(number) else found


def _judge(run: RunAnalysis, number: int, updater: Updater) -> _Verdict | None:
    series, steps = run.series[number], run.history.made[number]
    rates = [each.update.rate for each in series if each.update.rate is not None]
    weights = {each for each in updater.weights if run.tally[each].nonzero} - run.explained
    if not rates or not weights:
        return None
    top, peak, (first, last), update = max(rates), updater.peak or 0, run.progress(number), typical_update(series)
    stepped = f"; the {updater.scheduler} was stepped {words.count(updater.scheduler_steps - 1, 'time')}"
    stepped = stepped if updater.scheduler_steps else ""
    is_lightnings = "lightning" in run.via(series[0].update.site) and updater.scheduler_steps < steps / 2
    is_never_stepped = updater.scheduler_steps == 1 and not is_lightnings
    unit, raised = _LIGHTNING if is_lightnings else _UNIT, rate_change(run, number, False)
    stepping = StepSchedule(run.source(series[0].update.site), run.source(updater.scheduler_site))
    is_settled = run.is_complete or not (updater.scheduler or rates[-1] > rates[0])  # no warm-up is still to come
    if top == 0 and (is_settled or steps >= _LONGEST_WAIT):
        detail = f"it is 0 in all of {words.count(steps, 'step')}{stepped}"
        advice = unit if updater.scheduler else f"Raise {run.say.rate}."
        remedy = stepping if peak else raised
        return _Verdict("The learning rate is zero throughout", detail, advice, remedies=(remedy,))
    if not is_settled:
        return None
    rises = rates == sorted(rates) and (rates[-1] > rates[len(rates) // 2] or updater.scheduler_steps <= 1)
    if updater.scheduler and top < peak / 4 and rises:
        detail = f"in {words.count(steps, 'step')} the rate goes from {rates[0]:.3g} to {rates[-1]:.3g}, of {peak:.3g}"
        if is_never_stepped:
            message = "The scheduler is never stepped, so the rate stays where its warm-up begins"
            advice = "Call scheduler.step() after the optimizer's step."
            return _Verdict(message, detail, advice, run.learns(weights), remedies=(stepping,))
        return _Verdict("The run ends before the schedule's warm-up does", detail + stepped, unit, run.learns(weights))
    idle = [each.update for each in series if (each.update.rate or 0) <= 1e-3 * top and each.update.size < _TINY_UPDATE]
    if len(idle) > len(series) / 2 and idle[-1] is series[-1].update and "Plateau" not in updater.scheduler:
        detail = f"it falls from {top:.3g} to {idle[0].rate:.3g} by step {idle[0].step} of {steps}{stepped}"
        message = "The schedule takes the learning rate to nothing early"
        return _Verdict(message, detail, _UNIT, 0 <= last < first / 10, idle[0].step)
    detail = f"a step moves the weights by {update:.2g} of their norm, and the loss stays near {last:.4g}"
    hardly_moves = run.is_complete and steps >= 50 and update * steps < _SMALL_TOTAL and last > 0.9 * first > 0
    if hardly_moves and updater.scheduler and top < peak / 100:
        advice = "A schedule's function gives a factor, which the rate is multiplied by: have it reach 1."
        return _Verdict(f"The schedule keeps the learning rate at {top:.3g}, of {peak:.3g}", detail, advice)
    advice = f"Try {run.say.rate}={max(top * 100, 1e-4):.3g}."
    if not run.learns(weights) and (top <= NEGLIGIBLE or (update < _TINY_UPDATE and top < 1e-4)):
        return _Verdict(f"The learning rate of {top:.3g} is negligible", detail, advice, remedies=(raised,))
    if hardly_moves and top < 1e-3:
        return _Verdict(f"The learning rate of {top:.3g} suits only fine-tuning", detail, advice, True)
    return None

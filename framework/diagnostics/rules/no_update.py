from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rates import NEGLIGIBLE, typical_update
from framework.diagnostics.rule import Rule
from framework.ir import words

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "no-update",
    "warning",
    "Weights do not change: there is no step or no backward call, the scaler skips every step, or the update rounds "
    "away or is overwritten.",
    example="""
        for x, y in batches:
            optimizer.zero_grad()
            F.mse_loss(model(x), y).backward()
    """,
    example_is_torch=True,
    runs_only=True,
    paddle="Call backward() and then step() in each iteration. Under AMP at level O2, keep master weights.",
    pytorch="Call backward() and then step() in each iteration. Keep the weights in float32 and use autocast: in "
    "bfloat16, an update below 0.4% of a weight rounds away.",
)

_HALVES = {"bfloat16": 2**-8, "float16": 2**-11}  # the part of a weight below which an update rounds away
_MOST_ACCUMULATED, _MOST_WARM_UP_SKIPS = 256, 24  # a scaler halves its scale at each, from 65536


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    yield from _no_backward(run)
    yield from _no_step(run)
    yield from _rounded(run)
    yield from _overwritten(run)
    for each in run.tables.untrained:
        message = "The model that is run after the training has new weights, which were neither trained nor loaded"
        detail, advice = f"they are {words.listing(each.names, 2)}", "Run the trained model, or load its saved weights."
        found = run.finding(
            RULE, message, each.made_at, run.header.steps, [(each.run_at, "it is run here")], detail=detail, help=advice
        )
        yield replace(found, severity="note")


def _no_backward(run: RunAnalysis) -> Iterator[Diagnostic]:
    """An optimizer steps, and no backward call comes near its weights."""
    read = (
        {value.weight for each in run.distinct for value in each.seen.values if value.live}
        if run.header.backward_calls > 1
        else set()
    )
    for number, series in run.series.items():
        updater = run.tables.updaters.get(number)
        if updater is None or not run.is_long(run.history.made[number]):
            continue
        weights = {*updater.weights} & run.trainable
        if (
            not weights
            or not weights.isdisjoint(run.had_gradient | run.changed | run.explained)
            or run.has("not-in-optimizer")
        ):
            continue
        if run.header.backward_calls and not (weights & read) and len(run.series) == 1:
            continue
        yield run.finding(
            RULE,
            run.subject(weights, "never changes", "never change")
            + ": the optimizer steps, but no backward call gives it a gradient",
            series[0].update.site,
            series[0].update.step,
            [(updater.site, "the optimizer is built here")],
            weights,
            detail=f"{words.count(run.history.made[number], 'step')} found every gradient to be None",
            help="Call loss.backward() on these weights' loss before optimizer.step().",
        )


def _no_step(run: RunAnalysis) -> Iterator[Diagnostic]:
    waiting = (run.meant_to_learn & run.had_gradient) - run.changed - run.explained
    by_optimizer: dict[int | None, set[int]] = {}
    for weight in (each for each in waiting if not run.tally[each].steps):
        by_optimizer.setdefault(run.holders.get(weight), set()).add(weight)
    for number, weights in by_optimizer.items():
        calls, skips = max(run.tally[each].gradients for each in weights), run.header.scaler_skips
        calls = calls or sum(not weights.isdisjoint(each.after) for each in run.events)
        if calls < 3 if run.is_complete else calls <= _MOST_ACCUMULATED and skips <= _MOST_WARM_UP_SKIPS:
            continue
        if number is None and (run.changed or not any(run.tally[each].nonzero for each in weights)):
            yield from _left_out_by_hand(run, weights)
            continue
        updater = None if number is None else run.tables.updaters[number]
        built = [(updater.site, "the optimizer is built here")] if updater else []
        fed = next(
            (
                each
                for each in run.events
                if any(each.after.get(n) != each.before.get(n) for n in weights) and each.kind != "step"
            ),
            None,
        )
        subject = run.subject(weights, "never changes", "never change")
        if skips and not run.header.steps or skips > _MOST_ACCUMULATED:
            if not run.tables.nans:
                site = next((each.site for each in run.events if each.kind == "skip"), None)
                detail = f"the gradients were not finite in any of {words.count(skips, 'attempt')}"
                advice = "Watch it once with the scaler off, to find the op whose gradient is not finite."
                yield run.finding(
                    RULE,
                    f"{subject}: the GradScaler skips every step",
                    site,
                    1,
                    built,
                    weights,
                    detail=detail,
                    help=advice,
                )
            continue
        twice = [
            (each.step.site, "this steps another optimizer again")
            for each in run.ledger.stale[:1]
            if not each.was_added_to
        ]
        yield run.finding(
            RULE,
            f"{subject}: "
            + (
                f"step() is never called on the {updater.type} that holds {'them' if len(weights) > 1 else 'it'}"
                if updater
                else "there is no optimizer, and no update by hand"
            ),
            fed.site if fed else run.header.backward_site,
            fed.step if fed else 1,
            twice + built,
            weights,
            detail=f"there was a gradient over {words.count(calls, 'backward call')}, and not one bit changed",
            help="Call that optimizer's step() after this backward()."
            if updater
            else "Build an optimizer and call its step(), or update in place: p -= lr * p.grad, under torch.no_grad().",
        )


def _left_out_by_hand(run: RunAnalysis, weights: set[int]) -> Iterator[Diagnostic]:
    weights = {each for each in weights if run.tally[each].nonzero > 2 and run.tables.weights[each].model is not None}
    if any(run.last_gradient(each) > 1e-4 for each in weights):  # a bias before a normalisation gets only noise
        message = run.subject(weights, "gets a gradient, but is", "get a gradient, but are") + " left out of the update"
        yield run.finding(
            RULE, message, run.header.backward_site, 1, weights=weights, help="Update every parameter, or freeze these."
        )


def _rounded(run: RunAnalysis) -> Iterator[Diagnostic]:
    for number, series in run.series.items():
        stuck = [
            each
            for each in run.tables.layouts[series[-1].update.layout]
            if (weight := run.tables.weights[each]).dtype in _HALVES
            and run.is_long((tally := run.tally[each]).nonzero, 10)
            if tally.moved < tally.nonzero / 50 and (each not in run.changed or len(weight.shape) < 2)
        ]
        rate = max((each.update.rate or 0 for each in series), default=0)
        if stuck and number in run.tables.updaters and rate > 0 and (rate > NEGLIGIBLE or typical_update(series) > 0):
            dtype, updater = run.tables.weights[stuck[0]].dtype, run.tables.updaters[number]
            yield run.finding(
                RULE,
                run.subject(stuck, "does", "do") + f" not change: the updates round away in {dtype}",
                series[-1].update.site,
                1,
                [(updater.site, "the optimizer is built here")],
                stuck,
                detail=f"{words.count(run.tally[stuck[0]].nonzero, 'step')} had a gradient, at a rate of up to "
                f"{rate:.3g}; {dtype} loses a change below about {_HALVES[dtype]:.2%} of a weight",
                help=f"Keep the weights in float32, and compute under torch.autocast(dtype=torch.{dtype}).",
            )


def _overwritten(run: RunAnalysis) -> Iterator[Diagnostic]:
    # A single number that is clamped at its bound is put back at every step too, and rightly.
    weights = {
        number
        for number, tally in run.tally.items()
        if run.is_long(tally.moved, 5)
        and tally.steps
        and tally.undone >= 0.9 * (tally.moved - 1)
        and run.tables.weights[number].size > 1
    }
    if not weights:
        return
    writes = Counter(each.site for each in run.events if each.kind == "write" and not weights.isdisjoint(each.weights))
    step = next((each.site for each in run.events if each.kind == "step"), None)
    site = writes.most_common(1)[0][0] if writes else step
    how = run.tables.sites[site].via.partition(".")[2] if writes and site is not None else ""
    yield run.finding(
        RULE,
        f"Each update of {run.summary(weights)} is overwritten" + f" by {how}" * bool(how),
        site,
        1,
        [(step, "the step")],
        weights,
        detail=f"of {words.count(run.tally[min(weights)].undone, 'update')}, less than 5% was left at the next step",
        help="Write into a copy of the model, or restore the trained weights afterwards.",
    )

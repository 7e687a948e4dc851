from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rates import NEGLIGIBLE, typical_update
from framework.diagnostics.rule import Rule
from framework.ir import words
from framework.patching.remedies.loop import AddBackward, AddStep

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
    for cause in (_no_backward, _no_step, _rounded, _overwritten, _rebuilt, _untrained):
        yield from cause(run)


def _no_backward(run: RunAnalysis) -> Iterator[Diagnostic]:
    for number, updater in run.tables.updaters.items() if not run.has("not-in-optimizer") else ():
        weights = {*updater.weights} & run.trainable
        steps = max((run.tally[each].steps for each in weights), default=0)
        if not weights or not weights.isdisjoint(run.had_gradient | run.changed | run.explained):
            continue
        subject = run.subject(weights, "never changes", "never change")
        if run.is_long(steps) and number in run.series:
            first = run.series[number][0].update
            yield run.finding(
                RULE,
                f"{subject}: the optimizer steps, but no backward call gives it a gradient",
                first.site,
                first.step,
                [(updater.site, "the optimizer is built here")],
                weights,
                detail=f"{words.count(steps, 'step')} found every gradient to be None",
                help="Call loss.backward() on these weights' loss before optimizer.step().",
                remedies=(AddBackward(run.source(first.site), run.source(updater.site)),),
            )
        elif run.is_complete and not run.header.backward_calls and run.header.forward_passes >= 3:
            advice = "Call loss.backward() and optimizer.step()."
            if any("lightning" in each.via for each in run.tables.sites.values()):
                advice += " With automatic_optimization off, Lightning calls neither."
            message = f"{subject}: the model runs in train mode, but there is no backward call and no step"
            remedies = (AddBackward(None, run.source(updater.site)),)
            yield run.finding(RULE, message, updater.site, 1, weights=weights, help=advice, remedies=remedies)


def _no_step(run: RunAnalysis) -> Iterator[Diagnostic]:
    by_optimizer: dict[int | None, set[int]] = {}
    for weight in (run.meant_to_learn & run.had_gradient) - run.changed - run.explained:
        if not run.tally[weight].steps and run.tally[weight].gradients > 2:
            by_optimizer.setdefault(run.holders.get(weight), set()).add(weight)
    skips = run.header.scaler_skips
    for number, weights in by_optimizer.items():
        calls = max(run.tally[each].gradients for each in weights)
        if not (run.is_complete or calls > _MOST_ACCUMULATED or skips > _MOST_WARM_UP_SKIPS):
            continue
        if number is None and (run.changed or not any(run.tally[each].nonzero for each in weights)):
            yield from _left_out_by_hand(run, weights)
        elif not skips or (run.header.steps and skips <= _MOST_ACCUMULATED):
            yield _never_stepped(run, weights, number, calls)
        elif not run.tables.nans:
            yield run.finding(
                RULE,
                run.subject(weights, "never changes", "never change") + ": the GradScaler skips every step",
                next((each.site for each in run.events if each.kind == "skip"), None),
                1,
                weights=weights,
                detail=f"the gradients were not finite in any of {words.count(skips, 'attempt')}",
                help="Watch it once with the scaler off, to find the op whose gradient is not finite.",
            )


def _never_stepped(run: RunAnalysis, weights: set[int], optimizer: int | None, calls: int) -> Diagnostic:
    made = (each for each in run.events if each.kind in ("backward", "grad"))
    fed = next((each for each in made if any(each.after.get(n) != each.before.get(n) for n in weights)), None)
    related = [
        (each.step.site, "this steps another optimizer again") for each in run.ledger.stale[:1] if not each.was_added_to
    ]
    site, remedies = fed.site if fed else run.header.backward_site, []
    cause = "there is no optimizer, and no update by hand"
    advice = f"Build an optimizer and call its step(), or update in place: {run.say.update}, under {run.say.no_grad}."
    if optimizer is not None:
        updater = run.tables.updaters[optimizer]
        cause = f"step() is never called on the {updater.type} that holds {'them' if len(weights) > 1 else 'it'}"
        advice = "Call that optimizer's step() after this backward()."
        remedies.append(AddStep(run.source(site), run.source(updater.site)))
        related.append((updater.site, "the optimizer is built here"))
    return run.finding(
        RULE,
        f"{run.subject(weights, 'never changes', 'never change')}: {cause}",
        site,
        fed.step if fed else 1,
        related,
        weights,
        detail=f"there was a gradient over {words.count(calls, 'backward call')}, and not one bit changed",
        help=advice,
        remedies=tuple(remedies),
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
                help=f"Keep the weights in float32, and compute under {run.say.autocast.format(dtype)}.",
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
    how = run.via(site).partition(".")[2] if writes else ""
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


def _rebuilt(run: RunAnalysis) -> Iterator[Diagnostic]:
    """A copy, or a model that loads its weights, may well live for one step. One with random weights may not."""
    firsts = [
        run.tables.weights[each.weights[0]]
        for key, each in run.tables.updaters.items()
        if each.weights and run.history.made[key] == 1
    ]
    sites = Counter(each.made_at for each in firsts if each.made_at is not None and not each.settled)
    for site, count in sites.most_common(1):
        if count >= max(10, run.header.steps / 2):
            detail = f"{count:,} optimizers each took one step, on weights that were fresh from this line"
            advice = "Build the model and its optimizer once, before the loop."
            yield run.finding(RULE, "Each update is thrown away with its model", site, 2, detail=detail, help=advice)


def _untrained(run: RunAnalysis) -> Iterator[Diagnostic]:
    for each in run.tables.untrained:
        found = run.finding(
            RULE,
            "The model that is run after the training has new weights, which were neither trained nor loaded",
            each.made_at,
            run.header.steps,
            [(each.run_at, "it is run here")],
            detail=f"they are {words.listing(each.names, 2)}",
            help="Run the trained model, or load its saved weights.",
        )
        yield replace(found, severity="note")

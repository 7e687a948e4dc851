"""Choose the records that make up the program, and settle what only the end of the step can tell."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torch import nn

from framework.ir import GradState
from framework.ir.capture import Capture, Skipped
from framework.probe import private
from framework.tracing.backward_calls import BackwardCall
from framework.tracing.calls import Calls
from framework.tracing.derivatives import DerivativeTrials
from framework.tracing.loss_terms import unfollowed_terms
from framework.tracing.recorder import Recorder
from framework.tracing.tape import Record, TapeValue, history, values_in
from framework.tracing.watching import watching

_UNNOTICED = "a tensor that it saved was overwritten where autograd cannot notice, as through .data"


@dataclass(frozen=True)
class LostTensor:
    """A write that destroys what autograd saved for a gradient."""

    saved: TapeValue
    needed_for: list[TapeValue]
    by: Record


@dataclass
class Finished:
    records: list[Record]
    loss: TapeValue
    overwrites: dict[Record, list[LostTensor]]
    capture: Capture


def finish(calls: Calls, loss: TapeValue, made: list[BackwardCall], skipped: Iterable[Skipped] = ()) -> Finished:
    """`made` are the backward calls that `loss` stands for. Each op is judged as of the first that goes through it."""
    recorder, tape = calls.recorder, calls.tape
    call_of = {record: call for call in reversed(made) for record in history([call.loss])}
    scale = calls.scalings.factor(made[0].loss)
    loss = calls.scalings.take_off([call.loss for call in made], loss)
    others = [record for record in made[0].records if not record.optional]
    _drop_guesses(loss)
    skipped = (*skipped, *(Skipped(*each) for each in private.self_check()), *_left_out(made), *unfollowed_terms(loss))
    capture = Capture(made[-1].source, scale, tuple(dict.fromkeys(skipped)))
    needed = history([loss])
    if calls.functions.has_work(needed):
        with watching(calls), recorder.pause(False):
            loss = calls.functions.record_backwards(needed, loss)
        needed = history([loss])
    recorder.round_trips.following = False
    if recorder.only_model:  # what a script did before, such as an evaluation, is no part of this step
        began = min((r.order for r in needed if next(r.writes).epoch == tape.epoch), default=0)
        others = [record for record in others if record.order >= began]
    records = _in_order([*needed, *others])
    for record in records:
        _settle_gradient(record, recorder.trials)
    call_of = {record: call_of.get(record, made[-1]) for record in records}
    overwrites = {record: found for record in records if (found := [*_overwrites(record, call_of[record])])}
    records = _in_order([*records, *(each.by for found in overwrites.values() for each in found)])
    for record in records:
        _settle_gradient(record, recorder.trials)
        module = record.inside.module if record.inside else None
        if module is not None and (private.backward_hooks(module) or private.backward_pre_hooks(module)):
            record.inexact = "its module has a backward hook, which may change the gradient"
    _freeze_late(recorder, call_of)
    records = _in_order(records)
    if tape.epoch or recorder.only_model:
        records = _from_latest_weights(records, loss)
    return Finished(records, loss, overwrites, capture)


def _left_out(made: list[BackwardCall]) -> Iterator[Skipped]:
    """The program's backward pass goes to every weight, and a call with `inputs` does not."""
    if not all(call.inputs for call in made):
        return
    reads = (value for record in history(call.loss for call in made) for value in record.reads)
    weights = {value.tensor for value in reads if value.live and isinstance(value.tensor, nn.Parameter)}
    if others := weights.difference(*(call.inputs for call in made)):
        reason = (
            f"the call at {made[-1].source} names its inputs, and gives no gradient to {len(others)} of the weights"
        )
        yield Skipped("gradient-blocked", reason)


def _drop_guesses(loss: TapeValue) -> None:
    """A guess is better than nothing only where the loss would otherwise depend on no weight at all."""
    certain = history([loss], lambda record: not record.guessed)
    if any(isinstance(value.tensor, nn.Parameter) for record in certain for value in record.reads):
        for record in history([loss]):
            if record.guessed:
                record.inputs["self"] = []


def _in_order(records: list[Record]) -> list[Record]:
    """The records and all that they depend on, as nearly in the order in which they ran as their inputs allow."""
    everything = history(value for record in records for value in record.writes)
    return history(next(record.writes) for record in sorted(everything, key=lambda record: record.order))


def _settle_gradient(record: Record, trials: DerivativeTrials) -> None:
    if record.question is None:
        return
    derivative, record.question = trials.answer(record.question), None
    passing = {*derivative.saves} - record.no_grad
    missing = derivative.missing & passing
    if missing & record.requiring or (missing and missing == passing):
        record.gradient = GradState.MISSING
    else:
        passing -= missing
    if not passing:
        record.gradient = GradState.NON_DIFFERENTIABLE
        return
    record.no_grad |= (record.inputs.keys() - passing - record.numbers) | (record.outputs.keys() - derivative.results)
    record.saves = derivative.saves


def _overwrites(record: Record, call: BackwardCall) -> Iterator[LostTensor]:
    for slot, kept in record.saves.items() if record.stamps else ():
        wanted = [value for value in values_in([record.inputs.get(slot)]) if value.tracked]
        for stamp in (stamp for name in sorted(kept) for stamp in record.stamps.get(name, ())) if wanted else ():
            for writer, noticed in stamp.later_writes():
                if writer.order > call.order:
                    break
                if noticed and not record.saves_unchecked:
                    yield LostTensor(stamp.value, wanted, writer)
                    break
                if any(value.live for value in wanted):
                    record.inexact = _UNNOTICED


def _freeze_late(recorder: Recorder, call_of: dict[Record, BackwardCall]) -> None:
    """Autograd gives no gradient to a weight that is frozen when backward runs, even if it trained when it was read."""
    how, cuts = "requires_grad_(False)", {}
    for record, call in call_of.items():
        if not call.frozen or record.type == "torch.requires_grad":
            continue
        frozen = {value: value.tensor for value in record.reads if value.tensor is not None}
        frozen = {value: tensor for value, tensor in frozen.items() if tensor in call.frozen}
        for value, tensor in frozen.items():
            if value not in cuts:
                cuts[value] = recorder.tape.cut(value, how, "torch.requires_grad", recorder.freezes[tensor])
        record.redirect({value: cuts[value] for value in frozen})


def _from_latest_weights(records: list[Record], loss: TapeValue) -> list[Record]:
    """Drop the updates of earlier steps: a weight starts from the first version that this step reads."""
    readers = Counter(value for record in records for value in record.reads)
    starts: dict[TapeValue, TapeValue] = {}
    dropped: set[Record | None] = set()
    for record in records:
        record.redirect(starts)
        if record.type != "torch.overwrite" or "part" in record.args:
            continue
        old, new, (result,) = record.inputs["self"], record.inputs["value"], record.writes
        source = new.producer.inputs["self"] if new.producer and new.producer.type == "torch.update" else new
        if old.tensor is not None and readers[old] == 1 and source.producer is None and result is not loss:
            old.data, starts[result], readers[old] = source.data, old, readers[result]
            dropped |= {record, new.producer}
    return [record for record in records if record not in dropped]

"""An iteration's calls in order. They are recorded in a few steps only, so a step borrows those of the nearest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from framework.diagnostics.diagnostic import Diagnostic
from framework.measure.watched import RankRun, Tables
from framework.probe.records import Event
from framework.timeline.forwards import Forwards

MOST_STEPS, MOST_CALLS, MOST_FORWARDS, LONGEST_PATTERN = 3, 14, 4, 10
_NAMES = {
    "skip": "step skipped",
    "read": "read .grad",
    "write": "write weights",
}
_ESSENTIAL = ("backward", "grad", "step")


@dataclass(frozen=True)
class LoopCall:
    """Without a `file`, a call that a finding says is missing. `times` closes a run of `span` calls that repeats."""

    name: str
    file: str = ""
    line: int = 0
    times: int = 1
    span: int = 1
    is_blamed: bool = False


@dataclass(frozen=True)
class StepCalls:
    step: int
    optimizers: list[int]
    calls: list[LoopCall]
    is_whole: bool  # the record of a step may begin or end in its middle


def iteration_at(rank: RankRun, step: int, findings: Sequence[Diagnostic]) -> list[StepCalls]:
    """The recorded step most like `step`, and its neighbours of the other optimizers. `findings` are this rank's."""
    codes, forwards = {each.code for each in findings}, Forwards(rank.tables)
    looks = [_steps(rank.tables, events, codes, forwards) for events in rank.tables.events.values()]
    steppers = {each.update.optimizer for each in rank.history.updates if each.update.step == step}

    def distance(each: StepCalls, near: int) -> tuple[object, ...]:
        has_forward = any(call.name == "forward" for call in each.calls)
        return not each.is_whole, not has_forward, abs(each.step - near), each.step

    recorded = [(each, look) for look in looks for each in look]
    alike = [pair for pair in recorded if not steppers.isdisjoint(pair[0].optimizers)] or recorded
    if not alike:
        return []
    chosen, look = min(alike, key=lambda pair: distance(pair[0], step))
    shown = {(*chosen.optimizers,): chosen}
    for each in sorted(look, key=lambda each: distance(each, chosen.step)):
        if len(shown) < MOST_STEPS and (
            each.optimizers or not rank.tables.header.steps or each.step > rank.tables.header.steps
        ):
            shown.setdefault((*each.optimizers,), each)
    blamed = {(each.source.file, each.source.line) for each in findings if each.source}
    return [
        replace(each, calls=[replace(call, is_blamed=(call.file, call.line) in blamed) for call in each.calls])
        for each in sorted(shown.values(), key=lambda each: each.step)
    ]


def _steps(tables: Tables, events: Sequence[Event], codes: Collection[str], forwards: Forwards) -> list[StepCalls]:
    groups = [(step, [*held]) for step, held in groupby(events, lambda event: event.step)]
    for (_, held), (_, following) in pairwise(groups):
        if held[-1].kind == "forward":  # without an optimizer, a step is counted only at the next backward call
            following.insert(0, held.pop())
    steps = []
    for number, (step, held) in enumerate(groups):
        raised = [each for each in tables.failures if each.step == step and each.phase in ("backward", "step")]
        if not raised and not any(each.kind in _ESSENTIAL for each in held):
            continue
        optimizers = [*dict.fromkeys(each.optimizer for each in held if each.optimizer is not None)]
        home = next((each.site for each in held if each.kind in _ESSENTIAL), raised[0].site if raised else None)
        # Clipping, for one, reads each gradient in turn, and is one call.
        alike = groupby(held, lambda each: id(each) if each.kind in _ESSENTIAL else (each.kind, each.site))
        made = [first for _, (first, *_) in alike]
        # A backward call that raised is no event, but has its forward passes all the same.
        failed = [Event("backward", step, each.site) for each in raised[:1] if each.phase == "backward"]
        calls = _calls(tables, made + failed, home, forwards)[: -len(failed) or None]
        calls = _folded(calls) + [_call(tables, f"{each.phase} raises", each.site, home) for each in raised]
        is_whole = number > 0 and (number < len(groups) - 1 or bool(optimizers or raised))
        if "gradient-not-cleared" in codes and is_whole and not any(each.kind == "clear" for each in held):
            calls.insert(0, LoopCall(f"no {tables.dialect.wording.terms.clear}"))
        if "no-update" in codes and not any(each.kind in ("step", "skip", "write") for each in held):
            calls.append(LoopCall("no step"))
        if "no-update" in codes and optimizers and not tables.header.backward_calls:
            calls.insert(len(calls) - 1, LoopCall("no backward"))
        if len(calls) > MOST_CALLS:
            calls[MOST_CALLS // 2 : -MOST_CALLS // 2] = [LoopCall(f"{len(calls) - MOST_CALLS} more", "", 0, 0)]
        steps.append(StepCalls(step, optimizers, calls, is_whole))
    return steps


def _calls(tables: Tables, events: list[Event], home: int | None, forwards: Forwards) -> list[LoopCall]:
    """Further forward passes go among the calls before their backward call, in the order of the lines."""
    calls: list[LoopCall] = []
    first: tuple[int, Event] | None = None
    for event in events:
        if event.kind == "forward":
            first = len(calls), event
        elif event.kind in ("backward", "grad") and first:
            (at, opening), first = first, None
            passes = [
                (module, _call(tables, "forward", site, home)) for module, site in forwards.between(opening, event)
            ]
            named, *further = _by_line(calls[at], passes)
            others = calls[at + 1 :]
            calls[at:] = [named, *further, *others]
            if _is_in_order([named, *further]) and _is_in_order([named, *others]):
                calls[at:] = sorted(calls[at:], key=lambda call: call.line)
        calls.append(_call(tables, _name(tables, event), event.site, home))
    return calls


def _by_line(first: LoopCall, passes: list[tuple[str, LoopCall]]) -> list[LoopCall]:
    """One call for each line, named after the modules that it runs."""
    lines = {first: Counter[str]()}
    for module, call in passes:
        lines.setdefault(call, Counter())[module] += 1
    calls = []
    for call, modules in lines.items():
        named = " and ".join(f"{module}{f' ×{times}' * (times > 1)}".strip() for module, times in modules.items())
        calls.append(replace(call, name=f"forward {named if len(modules) < 3 else f'{len(modules)} modules'}".strip()))
    if len(calls) > MOST_FORWARDS:
        rest = calls[MOST_FORWARDS - 1 :]
        calls[MOST_FORWARDS - 1 :] = [replace(rest[0], name=f"{len(rest)} more forwards")]
    return calls


def _is_in_order(calls: list[LoopCall]) -> bool:
    return all(one.file == other.file and one.line < other.line for one, other in pairwise(calls))


def _name(tables: Tables, event: Event) -> str:
    via = tables.sites[event.site].via if event.site in tables.sites else ""
    say = tables.dialect.wording.terms
    names = _NAMES | {"clear": say.clear, "grad": say.grad}
    return "clip" if event.kind == "read" and "clip_grad" in via else names.get(event.kind, event.kind)


def _call(tables: Tables, name: str, site: int | None, home: int | None) -> LoopCall:
    """At the line of the function that holds the loop, where the call goes through that."""
    place, loop = tables.sites.get(-1 if site is None else site), tables.sites.get(-1 if home is None else home)
    lines = [*place.lines, *filter(None, [place.library])] if place else []
    function = (loop.lines[0].file, loop.lines[0].function) if loop and loop.lines else None
    line = next((each for each in lines if (each.file, each.function) == function), next(iter(lines), None))
    return LoopCall(name, line.file, line.line) if line else LoopCall(name, "?")


def _folded(calls: list[LoopCall]) -> list[LoopCall]:
    """Accumulation, and an update by hand, repeat a few calls many times."""
    folded, at = [], 0
    while at < len(calls):
        repeats = dict.fromkeys(range(1, LONGEST_PATTERN + 1), 1)
        for span in repeats:
            while calls[at + repeats[span] * span : at + (repeats[span] + 1) * span] == calls[at : at + span]:
                repeats[span] += 1
        span = max(repeats, key=lambda span: span * (repeats[span] - 1))
        folded += [*calls[at : at + span - 1], replace(calls[at + span - 1], times=repeats[span], span=span)]
        at += span * repeats[span]
    return folded

"""Follow each gradient from the backward call that made it to the step that used it, or the line that cleared it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from framework.probe.records import Event


@dataclass(eq=False)
class _Contribution:
    event: Event
    weights: set[int]
    waiting: set[int]
    served: bool = False  # a step used some of it
    looked_at: bool = False  # the script read it, as SAM and gradient surgery do
    cleared_at: int | None = None
    missed: bool = False  # a step that should have used it found nothing


@dataclass
class Ledger:
    @dataclass
    class Stale:
        """A step that used a gradient which an earlier step had used."""

        step: Event
        weights: set[int]
        backward: int | None
        was_added_to: bool

    @dataclass
    class Waste:
        """A backward call of which no step used anything."""

        backward: Event
        weights: set[int]
        cleared_at: int | None

    stale: list[Stale] = field(default_factory=list)
    wasted: list[Waste] = field(default_factory=list)

    @classmethod
    def of(cls, looks: Iterable[list[Event]], holders: dict[int, int], moved_by_hand: set[int]) -> Ledger:
        ledger = cls()
        for events in looks:
            ledger._follow(events, holders)
            ledger._follow_by_hand(events, moved_by_hand)
        return ledger

    def _follow(self, events: list[Event], holders: dict[int, int]) -> None:
        calls: list[_Contribution] = []
        used: dict[tuple[int | None, int], float] = {}  # the norm by optimizer and weight, since the last clearing
        added: set[int] = set()
        clearing: int | None = None
        reading: int | None = None  # the last line that had its hands on the gradients
        last_backward: int | None = None
        for event in events:
            if event.kind == "clear":
                clearing = event.site
            elif event.kind in ("read", "skip"):
                reading = event.site
                for call in calls:
                    call.looked_at |= bool(call.waiting) and clearing is None
            elif event.kind in ("backward", "step"):
                theirs = {each for each, holder in holders.items() if holder == event.optimizer}
                seen = (
                    theirs
                    if event.kind == "step"
                    else {each for call in calls for each in call.waiting} | {each for _, each in used}
                )
                empty = {each for each in seen if not event.before.get(each)}
                used = {key: norm for key, norm in used.items() if key[1] not in empty}
                for call in (each for each in calls if not each.waiting.isdisjoint(empty)):
                    call.waiting, call.cleared_at = call.waiting - empty, reading if clearing is None else clearing
                    call.missed |= event.kind == "step" and not any(event.before.values())
                clearing = reading = None
                if event.kind == "backward":
                    fed = {each for each, norm in event.after.items() if norm and norm != event.before.get(each)}
                    added, last_backward = added | fed, event.site
                    is_finite = all(map(math.isfinite, event.after.values()))
                    calls.append(
                        _Contribution(event, fed & holders.keys(), {*fed}, event.serves_others or not is_finite)
                    )
                    continue
                full = {each for each, norm in event.before.items() if norm and math.isfinite(norm)}
                # One that has changed without a backward call was put there by the script.
                kept = (each for each in full if (event.optimizer, each) in used)
                if again := {
                    each for each in kept if each in added or used[event.optimizer, each] == event.before[each]
                }:
                    self.stale.append(self.Stale(event, again, last_backward, not added.isdisjoint(again)))
                used |= {(event.optimizer, each): event.before[each] for each in full}
                added -= full
                for call in calls:
                    call.served |= not call.waiting.isdisjoint(full)
        for call in calls:
            if (
                call.weights
                and not call.served
                and call.waiting.isdisjoint(call.weights)
                and (call.missed or not call.looked_at)
            ):
                self.wasted.append(self.Waste(call.event, call.weights, call.cleared_at))

    def _follow_by_hand(self, events: list[Event], weights: set[int]) -> None:
        """Without an optimizer, a write to a weight that has a gradient is its step."""
        write: Event | None = None
        had: dict[int, float] = {}
        for event in events if weights else ():
            if event.kind == "write" and not weights.isdisjoint(event.weights):
                write = event
            elif event.kind == "backward":
                if write and (again := {each for each in weights if had.get(each) and event.before.get(each)}):
                    self.stale.append(self.Stale(write, again, event.site, True))
                write, had = None, event.after

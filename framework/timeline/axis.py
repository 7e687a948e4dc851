"""What a timeline counts: steps, or backward calls where the optimizer never steps, or only once after them all."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from framework.diagnostics.diagnostic import Diagnostic
from framework.measure.history import MeasuredUpdate
from framework.measure.watched import RankRun
from framework.probe.records import BY_HAND


class TimeAxis:
    """A place is a step's number or a backward call's. `updates` are the rank's, each with its place as its step."""

    def __init__(self, rank: RankRun) -> None:
        self._recorded, made = rank.history.updates, rank.history.made
        last_step = max((each.update.step for each in self._recorded), default=1)
        self.never_steps = made.keys() <= {BY_HAND}
        self.counts_calls = made[BY_HAND] > last_step and (self.never_steps or last_step == 1)
        self.unit = "backward call" if self.counts_calls else "step"
        self.updates = self._recorded
        if self.counts_calls:
            self.updates = [_placed(each, made[BY_HAND]) for each in self._recorded]

    def place_of(self, step: int) -> int:
        """Where a step begins."""
        if not self.counts_calls:
            return step
        places = [place for place, _ in self._of_step(step)]
        return min(places, default=max(each.update.step for each in self.updates))

    def end_of(self, step: int) -> int:
        places = [place for place, _ in self._of_step(step)] if self.counts_calls else []
        return max(places, default=self.place_of(step))

    def place_of_finding(self, finding: Diagnostic) -> int:
        step = finding.step or 1
        if self.counts_calls and finding.code == "nan-gradient":
            return min((place for place, each in self._of_step(step) if _is_spoilt(each)), default=self.end_of(step))
        return self.place_of(step)

    def nearest(self, place: int, now: int) -> tuple[int, MeasuredUpdate] | None:
        """A place that the file has, and what it recorded there. One more or less than `now` goes on to the next."""
        known = [(ours.update.step, each) for ours, each in zip(self.updates, self._recorded, strict=True)]
        beyond = [pair for pair in known if (pair[0] - now) * (place - now) > 0] if abs(place - now) == 1 else []
        return min(beyond or known, key=lambda pair: (abs(pair[0] - place), pair[0]), default=None)

    def _of_step(self, step: int) -> list[tuple[int, MeasuredUpdate]]:
        pairs = zip(self.updates, self._recorded, strict=True)
        return [(ours.update.step, each) for ours, each in pairs if each.update.step == step]


def _placed(measured: MeasuredUpdate, unstepped: int) -> MeasuredUpdate:
    before = measured.ordinal if measured.update.optimizer == BY_HAND else unstepped
    return replace(measured, update=replace(measured.update, step=before + 1))


def _is_spoilt(measured: MeasuredUpdate) -> bool:
    return not (math.isfinite(measured.update.loss or 0) and np.isfinite(measured.gradient).all())

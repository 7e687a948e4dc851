"""The steps of a run, in bounded space: exact counts for each weight, and a thinned list of updates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np

from framework.probe.records import BY_HAND, FROZEN, Update

MOST_UPDATES, MOST_NUMBERS = 4000, 1_200_000  # the second counts a weight in an update once
ENDS, AROUND = 100, 20  # the updates kept at either end of an optimizer's series, and the steps around a finding


@dataclass(frozen=True)
class Tally:
    """What happened to one weight over the whole run. `steps` are its optimizers'; `turns` are backward calls that
    were followed by no step of theirs."""

    steps: int = 0
    turns: int = 0
    trainable: int = 0  # of both
    gradients: int = 0
    nonzero: int = 0
    moved: int = 0
    undone: int = 0
    first_gradient: int = 0  # these three are step numbers
    last_gradient: int = 0
    last_nonzero: int = 0


COLUMNS = [each.name for each in fields(Tally)]


@dataclass(frozen=True, eq=False)
class MeasuredUpdate:
    update: Update
    ordinal: int  # among its optimizer's
    gradient: np.ndarray
    change: np.ndarray


class History:
    def __init__(self) -> None:
        self.updates: list[MeasuredUpdate] = []
        self.counts = np.zeros((0, len(COLUMNS)), np.int64)
        self.made: Counter[int] = Counter()  # updates, by optimizer
        self.marks: set[int] = set()  # steps at which something was found
        self._stride, self._numbers = 1, 0

    def tally(self, weight: int) -> Tally:
        return Tally(*self.counts[weight].tolist()) if weight < len(self.counts) else Tally()

    def add(
        self, weights: list[int], updates: list[Update], gradient: np.ndarray, change: np.ndarray, undone: np.ndarray
    ) -> None:
        """The arrays have a row for each update, and a column for each weight."""
        self._count(weights, updates, gradient, change, undone)
        for update, norms, changes in zip(updates, gradient, change, strict=True):
            self.updates.append(MeasuredUpdate(update, self.made[update.optimizer], norms.copy(), changes.copy()))
            self.made[update.optimizer] += 1
        self._numbers += gradient.size
        if len(self.updates) > MOST_UPDATES or self._numbers > MOST_NUMBERS:
            self._thin()

    def mark(self, steps: Iterable[int]) -> None:
        self.marks.update([*steps][: max(16 - len(self.marks), 0)])

    def _count(
        self, weights: list[int], updates: list[Update], gradient: np.ndarray, change: np.ndarray, undone: np.ndarray
    ) -> None:
        self.counts = (
            np.pad(self.counts, ((0, max(weights) + 1 - len(self.counts)), (0, 0)))
            if max(weights) >= len(self.counts)
            else self.counts
        )
        steps = np.array([each.step for each in updates])[:, None]
        present = ~(gradient < 0)
        nonzero, counts = present & (gradient != 0), self.counts[weights]
        counts[:, int(updates[0].optimizer == BY_HAND)] += len(updates)
        counts[:, 2:7] += np.stack([gradient != FROZEN, present, nonzero, change != 0, undone], axis=2).sum(0)
        first = np.where(present.any(0), steps[present.argmax(0), 0], 0)
        counts[:, 7] = np.where(counts[:, 7] > 0, counts[:, 7], first)
        counts[:, 8:] = np.maximum(counts[:, 8:], np.stack([(steps * present).max(0), (steps * nonzero).max(0)], 1))
        self.counts[weights] = counts

    def _thin(self) -> None:
        """To at most three quarters of the limits. Where ends and marks alone are too many, they shrink too."""
        near = {step for mark in self.marks for step in range(mark - AROUND, mark + AROUND + 1)}
        ends, made = ENDS, self.made
        while True:
            self.updates = [
                each
                for each in self.updates
                if each.ordinal % self._stride == 0
                or min(each.ordinal, made[each.update.optimizer] - 1 - each.ordinal) < ends
                or each.update.step in near
            ]
            self._numbers = sum(len(each.gradient) for each in self.updates)
            if 4 * len(self.updates) <= 3 * MOST_UPDATES and 4 * self._numbers <= 3 * MOST_NUMBERS:
                return
            if self._stride < max(made.values()):
                self._stride *= 2
            elif ends:
                ends, near = ends // 2, self.marks
            else:
                del self.updates[: len(self.updates) // 2]

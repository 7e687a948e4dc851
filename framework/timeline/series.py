"""One rank's losses, rates, gradients and updates by step, in the few columns that a picture has."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from framework.formats.run_graph import source_of, weight_names
from framework.measure.history import MeasuredUpdate
from framework.measure.watched import RankRun
from framework.probe.records import ABSENT, BY_HAND, FROZEN
from framework.timeline.axis import TimeAxis
from framework.timeline.modules import module_of, module_rows

MEASURES = {"gradient": "Gradient norm", "update": "Update size"}
UNMEASURED = -3.0  # below ABSENT and FROZEN, so that the largest of several cells is the one to show
LONGEST_PAUSE = 10  # steps between two of one optimizer that still count as taking turns


@dataclass(frozen=True)
class OptimizerCurves:
    """One optimizer's. A number that was not measured is left out; one that is not finite stays."""

    name: str
    loss: list[tuple[int, float]]
    rate: list[tuple[int, float]]


class Series:
    """Its steps are places on `axis`."""

    def __init__(self, rank: RankRun) -> None:
        self.rank, self.rows, self.axis = rank, module_rows(rank), TimeAxis(rank)
        self._by_layout: dict[int, list[MeasuredUpdate]] = {}
        for each in self.axis.updates:
            self._by_layout.setdefault(each.update.layout, []).append(each)
        self._measured: dict[str, list[tuple[np.ndarray, np.ndarray, np.ndarray]]] = {}
        traced = (self.axis.place_of(each.step) for each in rank.tables.graphs.values())
        self.last_step = max(1, *traced, *(each[-1].update.step for each in self._by_layout.values()), 1)

    @cached_property
    def lines(self) -> list[OptimizerCurves]:
        by_optimizer: dict[int, list[MeasuredUpdate]] = {}
        for each in self.axis.updates:
            by_optimizer.setdefault(each.update.optimizer, []).append(each)
        return [
            OptimizerCurves(
                self.optimizer_name(number),
                [(each.update.step, each.update.loss) for each in updates if each.update.loss is not None],
                [(each.update.step, each.update.rate) for each in updates if each.update.rate is not None],
            )
            for number, updates in by_optimizer.items()
            if number != BY_HAND or len(by_optimizer) == 1 or self.axis.counts_calls
        ]

    def optimizer_name(self, number: int | None) -> str:
        if number is None or number not in self._optimizer_names:
            return "with no step" if self._optimizer_names else "by hand"
        return self._optimizer_names[number]

    @cached_property
    def _optimizer_names(self) -> dict[int, str]:
        """Several are told apart by what they train, or else by the line that builds them, or else by a number."""
        tables, names = self.rank.tables, weight_names(self.rank.tables)
        if len(tables.updaters) == 1:
            return {number: each.type for number, each in tables.updaters.items()}
        paths = {
            number: [module_of(names[each]).split(".") for each in updater.weights if each in names]
            for number, updater in tables.updaters.items()
        }
        shared = len(os.path.commonprefix([path[:-1] for each in paths.values() for path in each]))
        found, by_line = {}, {}
        for number, updater in tables.updaters.items():
            roots = [*dict.fromkeys(path[shared] for path in paths[number])]
            found[number] = f"{', '.join(roots[:2])}{', …' * bool(roots[2:])} ({updater.type})".lstrip()
            built = source_of(tables, updater.site)
            by_line[number] = f"{updater.type} of line {built.line}" if built else updater.type
        alike, on_one_line = Counter(found.values()), Counter(by_line.values())
        for count, number in enumerate(found, 1):
            if alike[found[number]] > 1:
                found[number] = by_line[number] + f", no. {count}" * (on_one_line[by_line[number]] > 1)
        return found

    def cells(self, measure: str, columns: int, last_step: int) -> np.ndarray:
        """By row and column, the largest value of the column's steps. A NaN among them wins."""
        cells = np.full((len(self.rows), columns), UNMEASURED)
        for starts, ends, values in self._measure(measure):
            first = (starts - 1) * columns // last_step
            beyond = np.maximum((ends - 1) * columns // last_step, first + 1)
            for column in range(columns):
                inside = values[np.searchsorted(beyond, column, "right") : np.searchsorted(first, column, "right")]
                cells[:, column] = np.maximum(cells[:, column], inside.max(0, initial=UNMEASURED))
        return self._with_frozen(cells)

    def at(self, measure: str, step: int) -> np.ndarray:
        """By row, in exactly this step."""
        found = [values[starts == step].max(0, initial=UNMEASURED) for starts, _, values in self._measure(measure)]
        return np.max([np.full(len(self.rows), UNMEASURED), *found], axis=0)

    def _with_frozen(self, cells: np.ndarray) -> np.ndarray:
        """A frozen weight that no optimizer holds is not measured, and needs no measuring."""
        weights = self.rank.tables.weights
        for number, row in enumerate(self.rows):
            if not any(weights[each].trainable for each in row.weights) and (cells[number] == UNMEASURED).all():
                cells[number] = FROZEN
        return cells

    def _measure(self, measure: str) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each layout: the steps of its updates, the step at which each stops standing, and its rows' values."""
        if measure not in self._measured:
            self._measured[measure] = [
                (*_spans(updates, self.last_step), self._by_row(layout, updates, measure))
                for layout, updates in self._by_layout.items()
            ]
        return self._measured[measure]

    @np.errstate(all="ignore")
    def _by_row(self, layout: int, updates: list[MeasuredUpdate], measure: str) -> np.ndarray:
        tables = self.rank.tables
        place = {weight: number for number, weight in enumerate(tables.layouts[layout])}
        gradients = np.stack([each.gradient for each in updates])
        changes = np.stack([each.change for each in updates]) if measure == "update" else gradients
        values = np.full((len(updates), len(self.rows)), UNMEASURED)
        for number, row in enumerate(self.rows):
            if not (held := [each for each in row.weights if each in place]):
                continue
            columns = [place[each] for each in held]
            gradient = gradients[:, columns].astype(float)
            if measure == "gradient":
                size = np.sqrt(np.square(np.maximum(gradient, 0)).sum(1))
            else:
                shares = [max(tables.weights[each].size, 1) for each in held]
                # A geometric mean over the elements that moved: a bias near zero has a huge relative update.
                change = changes[:, columns].astype(float)
                counts = np.where(change == 0, 0, shares)
                size = np.exp((np.log(np.where(change == 0, 1, change)) * counts).sum(1) / counts.sum(1))
                size = np.where(counts.any(1), size, 0)
            why_none = np.where((gradient == FROZEN).all(1), FROZEN, ABSENT)
            values[:, number] = np.where((gradient < 0).all(1) & (size == 0), why_none, size)
        return np.where(np.isinf(values), np.nan, values)


def _spans(updates: list[MeasuredUpdate], last_step: int) -> tuple[np.ndarray, np.ndarray]:
    """An update stands until the next: those between were thinned out, or another optimizer's. A long pause shows."""
    steps, ordinals = np.array([[each.update.step, each.ordinal] for each in updates]).T
    gaps = np.diff(steps)
    gaps = np.where(gaps <= LONGEST_PAUSE * np.diff(ordinals), gaps, 1)
    last = min(gaps[-1] if len(gaps) else 1, LONGEST_PAUSE, last_step + 1 - steps[-1])
    return steps, steps + np.maximum(np.append(gaps, last), 1)

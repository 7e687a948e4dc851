"""Measure every step: each gradient's norm, and each update on a sample of the weight's elements.

The numbers stay on the device until `flush` reads those of several steps at once.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..records import Update
from .autograd import Clue
from .backend import Backend, Number, Numbers, Sampler, Tensor

_UNDONE = 0.05  # an update of which less is left at the next step has been taken back


@dataclass(eq=False)
class Reading:
    """One update in the making."""

    update: Update
    panel: Panel
    before: Numbers
    after: Numbers | None = None
    norms: Numbers | None = None
    marks: list[float] = field(default_factory=list)  # ABSENT or FROZEN for a weight without a norm, and else 0
    losses: list[Number] = field(default_factory=list)
    rate: Number = None
    skipped: Number | None = None  # a fused optimizer is told by the scaler to do nothing
    direction: Numbers | None = None  # the gradients at the sampled elements
    clues: Sequence[Clue] = ()  # to where a NaN in its gradients began


class Panel:
    """The weights that are measured together."""

    def __init__(self, layout: int, numbers: list[int], weights: Sequence[Tensor], sampler: Sampler) -> None:
        self.layout, self.numbers, self.sampler = layout, numbers, sampler
        self._refs = [*map(weakref.ref, weights)]
        self.starts = np.cumsum([0, *sampler.sizes])[:-1]
        self.drifts = False  # something other than the optimizer has changed them
        # Of the last step that was read: the samples before and after it, and its size.
        self.last: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        self._latest: tuple[Numbers, list[int]] | None = None

    @property
    def weights(self) -> list[Tensor] | None:
        """None once one is gone."""
        weights = [each for ref in self._refs if (each := ref()) is not None]
        return weights if len(weights) == len(self._refs) else None

    def begin(self, update: Update, weights: list[Tensor], is_looking: bool = True) -> Reading:
        """Where only the optimizer has been seen to write them, the last step's sample still holds."""
        if not is_looking and not self.drifts and self._latest and self._latest[1] == self.sampler.versions(weights):
            return Reading(update, self, self._latest[0])
        return Reading(update, self, self.sampler.take(weights))

    def end(self, reading: Reading, weights: list[Tensor]) -> None:
        reading.after, versions = self.sampler.take(weights), self.sampler.versions(weights)
        self._latest = None if versions is None else (reading.after, versions)


@dataclass
class Measured:
    """The readings of one panel, a row each."""

    readings: list[Reading]
    gradient: np.ndarray
    change: np.ndarray  # the update's norm over the weight's
    undone: np.ndarray


def flush(backend: Backend, readings: list[Reading], also: Number | None = None) -> tuple[list[Measured], float | None]:
    """Read everything, and the scalar `also`, with one synchronisation."""
    parts: list[Numbers] = []
    for each in readings:
        scalars = [item for item in (each.rate, each.skipped, *each.losses) if isinstance(item, backend.tensor_type)]
        parts += [part for part in (each.before, each.after, each.norms, each.direction) if part is not None]
        parts += scalars
    parts += [] if also is None else [also]
    if not parts:
        return [], None
    numbers, at = backend.fetch(parts), 0

    def take(count: int) -> np.ndarray:
        nonlocal at
        at += count
        return numbers[at - count : at]

    def scalar(item: Any) -> Any:
        return float(take(1)[0]) if isinstance(item, backend.tensor_type) else item

    by_panel: dict[Panel, list[tuple[Reading, np.ndarray, np.ndarray, np.ndarray]]] = {}
    for each in readings:
        before, after, gradient = take(len(each.before)), take(len(each.before)), np.array(each.marks, np.float32)
        if each.norms is not None:
            gradient[gradient == 0] = take(len(each.norms))
        if each.direction is not None:
            each.update.climb = _cosine(after, before, take(len(before)))
        each.update.rate, skipped, losses = scalar(each.rate), scalar(each.skipped), [*map(scalar, each.losses)]
        each.update.loss = sum(losses) / len(losses) if losses else None
        if not skipped:
            by_panel.setdefault(each.panel, []).append((each, before, after, gradient))
    with np.errstate(all="ignore"):
        return [_measured(panel, rows) for panel, rows in by_panel.items()], scalar(also)


@np.errstate(all="ignore")
def _cosine(after: np.ndarray, before: np.ndarray, gradient: np.ndarray) -> float:
    update = after - before
    return float(update @ gradient / np.linalg.norm(update) / np.linalg.norm(gradient))


def _measured(panel: Panel, rows: list[tuple[Reading, np.ndarray, np.ndarray, np.ndarray]]) -> Measured:
    readings = [row[0] for row in rows]
    before, after, gradient = (np.array([row[column] for row in rows]) for column in (1, 2, 3))

    def squares(samples: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.square(samples, dtype=np.float64), panel.starts, axis=1)

    step, weight = squares(after - before), squares(before)
    weight = np.where(weight == 0, step, weight)
    first, first_after, first_step = panel.last or (before[0], before[0], np.zeros(len(panel.starts)))
    panel.drifts |= not np.array_equal(before, np.vstack([first_after, after[:-1]]))
    undone = np.zeros(step.shape, bool)
    if panel.drifts:
        left = squares(before - np.vstack([first, before[:-1]]))
        undone = left < _UNDONE**2 * np.vstack([first_step, step[:-1]])
    panel.last = before[-1].copy(), after[-1].copy(), step[-1]
    active = gradient >= 0
    sizes = np.sqrt(np.where(active, step, 0).sum(1) / np.where(active, weight, 0).sum(1).clip(1e-300))
    for reading, size in zip(readings, sizes.tolist(), strict=True):
        reading.update.size = size
    change = np.sqrt(step / np.where(weight == 0, 1, weight)).astype(np.float32)
    return Measured(readings, gradient, change, undone)

"""Measure every step: each gradient's norm, and each update on a sample of the weight's elements.

The numbers stay on the device until `flush` reads those of several steps at once.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import private
from ..records import ABSENT, FROZEN, Update
from .tensors import joined, norms, plain

_version = private.version.target
_SAMPLE, _SMALL = 256, 1 << 20
_UNDONE = 0.05  # an update of which less is left at the next step has been taken back


@dataclass(eq=False)
class Reading:
    """One update in the making."""

    update: Update
    panel: Panel
    before: Tensor
    after: Tensor | None = None
    norms: Tensor | None = None
    marks: list[float] = field(default_factory=list)  # ABSENT or FROZEN for a weight without a norm, and else 0
    losses: list[Tensor | float] = field(default_factory=list)
    rate: Any = None
    skipped: Tensor | None = None  # a fused optimizer is told by the scaler to do nothing
    direction: Tensor | None = None  # the gradients at the sampled elements
    clues: Any = None  # to where a NaN in its gradients began


class Panel:
    """The weights that are measured together."""

    def __init__(self, layout: int, numbers: list[int], weights: Sequence[Tensor]) -> None:
        self.layout, self.numbers = layout, numbers
        self._refs = [*map(weakref.ref, weights)]
        self._plans = [_plan(each) for each in weights]
        self._all_views = all(direct for _, _, direct in self._plans)
        self._keeps_views = (
            self._all_views and all(each.is_cpu for each in weights) and sum(map(torch.numel, weights)) < _SMALL
        )
        self._views: tuple[list[int], list[Tensor]] = [], []
        self.starts = np.cumsum([0, *(size for size, _, _ in self._plans)])[:-1]
        self.drifts = False  # something other than the optimizer has changed them
        # Of the last step that was read: the samples before and after it, and its size.
        self.last: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        self._latest: tuple[Tensor, list[int]] | None = None

    @property
    def weights(self) -> list[Tensor] | None:
        """None once one is gone."""
        weights = [each for ref in self._refs if (each := ref()) is not None]
        return weights if len(weights) == len(self._refs) else None

    def begin(self, update: Update, weights: list[Tensor], is_looking: bool = True) -> Reading:
        """Where only the optimizer has been seen to write them, the last step's sample still holds."""
        if not is_looking and not self.drifts and self._latest and self._latest[1] == [*map(_version, weights)]:
            return Reading(update, self, self._latest[0])
        return Reading(update, self, self._sample(weights))

    def end(self, reading: Reading, weights: list[Tensor]) -> None:
        reading.after = self._sample(weights)
        self._latest = reading.after, [*map(_version, weights)]

    def sample_gradients(self, weights: list[Tensor]) -> Tensor | None:
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in weights]
        alike = (
            not one.is_sparse and one.stride() == other.stride() for one, other in zip(gradients, weights, strict=True)
        )
        return self._sample(gradients) if self._all_views and all(alike) else None

    def _sample(self, weights: list[Tensor]) -> Tensor:
        """The views of a small model are kept. Those of a large one would keep its memory once it has moved."""
        pointers = [*map(Tensor.data_ptr, weights)] if self._keeps_views else None
        if pointers is None or pointers != self._views[0]:
            pairs = zip(weights, self._plans, strict=True)
            views = [
                w.detach().as_strided((size,), (step,)) if is_view else _copied(w, size, step)
                for w, (size, step, is_view) in pairs
            ]
            if pointers is None:
                return joined(views)
            self._views = pointers, views
        return joined(self._views[1])


def gradients(
    weights: Sequence[Tensor], given: Sequence[Tensor | None] | None = None
) -> tuple[Tensor | None, list[float]]:
    """The norms of the gradients that there are, and a mark for each weight."""
    found, marks = [], []
    for weight, gradient in zip(weights, [each.grad for each in weights] if given is None else given, strict=True):
        if gradient is not None and (type(gradient) is not Tensor or gradient.is_sparse or gradient.is_complex()):
            gradient = plain(gradient)
        if gradient is None:
            marks.append(ABSENT if weight.requires_grad else FROZEN)
        else:
            found.append(gradient)
            marks.append(0.0)
    return joined(norms(found), torch.stack) if found else None, marks


@dataclass
class Measured:
    """The readings of one panel, a row each."""

    readings: list[Reading]
    gradient: np.ndarray
    change: np.ndarray  # the update's norm over the weight's
    undone: np.ndarray


def flush(readings: list[Reading], also: Tensor | None = None) -> tuple[list[Measured], float | None]:
    """Read everything, and the scalar `also`, with one synchronisation."""
    parts: list[Tensor] = []
    for each in readings:
        scalars = [item for item in (each.rate, each.skipped, *each.losses) if isinstance(item, Tensor)]
        parts += [part for part in (each.before, each.after, each.norms, each.direction) if part is not None]
        parts += [item.reshape(1) for item in scalars]
    parts += [] if also is None else [also.reshape(1)]
    if not parts:
        return [], None
    flat = joined(parts).cpu()
    numbers, at = (flat if flat.dtype is torch.float64 else flat.float()).numpy(), 0

    def take(count: int) -> np.ndarray:
        nonlocal at
        at += count
        return numbers[at - count : at]

    def scalar(item: Any) -> Any:
        return float(take(1)[0]) if isinstance(item, Tensor) else item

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


def _plan(weight: Tensor) -> tuple[int, int, bool]:
    """How many elements to take, how far apart, and whether a view can show them."""
    numbers = plain(weight)
    count = 0 if numbers is None else numbers.numel()
    size = max(min(count, _SAMPLE), 1)
    stride = max(count // size, 1)
    while math.gcd(stride, count) > 1:  # else every element would be of one column
        stride -= 1
    is_dense = numbers is weight and (weight.is_contiguous() or weight.is_contiguous(memory_format=torch.channels_last))
    return size, stride, bool(count) and is_dense and type(weight) in (Tensor, nn.Parameter)


def _copied(weight: Tensor, size: int, stride: int) -> Tensor:
    numbers = plain(weight)
    if numbers is None or numbers.numel() <= (size - 1) * stride:
        return torch.zeros(size, device="cpu")
    return numbers.reshape(-1)[::stride][:size]

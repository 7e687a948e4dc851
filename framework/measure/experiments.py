"""Questions that take more than one run: a finite-difference check, and a few steps of training."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from framework.backward.reach import Reach
from framework.ir import GradOpMakerNotRegistered, InvalidArgumentError, words
from framework.measure.disagreement import STEP, Disagreement, nudged, why_not_finite, why_zero
from framework.measure.training_step import TrainingStep
from framework.ops.lazy import torch
from framework.runtime.places import Place
from framework.runtime.random_values import generator_for
from framework.runtime.runner import Progress

TOLERANCE = 1e-4


@dataclass(frozen=True)
class GradientCheck:
    """`rows` are (position, the backward pass's gradient, the central difference), in float64."""

    parameter: str
    rows: list[tuple[list[int], float, float]]
    error: float  # the largest difference, relative to the largest gradient; NaN if a number is not finite
    measurable: bool = True  # False if the gradient is so small that the loss's own rounding drowns it
    causes: tuple[str, ...] = ()  # sentences on why the two differ, or why both are zero

    @property
    def agrees(self) -> bool:
        return self.measurable and self.error <= TOLERANCE

    def __str__(self) -> str:
        subject = f"The gradient of '{self.parameter}'"
        if math.isnan(self.error):
            verdict = f"{subject} cannot be compared with finite differences."
        elif not self.measurable:
            verdict = f"{subject} is too small for finite differences to confirm or refute."
        else:
            verdict = (
                f"{subject} {'agrees with' if self.agrees else 'differs from'} finite differences: relative error "
            )
            verdict += f"{self.error:.2g} at {words.count(len(self.rows), 'element')}, tolerance {TOLERANCE:g}."
        return " ".join([verdict, *self.causes])


def check_gradient(
    reach: Reach,
    parameter: str,
    feed: Mapping[str, Any] | None = None,
    device: Place = "cpu",
    elements: int = 6,
    progress: Progress | None = None,
) -> GradientCheck:
    """Compare a parameter's gradient with how the loss moves when a few of its elements do."""
    value = reach.graph.value(parameter)
    if not value.var.is_parameter:
        raise InvalidArgumentError(f"'{parameter}' is not a parameter.")
    step, loss = _trainable_step(reach, feed, device)
    results = step(precise=True)
    if parameter not in step.run.inputs:
        raise InvalidArgumentError(f"The loss does not depend on '{parameter}'.")
    weight = step.run.inputs[parameter].double()
    gradient = results[step.gradients[value]] if value in step.gradients else torch.zeros_like(weight)
    chosen = generator_for(parameter).choice(weight.numel(), min(elements, weight.numel()), replace=False).tolist()
    chosen = sorted([*dict.fromkeys([int(gradient.abs().argmax()), *chosen])][:elements])
    rows = []
    for index in chosen:
        ahead, behind = (
            float(step({parameter: nudged(weight, index, by)}, precise=True)[loss]) for by in (STEP, -STEP)
        )
        position = [int(each) for each in torch.unravel_index(torch.tensor(index), weight.shape)]
        rows.append((position, float(gradient.reshape(-1)[index]), (ahead - behind) / (2 * STEP)))
        if progress:
            progress(len(rows), len(chosen))
    pairs = torch.tensor([row[1:] for row in rows], dtype=torch.float64)
    gaps = (pairs[:, 0] - pairs[:, 1]).abs()
    largest, gap = float(pairs.abs().max()), float(gaps.max())
    rounding = 4 * sys.float_info.epsilon * abs(float(results[loss])) / STEP
    error = gap / largest if largest else 0.0
    check = GradientCheck(parameter, rows, error, measurable=not TOLERANCE * largest < gap <= rounding)
    if causes := why_not_finite(step, value):
        return replace(check, error=math.nan, causes=tuple(causes))
    if not largest:
        causes = why_zero(reach, value)
    elif check.measurable and not check.agrees:
        worst = chosen[int(gaps.argmax())]
        causes = Disagreement(
            reach, value, worst, lambda flags: _trainable_step(flags, feed, device)[0], progress
        ).causes()
    return replace(check, causes=tuple(causes))


def train(
    reach: Reach,
    steps: int,
    learning_rate: float,
    feed: Mapping[str, Any] | None = None,
    device: Place = "cpu",
    progress: Progress | None = None,
) -> list[float]:
    """The loss at each of some steps of gradient descent on one batch. The program keeps its weights."""
    step, loss = _trainable_step(reach, feed, device)
    weights: dict[str, Any] = {}
    losses = []
    for done in range(steps):
        results = step(weights)
        losses.append(float(results[loss]))
        for value in step.parameters:
            weights[value.name] = step.run.inputs[value.name] - learning_rate * results[step.gradients[value]]
        if progress:
            progress(done + 1, steps)
    return losses


def _trainable_step(reach: Reach, feed: Mapping[str, Any] | None, device: Place) -> tuple[TrainingStep, str]:
    if reach.missing:
        raise GradOpMakerNotRegistered.of(reach.missing[0].op)
    step = TrainingStep(reach, feed, device)
    if step.loss is None:
        raise InvalidArgumentError("The program has no output to take as the loss.")
    step.settle_scale()
    return step, step.loss

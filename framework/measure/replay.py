"""Measure a step by running it on our executor, and keep it at hand for the rules that ask to run it again."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from framework.backward.reach import Reach
from framework.ir import words
from framework.measure.measurements import Measurements
from framework.measure.nan_trace import trace_non_finite
from framework.measure.summarizer import Summarizer
from framework.measure.training_step import TrainingStep
from framework.runtime.instructions import Instruction
from framework.runtime.runner import Observer, Progress, Values, hollow

MOST_UPDATES = 3
UPDATE_SIZE = 0.01
KEPT_BYTES = 128 << 20  # of gradients
_TINY = 1e-30


class Replay:
    def __init__(self, step: TrainingStep, progress: Progress | None = None) -> None:
        self.step, self._progress = step, progress
        asked_scale = step.scale
        step.settle_scale(self._heartbeat)
        summarizer = Summarizer(len(step.run.instructions), progress)
        tensors = step(observer=_letting_go(step, summarizer))
        if not any(
            each.is_meta for each in (tensors.get(step.gradients[v]) for v in step.parameters) if each is not None
        ):
            self.tensors = tensors
        for name, value in step.run.inputs.items():
            summarizer.record(name, value)
        stats = summarizer.stats()
        stats |= {name: stats[name].times(1 / step.scale) for name in step.scaled if name in stats}
        gradients = {value: stats[name] for value, name in step.gradients.items() if name in stats}
        loss = stats[step.loss].sample[0] if step.loss in stats else None
        ruined = [value for value in step.parameters if value in gradients and not gradients[value].finite]
        notes = self._notes(asked_scale, bool(ruined))
        traced = trace_non_finite(step, ruined) if ruined or not math.isfinite(loss or 0) else []
        self.measurements = Measurements(stats, {v.key: each for v, each in gradients.items()}, loss, traced, notes)

    @cached_property
    def tensors(self) -> Values:
        """The loss and the parameters' gradients. For a large model they cost a second run."""
        return self.step(observer=self._heartbeat)

    def along(
        self, reach: Reach, feed: Mapping[str, Any] | None = None, batch_statistics: bool | None = None
    ) -> Replay:
        """The same step under other flags, on other feeds, or with batch norm in the other mode."""
        progress, total = self._progress, len(self.step.run.instructions)
        batch_statistics = self.step.batch_statistics if batch_statistics is None else batch_statistics
        step = TrainingStep(reach, {**self.step.feed, **(feed or {})}, str(self.step.run.device), batch_statistics)
        return Replay(step, progress and (lambda *_: progress(total, total)))  # it can be cancelled, as the others can

    def still_zero(self, parameters: list[str]) -> list[str]:
        """Update a copy of the weights, and again while that revives some: zero-initialised layers wake in turn."""
        if not parameters:
            return []
        step, results, dead = self.step, self.tensors, parameters
        gradient_of = {value.name: step.gradients[value] for value in step.parameters}
        for _ in range(MOST_UPDATES):
            weights = {}
            for name, variable in gradient_of.items():
                gradient = results[variable]
                size = gradient.abs().max().clamp(min=_TINY) if gradient.numel() else 1
                weights[name] = step.run.inputs[name] - UPDATE_SIZE * (gradient / size).nan_to_num()
            results = step(weights, observer=self._heartbeat)
            before, dead = dead, [name for name in dead if not results[gradient_of[name]].any()]
            if not dead or dead == before:
                break
        return dead

    def _heartbeat(self, instruction: Instruction, read: Values, values: Values) -> None:
        """An observer for the other runs, which keeps them open to cancelling."""
        if self._progress:
            self._progress(len(self.step.run.instructions), len(self.step.run.instructions))

    @property
    def made_up(self) -> list[str]:
        """The feeds and weights whose values are our stand-ins."""
        step, program = self.step, self.step.program
        return [
            name
            for name in step.run.inputs
            if name not in step.feed and program.global_block().var(name) is not step.seed
            if name in program.random_values or name not in program.values
        ]

    def _notes(self, asked_scale: float, ruined: bool) -> list[str]:
        step, made_up = self.step, self.made_up
        notes = [f"The numbers come from seeded random values for {words.listing(made_up)}."] if made_up else []
        if step.batch_statistics:
            notes.append(
                "Batch norm was measured with the batch's statistics, as in training. "
                "In the eval mode that the file has, the gradients are out of their useful range."
            )
        if step.scale != asked_scale and not ruined:
            notes.append(
                f"At the GradScaler's scale of {asked_scale:g} these gradients overflow, so it would skip the step "
                f"and lower the scale. They were measured at {step.scale:g}."
            )
        return notes


def _letting_go(step: TrainingStep, summarizer: Summarizer) -> Observer:
    """Past KEPT_BYTES, a parameter's gradient is dropped once it is summarised and no op needs it."""
    wanted, last_use, kept = {step.gradients[value] for value in step.parameters}, dict[str, Instruction](), 0
    for instruction in step.run.instructions:
        last_use |= dict.fromkeys(wanted.intersection((*instruction.reads, *instruction.writes)), instruction)

    def observe(instruction: Instruction, read: Values, values: Values) -> None:
        nonlocal kept
        summarizer(instruction, read, values)
        for name in instruction.writes:
            if last_use.get(name) is instruction and (size := getattr(values.get(name), "nbytes", 0)):
                kept += size
                values[name] = hollow(values[name]) if kept > KEPT_BYTES else values[name]

    return observe

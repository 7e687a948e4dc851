"""Run one step on a copy of the program, and keep a few statistics of every tensor."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from framework.backward.graph import Value
from framework.ops.lazy import Tensor, torch
from framework.runtime.runner import Progress

if TYPE_CHECKING:
    from framework.diagnostics.step import TrainingStep
    from framework.runtime.instructions import Instruction
    from framework.runtime.runner import Values

SAMPLE = 8


@dataclass(frozen=True, slots=True)
class Stats:
    """`norm` is the L2 norm, and `sample` the first few elements."""

    shape: tuple[int, ...]
    norm: float
    low: float
    high: float
    sample: tuple[float, ...]

    @property
    def finite(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)


class Summarizer:
    """Reduces each tensor on its device as soon as it is written. Nothing comes to the host until the run ends."""

    def __init__(self, total: int = 0, progress: Progress | None = None) -> None:
        self._total, self._progress, self._done = total, progress, 0
        self._rows: list[Tensor] = []
        self._labels: list[tuple[str, tuple[int, ...], bool]] = []

    def __call__(self, step: Instruction, read: Values, values: Values) -> None:
        nested = step.op.block.idx > 0
        for name in step.writes:
            self.record(name, values.get(name), nested)
        self._done += not nested
        if self._progress:
            self._progress(self._done, self._total)

    def record(self, name: str, value: Any, repeated: bool = False) -> None:
        if isinstance(value, list):
            parts = [item.reshape(-1) for item in value if torch.is_tensor(item) and not item.is_meta]
            value = torch.cat(parts) if parts else None
        if value is None or value.numel() == 0 or value.is_meta:
            return
        tensor = value.detach()
        tensor = tensor.abs() if tensor.is_complex() else tensor if tensor.is_floating_point() else tensor.double()
        tensor = tensor.float() if tensor.element_size() == 1 else tensor
        norm = torch.linalg.vector_norm(tensor, dtype=torch.float64)
        head = tensor.reshape(-1) if tensor.is_contiguous() else _corner(tensor)
        self._rows.append(torch.cat([torch.stack([norm, *torch.aminmax(tensor)]), head[:SAMPLE]]))
        self._labels.append((name, tuple(value.shape), repeated))

    def stats(self) -> dict[str, Stats]:
        """The last value of each name; inside a loop, that of the pass with the largest norm."""
        numbers, start = torch.cat(self._rows).tolist() if self._rows else [], 0
        found: dict[str, Stats] = {}
        for (name, shape, repeated), row in zip(self._labels, self._rows, strict=True):
            norm, low, high, *sample = numbers[start : start + len(row)]
            start += len(row)
            if not repeated or name not in found or (found[name].finite and not norm < found[name].norm):
                found[name] = Stats(shape, norm, low, high, tuple(sample))
        return found


def _corner(tensor: Tensor) -> Tensor:
    """The first elements of a strided tensor, without copying all of it."""
    while tensor.dim() > 1 and tensor[0].numel() >= SAMPLE:
        tensor = tensor[0]
    return tensor[:SAMPLE].reshape(-1)


class Numbers:
    """The result of one run, as data. `values` and `gradients` are by variable name."""

    def __init__(self, values: dict[str, Stats], gradient_of: dict[Value, Stats], loss: float | None) -> None:
        self.values, self.gradient_of, self.loss = values, gradient_of, loss

    @cached_property
    def gradients(self) -> Mapping[str, Stats]:
        """Of a variable with several versions, the first one's."""
        last_first = sorted(self.gradient_of, key=lambda value: -value.order)
        return {value.name: self.gradient_of[value] for value in last_first}


class LiveNumbers(Numbers):
    """Numbers whose step is still at hand, for the rules that run it again. `tensors` are the step's results."""

    def __init__(self, step: TrainingStep, progress: Progress | None = None) -> None:
        self.step, self._progress = step, progress
        recorder = Summarizer(len(step.run.instructions), progress)
        self.tensors = step(observer=recorder)
        for name, value in step.run.inputs.items():
            recorder.record(name, value)
        stats = recorder.stats()
        gradients = {value: stats[name] for value, name in step.gradients.items() if name in stats}
        super().__init__(stats, gradients, stats[step.loss].sample[0] if step.loss in stats else None)
        self.not_finite = [value for value in step.parameters if value in gradients and not gradients[value].finite]
        self.finite = not self.not_finite and (self.loss is None or math.isfinite(self.loss))

    def heartbeat(self, step: Instruction, read: Values, values: Values) -> None:
        """An observer for follow-up runs, which keeps them open to cancelling."""
        if self._progress:
            self._progress(len(self.step.run.instructions), len(self.step.run.instructions))

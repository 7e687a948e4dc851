"""Keep a few statistics of every tensor that a run writes."""

from __future__ import annotations

from typing import Any

from framework.measure.measurements import Stats
from framework.ops.lazy import Tensor, torch
from framework.runtime.instructions import Instruction
from framework.runtime.runner import Progress, Values

SAMPLE = 8
_PART = 1 << 20  # elements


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
        norm = _norm(tensor)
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


def _norm(tensor: Tensor) -> Tensor:
    """In float64, for which torch copies what it is given."""
    if tensor.numel() <= _PART:
        return torch.linalg.vector_norm(tensor, dtype=torch.float64)
    axis = max(range(tensor.dim()), key=tensor.size)
    parts = tensor.chunk(-(-tensor.numel() // _PART), axis)
    return torch.linalg.vector_norm(
        torch.stack([torch.linalg.vector_norm(each, dtype=torch.float64) for each in parts])
    )


def _corner(tensor: Tensor) -> Tensor:
    """The first elements of a strided tensor, without copying all of it."""
    while tensor.dim() > 1 and tensor[0].numel() >= SAMPLE:
        tensor = tensor[0]
    return tensor[:SAMPLE].reshape(-1)

"""An optimizer's step, as one write to each weight instead of all the ops that compute it."""

from __future__ import annotations

from torch import Tensor
from torch.optim import Optimizer

from framework.ops.pytorch import private
from framework.tracing.recorder import Recorder


def held_by(optimizer: Optimizer) -> list[Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


class Updates:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._running: list[tuple[bool, list[int] | None]] = []

    def begin(self, optimizer: Optimizer, has_closure: bool) -> None:
        """A closure runs the model inside the step, which is then recorded like any other code."""
        recorder, paused = self.recorder, self.recorder.paused
        if recorder.undo:
            recorder.undo.keep_optimizer(optimizer)
        versions = None if paused or has_closure else [private.version(tensor) for tensor in held_by(optimizer)]
        self._running.append((paused, versions))
        recorder.paused = paused or not has_closure

    def end(self, optimizer: Optimizer) -> None:
        recorder, (paused, versions) = self.recorder, self._running.pop()
        for tensor, version in zip(held_by(optimizer), versions or (), strict=False):
            if tensor.grad is None or tensor not in recorder.aliases.holdings:
                continue
            if private.version(tensor) == version:  # it wrote through .data
                recorder.aliases.memory(tensor).unseen_changes += 1
                continue
            recorder.aliases.read(tensor)
            value = recorder.tape.derive("torch.update", tensor, {"self": recorder.tape.constant(tensor, "updated")})
            recorder.aliases.write(tensor, value, recorded_by_autograd=False)
        recorder.paused = paused

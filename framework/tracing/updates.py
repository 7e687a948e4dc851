"""An optimizer's step, as one write to each weight instead of all the ops that compute it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from framework.probe import private
from framework.tracing.recorder import Recorder


def held_by(optimizer: Optimizer) -> list[Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


@dataclass
class _RunningStep:
    paused: bool  # whether the recorder was, outside
    versions: list[int]
    closure_ran: bool = False


class Updates:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.stepped: dict[Optimizer, int] = {}  # when each one last stepped, by the tape's clock
        self._running: list[_RunningStep] = []

    def begin(self, optimizer: Optimizer) -> None:
        recorder = self.recorder
        if recorder.undo:
            recorder.undo.keep_optimizer(optimizer)
        self._running.append(_RunningStep(recorder.paused, [*map(private.version, held_by(optimizer))]))
        recorder.paused = True

    def recorded(self, optimizer: Optimizer, closure: Callable[..., Any]) -> Callable[..., Any]:
        """A closure runs the model inside the step. It is recorded like any other code, and the rest is not."""
        running = self._running[-1]

        @functools.wraps(closure)
        def run(*args: Any, **kwargs: Any) -> Any:
            self._note_writes(optimizer, running, may_be_unseen=running.closure_ran)
            running.closure_ran = True
            with self.recorder.pause(running.paused):
                return closure(*args, **kwargs)

        return run

    def end(self, optimizer: Optimizer) -> None:
        running = self._running.pop()
        self._note_writes(optimizer, running, may_be_unseen=True)
        self.stepped[optimizer] = next(self.recorder.tape.clock)
        self.recorder.paused = running.paused

    def _note_writes(self, optimizer: Optimizer, running: _RunningStep, may_be_unseen: bool) -> None:
        aliases, tape = self.recorder.aliases, self.recorder.tape
        before, running.versions = running.versions, [*map(private.version, held_by(optimizer))]
        for tensor, old, new in zip(held_by(optimizer), before, running.versions, strict=False):
            if running.paused or tensor not in aliases.holdings:
                continue
            if new != old:
                aliases.read(tensor)
                value = tape.derive("torch.update", tensor, {"self": tape.constant(tensor, "updated")})
                aliases.write(tensor, value, recorded_by_autograd=False)
            elif may_be_unseen and tensor.grad is not None:  # it wrote through .data, or in a fused kernel
                aliases.memory(tensor).unseen_changes += 1

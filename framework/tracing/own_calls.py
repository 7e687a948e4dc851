"""Follow the backward calls that a step function makes itself, and choose the loss that it is judged by."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from framework.ir import InvalidArgumentError
from framework.ir.capture import Skipped
from framework.tracing.backward_calls import BackwardArguments, BackwardCall, loss_of, only_reports
from framework.tracing.calls import Calls
from framework.tracing.recorder import Recorder
from framework.tracing.tape import TapeValue, history
from framework.tracing.updates import held_by

AFTER_RAISING = "the rest of the step"
# What autograd says for the faults that a rule explains. Any other exception is the step's own, and is passed on.
_EXPLAINED = (
    "a second time",
    "modified by an inplace operation",
    "does not require grad",
    "is not implemented",
    "must implement either the backward",
)


class OwnCalls:
    def __init__(self, recorder: Recorder) -> None:
        self.calls = Calls(recorder, self._before_backward, self._before_grad)
        self.made: list[BackwardCall] = []
        self.skipped: list[Skipped] = []

    def run(self, step: Callable[[], Any]) -> tuple[TapeValue, list[BackwardCall]]:
        """The loss to judge, and its backward calls: the step's own, or the one that its caller would make."""
        calls, recorder = self.calls, self.calls.recorder
        try:
            returned = step()
        except RuntimeError as error:
            if error is not calls.failure or not self.made or not any(each in str(error) for each in _EXPLAINED):
                raise
            said = str(error).partition(". ")[0][:200]
            self.skipped.append(Skipped(AFTER_RAISING, f"backward raised at {self.made[-1].source}: {said}"))
            return self.made[-1].loss, self.made[-1:]
        calls.functions.settle()
        if self.made:
            with recorder.pause():
                value = recorder.read(returned) if isinstance(returned, Tensor) and returned.numel() == 1 else None
            if value is None or only_reports(value, self.made) or self._measures_the_update(value):
                return loss_of(self.made, value, calls.tape), self.made
            if calls.updates.stepped:
                reason = f"the step returns another loss than the one that it trains on at {self.made[-1].source}"
                self.skipped.append(Skipped("the step's own backward calls", reason))
        loss = read_loss(recorder, returned)
        with recorder.pause():
            calls.freed.mark(loss, [returned])
            return loss, [calls.call_on(loss)]

    def _measures_the_update(self, returned: TapeValue) -> bool:
        """A metric after the optimizer's step: without a gradient, or from outputs of the weights that it updated."""
        last, stepped = self.made[-1].order, self.calls.updates.stepped
        if all(when < last for when in stepped.values()):
            return False
        updated = {weight for optimizer in stepped for weight in held_by(optimizer)}
        return not returned.live or all(
            value.tensor in updated and record.order < last
            for record in history([returned])
            for value in record.reads
            if value.live and value.producer is None
        )

    def _before_backward(self, arguments: BackwardArguments) -> None:
        calls, recorder = self.calls, self.calls.recorder
        if recorder.off:
            return
        try:
            loss = read_loss(recorder, arguments.loss())
        except (InvalidArgumentError, ValueError, RuntimeError):
            return  # the call itself is about to say what is wrong with its arguments
        with recorder.pause():
            calls.freed.mark(loss, arguments.tensors, arguments.inputs)
            self.made.append(calls.call_on(loss, arguments.inputs))
        with calls:
            calls.functions.record_functions(history([loss]))

    def _before_grad(self, arguments: BackwardArguments) -> None:
        """Asking for the weights' gradients and keeping no graph is a backward call by other means."""
        if not arguments.retains and any(isinstance(each, nn.Parameter) for each in arguments.inputs):
            self._before_backward(arguments)


def read_loss(recorder: Recorder, loss: Any) -> TapeValue:
    with recorder.pause():
        if not isinstance(loss, Tensor):
            advice = " Return the tensor itself, without .item()." if isinstance(loss, float) else ""
            raise InvalidArgumentError(
                f"The step must return the loss as a tensor. But it returned {described(loss)}.{advice}"
            )
        if loss.numel() != 1:
            raise InvalidArgumentError(
                f"The loss must be one number. But it has shape {list(loss.shape)}; take its mean() or sum()."
            )
        return recorder.read(loss)


def described(value: Any) -> str:
    name = "float" if isinstance(value, float) else type(value).__name__
    return "None" if value is None else f"a value of type {name}"

"""Capture one call of a step function."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from framework.ir import InvalidArgumentError, Program
from framework.ops.pytorch import private
from framework.tracing.backward_calls import BackwardArguments, BackwardCall, loss_of, only_reports
from framework.tracing.calls import Calls
from framework.tracing.finish import finish
from framework.tracing.frames import Frames
from framework.tracing.owners import Owners, named_contents
from framework.tracing.program import build_program
from framework.tracing.recorder import Recorder
from framework.tracing.state import Undo
from framework.tracing.tape import Tape, TapeValue, history
from framework.tracing.watching import watching


def capture(
    model: Any, step: Callable[[], Tensor], optimizer: Optimizer | Iterable[Optimizer] | None = None
) -> Program:
    """Run `step()`, which returns the loss, and record it as a Program that carries its tensors.

    A step that calls backward itself is judged by the losses of those calls.
    `model` is a module, a list or dict of modules and weights, or None. Weights, buffers, `.grad` and the
    random state are left as they were, also if the step raises.
    """
    if not callable(step) or isinstance(step, nn.Module):
        raise InvalidArgumentError(f"step must be a function that returns the loss. But received {_a(step)}.")
    private.self_check()
    owners, optimizers = Owners(), _optimizers(optimizer)
    owners.add_optimizers(optimizers)
    _add_model(owners, model)
    if any(map(nn.parameter.is_lazy, (*owners.parameters, *owners.buffers))):
        raise InvalidArgumentError("The model has lazy parameters without a shape yet. Run one forward pass first.")
    frames = Frames()
    frames.root = sys._getframe()
    with Undo() as undo:
        undo.keep_modules(owners.scopes)
        for tensor in (*owners.parameters, *owners.attributes, *(owners.optimized or ())):
            undo.keep_tensor(tensor)
        for each in optimizers:
            undo.keep_optimizer(each)
        run = _StepRun(Recorder(Tape(frames), undo))
        calls = run.calls
        try:
            with watching(calls):
                loss, made = run.judged(step())
            _add_new_parts(owners, model, calls)
            finished = finish(calls, loss, made)
        finally:
            calls.recorder.round_trips.following = False
    if optimizers:
        owners.add_optimizers(calls.updates.stepped)
    program = build_program(finished, owners, calls.aliases)
    if len(made) > 1:
        program.notes.append(f"The step calls backward {len(made)} times, and the loss is the sum of those losses.")
    if not run.made:
        _assume_scaler(program)
    return program


class _StepRun:
    def __init__(self, recorder: Recorder) -> None:
        self.calls = Calls(recorder, self._before_backward)
        self.made: list[BackwardCall] = []

    def judged(self, returned: Any) -> tuple[TapeValue, list[BackwardCall]]:
        """The loss to judge, and its backward calls: the step's own, or the one that its caller would make."""
        calls, recorder = self.calls, self.calls.recorder
        calls.functions.settle()
        if self.made:
            with recorder.pause():
                value = recorder.read(returned) if isinstance(returned, Tensor) and returned.numel() == 1 else None
            if only_reports(value, self.made, updated_since=calls.tape.epoch in calls.updates.stepped.values()):
                return loss_of(self.made, value, calls.tape), self.made
        loss = read_loss(recorder, returned)
        with recorder.pause():
            calls.freed.mark(loss, [returned])
            return loss, [calls.call_on(loss)]

    def _before_backward(self, arguments: BackwardArguments) -> None:
        calls, recorder = self.calls, self.calls.recorder
        if recorder.off:
            return
        try:
            loss = read_loss(recorder, arguments.loss())
        except (InvalidArgumentError, ValueError, RuntimeError):
            return  # the call itself is about to say what is wrong with its arguments
        with recorder.pause():
            self.made.append(calls.call_on(loss))
        with calls:
            calls.functions.record_functions(history([loss]))


def _assume_scaler(program: Program) -> None:
    """A step that returns its loss does not show whether its caller scales it. A scaler at the call suggests so."""
    if program.capture is None or program.capture.loss_scale != 1:
        return
    caller = next(Frames().users(), None)
    if caller is None or all(var.dtype != "float16" for var in program.list_vars()):
        return
    names = caller.f_globals | dict(caller.f_locals)
    for name, held in (getattr(names.get("self"), "__dict__", {}) | names).items():
        if issubclass(type(held), GradScaler) and held.is_enabled():
            program.capture = replace(program.capture, loss_scale=held.get_scale())
            program.notes.append(f"The loss is taken to be scaled by the GradScaler '{name}', by {held.get_scale():g}.")
            return


def read_loss(recorder: Recorder, loss: Any) -> TapeValue:
    with recorder.pause():
        if not isinstance(loss, Tensor):
            advice = " Return the tensor itself, without .item()." if isinstance(loss, float) else ""
            raise InvalidArgumentError(
                f"The step must return the loss as a tensor. But it returned {_a(loss)}.{advice}"
            )
        if loss.numel() != 1:
            raise InvalidArgumentError(
                f"The loss must be one number. But it has shape {list(loss.shape)}; take its mean() or sum()."
            )
        return recorder.read(loss)


def _add_model(owners: Owners, model: Any) -> None:
    parts = list(named_contents("", model))
    if model is not None and not parts:
        raise InvalidArgumentError(
            f"model must be a torch.nn.Module, several of them, or None. But received {_a(model)}."
        )
    for name, part in parts:
        if isinstance(part, nn.Module):
            owners.add_module(part, name)
        else:
            owners.add_parameter(part, name or "parameter")


def _add_new_parts(owners: Owners, model: Any, calls: Calls) -> None:
    """Layers and parameters that the step itself gave the model."""
    for prefix, part in named_contents("", model):
        if not isinstance(part, nn.Module):
            continue
        owners.add_other_parts(part, prefix)
        names = set(owners.parameters.values())
        for name, parameter in part.named_parameters(prefix):
            if parameter in owners.parameters:
                continue
            if parameter in calls.rewrapped:
                # It does get a gradient under the old name. The fault is that the optimizer holds the old one.
                if name not in names or owners.optimized is None:
                    continue
                cut, leaf = calls.rewrapped[parameter]
                leaf.tensor, leaf.tracked, leaf.live = parameter, True, parameter.requires_grad
                for record in history(value for each in calls.tape.records for value in each.writes):
                    record.redirect({cut: leaf})
            owners.replace_parameter(parameter, name)


def _optimizers(given: Any) -> list[Optimizer]:
    optimizers = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    for each in optimizers:
        if not hasattr(each, "param_groups"):
            raise InvalidArgumentError(
                f"optimizer must be a torch optimizer, or a list of them. But received {_a(each)}."
            )
    return optimizers


def _a(value: Any) -> str:
    name = "float" if isinstance(value, float) else type(value).__name__
    return "None" if value is None else f"a value of type {name}"

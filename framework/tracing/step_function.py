"""Capture one call of a step function."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from framework.ir import InvalidArgumentError, Program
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

    `model` is a module, a list or dict of modules and weights, or None. Weights, buffers, `.grad` and the
    random state are left as they were, also if the step raises.
    """
    if not callable(step) or isinstance(step, nn.Module):
        raise InvalidArgumentError(f"step must be a function that returns the loss. But received {_a(step)}.")
    owners = Owners()
    owners.add_optimizers(_optimizers(optimizer))
    _add_model(owners, model)
    if any(map(nn.parameter.is_lazy, (*owners.parameters, *owners.buffers))):
        raise InvalidArgumentError("The model has lazy parameters without a shape yet. Run one forward pass first.")
    frames = Frames()
    frames.root = sys._getframe()
    with Undo() as undo:
        undo.keep_modules(owners.scopes)
        for tensor in (*owners.parameters, *owners.attributes, *(owners.optimized or ())):
            undo.keep_tensor(tensor)
        calls = Calls(Recorder(Tape(frames), undo))
        try:
            with watching(calls):
                loss = read_loss(calls.recorder, step())
            _add_new_parts(owners, model, calls)
            finished = finish(calls, loss)
        finally:
            calls.recorder.round_trips.following = False
    return build_program(finished, owners, calls.aliases)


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

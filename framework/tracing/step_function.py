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
from framework.ir.collecting import fewer_full_collections
from framework.probe import private
from framework.tracing.calls import Calls
from framework.tracing.finish import finish
from framework.tracing.frames import Frames
from framework.tracing.own_calls import OwnCalls, described
from framework.tracing.owners import Owners, named_contents
from framework.tracing.program import build_program
from framework.tracing.recorder import Recorder
from framework.tracing.state import Undo
from framework.tracing.tape import Tape, history
from framework.tracing.watching import watching


@fewer_full_collections()
def capture_torch(
    model: Any, step: Callable[[], Tensor], optimizer: Optimizer | Iterable[Optimizer] | None = None
) -> Program:
    if not callable(step) or isinstance(step, nn.Module):
        raise InvalidArgumentError(f"step must be a function that returns the loss. But received {described(step)}.")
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
        own = OwnCalls(Recorder(Tape(frames), undo))
        calls = own.calls
        try:
            with watching(calls):
                loss, made = own.run(step)
            _add_new_parts(owners, model, calls)
            finished = finish(calls, loss, made, own.skipped)
        finally:
            calls.recorder.round_trips.following = False
    if optimizers:
        owners.add_optimizers(calls.updates.stepped)
    program = build_program(finished, owners, calls.aliases)
    if len(made) > 1:
        program.notes.append(f"The step calls backward {len(made)} times, and the loss is the sum of those losses.")
    if not own.made:
        _assume_scaler(program)
    return program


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


def _add_model(owners: Owners, model: Any) -> None:
    parts = list(named_contents("", model))
    if model is not None and not parts:
        raise InvalidArgumentError(
            f"model must be a torch.nn.Module, several of them, or None. But received {described(model)}."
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
                f"optimizer must be a torch optimizer, or a list of them. But received {described(each)}."
            )
    return optimizers

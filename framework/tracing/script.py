"""Capture a step of an unmodified training script, by running it up to one of its backward calls."""

from __future__ import annotations

import gc
import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from importlib.machinery import PathFinder
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from framework.ir import FreshNames, InvalidArgumentError, Program
from framework.probe import hiding, private
from framework.tracing.autograd_graph import leaves_behind
from framework.tracing.backward_calls import BackwardArguments, BackwardCall
from framework.tracing.calls import Calls
from framework.tracing.finish import Finished, finish
from framework.tracing.frames import Frames, is_users
from framework.tracing.own_calls import read_loss
from framework.tracing.owners import Owners
from framework.tracing.program import build_program
from framework.tracing.recorder import Recorder
from framework.tracing.tape import Tape
from framework.tracing.updates import held_by
from framework.tracing.watching import patched, watching

_LOOK_BACK = 4  # a GAN runs the forward pass of one backward call before several others
_MOST_UNUSED_OPS = 20_000


class _Reached(BaseException):
    """Ends the script. It is no Exception, so that the script's own handlers let it pass."""


def capture_script(path: str, arguments: Sequence[str] = (), step: int = 1) -> Program:
    """Run the script in this process as `python path arguments` would, and stop it at its `step`th backward call."""
    with open(path, "rb"):  # a missing script is the caller's error, and no failure of the script
        pass
    private.self_check()
    return _Script(step).capture(path, arguments)


class Recording:
    """Records whatever runs from now until `end`, which is given the losses of a backward call that has yet to run."""

    def __init__(self, call: int) -> None:
        self._script, self._stack = _Script(call), ExitStack()
        self._script.calls.before_backward = lambda arguments: None
        self._stack.enter_context(watching(self._script.calls))

    def end(self, losses: list[Tensor] | None) -> Program | None:
        script = self._script
        with self._stack:
            if losses:
                script.note_call(BackwardArguments(losses, [None] * len(losses), [], False))
        return script.program(script.call) if losses and script.call else None


def _has_own_framework(path: str) -> bool:
    found = PathFinder.find_spec(
        hiding.NAME, [os.path.dirname(os.path.realpath(path)), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    )
    return found is not None and found.origin != sys.modules[hiding.NAME].__file__


class _Script:
    def __init__(self, step: int) -> None:
        self.step = step
        self.recorder = Recorder(Tape(Frames(), _MOST_UNUSED_OPS), only_model=True)
        self.recorder.sleeps_until = max(step - _LOOK_BACK, 0)
        self.calls = Calls(self.recorder, self._before_backward)
        self.call: BackwardCall | None = None
        self.notes: list[str] = []
        self._cleared: dict[Optimizer, int] = {}  # the epoch of each one's last zero_grad
        self._optimizers: list[Optimizer] = []
        self._roots: list[nn.Module] = []
        self._names: dict[int, str] = {}

    def capture(self, path: str, arguments: Sequence[str]) -> Program:
        self.recorder.tape.frames.root = sys._getframe()
        with ExitStack() as stack:
            stack.enter_context(patched(sys, "argv", [path, *arguments]))
            stack.enter_context(patched(sys, "path", [os.path.dirname(os.path.realpath(path)), *sys.path]))
            stack.enter_context(patched(Optimizer, "zero_grad", self._noting_zero_grad()))
            stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
            with hiding.replaced_by({}) if _has_own_framework(path) else nullcontext():
                ending = self._run(path)
            if self.call is None:
                made = self.recorder.tape.epoch
                count = (
                    f"after {made} backward call{'s' * (made > 1)}, not {self.step}"
                    if made
                    else "before any backward call"
                )
                raise InvalidArgumentError(f"{path} {ending[0]} {count}{ending[1]}")
            return self.program(self.call)

    def program(self, call: BackwardCall) -> Program:
        finished = finish(self.calls, call.loss, [call])
        held = self.calls.shards.put_back()
        try:
            program = build_program(finished, self._owners(finished), self.recorder.aliases)
        finally:
            for module, key, tensor in held:
                private.own_parameters(module)[key] = tensor
        program.notes += self.notes
        return program

    def _run(self, path: str) -> tuple[str, str]:
        """How the script ended, as the two halves of a sentence."""
        try:
            with watching(self.calls):
                runpy.run_path(os.path.abspath(path), run_name="__main__")  # python makes __file__ absolute too
        except _Reached:
            pass
        except SystemExit as ending:
            return f"exited with {ending.code or 0!r}", "."
        except Exception as error:
            lines = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
            place = f" ({lines[-1].filename}:{lines[-1].lineno})" if lines else ""
            advice = ". Name the script's own Python with --python." * isinstance(error, ModuleNotFoundError)
            return "failed", f": {type(error).__name__}: {error}{place}{advice}"
        return "ended", "."

    def _before_backward(self, arguments: BackwardArguments) -> None:
        if self.recorder.tape.epoch + 1 < self.step:
            return
        self.note_call(arguments)
        raise _Reached

    def note_call(self, arguments: BackwardArguments) -> None:
        if self.call is None:
            self.recorder.wake()
            loss = read_loss(self.recorder, arguments.loss())
            self.recorder.paused = True
            self.call = self.calls.call_on(loss, arguments.inputs)
            self.calls.freed.mark(loss, arguments.tensors, arguments.inputs)
            self._look_around({leaf for t in arguments.tensors for leaf in (leaves_behind(t) if t.grad_fn else [t])})

    def _look_around(self, reached: set[Tensor]) -> None:
        """Find the script's modules and optimizers, while its frames are still there to name them."""
        gc.collect()
        objects = gc.get_objects()
        modules = [each for each in objects if issubclass(type(each), nn.Module) and "training" in vars(each)]
        children = {child for module in modules for child in module.children()}
        self._roots = [module for module in modules if module not in children]
        everyone = [each for each in objects if issubclass(type(each), Optimizer) and "param_groups" in vars(each)]
        # In a GAN, one backward call serves one optimizer, and the other's weights are cut off on purpose.
        epoch = self.recorder.tape.epoch
        ours = [each for each in everyone if self._cleared.get(each) == epoch or not reached.isdisjoint(held_by(each))]
        self._optimizers = ours or everyone
        if others := len(everyone) - len(self._optimizers):
            self.notes.append(
                f"{others} of the script's {len(everyone)} optimizers took no part in this backward call."
            )
        for frame in self.recorder.tape.frames.users():
            for name, held in (*frame.f_locals.items(), *frame.f_globals.items()):
                fields = vars(held) if name == "self" and hasattr(held, "__dict__") else {name: held}
                self._names |= {
                    id(each): key for key, each in fields.items() if issubclass(type(each), nn.Module | Tensor)
                }

    def _owners(self, step: Finished) -> Owners:
        owners = Owners()
        owners.add_optimizers(self._optimizers)
        if owners.optimized:
            owners.optimized = {self.calls.shards.whole.get(each, each): None for each in owners.optimized}
        used = {value.tensor: None for record in step.records for value in record.reads if value.tensor is not None}
        used |= owners.optimized or {}
        order = {tensor: number for number, tensor in enumerate(used)}
        called = {record.inside.module for record in step.records if record.inside}
        roots = [root for root in self._roots if any(tensor in used for tensor in root.parameters())]
        # A wrapper or a slice of a model holds the same weights again.
        roots.sort(key=lambda root: (-len([*root.parameters()]), called.isdisjoint(root.modules())))
        chosen: list[nn.Module] = []
        for root in roots:
            if not any({*root.parameters()} <= {*other.parameters()} for other in chosen):
                chosen.append(root)
        chosen.sort(key=lambda root: min(order.get(tensor, len(order)) for tensor in root.parameters()))
        prefixes: list[str] = []
        for root in chosen:
            prefixes.append(FreshNames(prefixes).take(self._names.get(id(root), type(root).__name__)))
            owners.add_module(root, prefixes[-1] if len(chosen) > 1 else "")
        for tensor in owners.optimized or ():
            if id(tensor) in self._names and tensor not in owners.attributes:
                owners.add_parameter(tensor, self._names[id(tensor)])
        return owners

    def _noting_zero_grad(self) -> Any:
        original = Optimizer.zero_grad

        def zero_grad(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            self._cleared[optimizer] = self.recorder.tape.epoch
            with self.recorder.pause():
                original(optimizer, *args, **kwargs)

        return zero_grad

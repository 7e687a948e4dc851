"""Attach the watcher to torch, and detach it again. Whatever fails in the watcher, the user's call goes on."""

from __future__ import annotations

import functools
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .. import private
from ..records import Failure
from .gauge import Reading
from .habits import Habits
from .tensors import Unseen, tensors_in
from .watcher import BackwardRun, Enough, Watcher

_ABSENT = object()
# Under a mode these leave their fast path in eval mode, and its results differ in the last bits.
_FAST_IN_EVAL = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)


class Attachment:
    def __init__(self, watcher: Watcher) -> None:
        self.watcher, self.tracer, self.habits = watcher, watcher.tracer, Habits(watcher)
        watcher.listen = self.habits.heard
        self.on_backward: Callable[[list[Tensor] | None], None] | None = (
            None  # told of the first call, or that none came
        )
        self._undo = ExitStack()
        self._is_on = self._in_backward = self._in_train = self._sees_calls = self._is_shielded = False
        self._aside = 0  # calls that are not traced, and are running now
        self._thread = threading.get_ident()
        self._step: tuple[FrameType, Reading | None] | None = None  # torch's own frame around a running step
        self._in_closure = False
        self._module_call = vars(nn.Module)["__call__"]
        self._entries: list[tuple[Any, str]] = []

    def start(self) -> None:
        for check, reason in private.self_check():
            self.watcher.header.unchecked[check] = reason
        for owner, name, around in (
            (Tensor, "backward", self._backward),
            (torch.autograd, "backward", self._backward),
            (torch.autograd, "grad", self._grad),
            (Optimizer, "zero_grad", self._zero_grad),
            (nn.Module, "zero_grad", self._zero_grad),
            (nn.Module, "train", self._train),
            (nn.Module, "load_state_dict", self._load),
            (nn.Module, "register_parameter", self._register),
            (Optimizer, "__init__", self._built),
            (Optimizer, "__setstate__", self._built),
            (LRScheduler, "__init__", self._scheduled),
            (LRScheduler, "step", self._scheduler_step),
            (ReduceLROnPlateau, "__init__", self._scheduled),
            (DistributedDataParallel, "__init__", self._replicated),
            (torch.amp.GradScaler, "scale", self._scale),
            (torch.amp.GradScaler, "step", self._scaler_step),
            (torch.utils, "swap_tensors", self._swap),
            (torch, "compile", self._compile),
        ):
            self._wrap(owner, name, around)
        self._is_on = True
        self._hooks = self._before_step, self._after_step
        self._undo.enter_context(register_optimizer_step_pre_hook(lambda *args: self._hooks[0](*args)))
        self._undo.enter_context(register_optimizer_step_post_hook(lambda *args: self._hooks[1](*args)))
        os.register_at_fork(after_in_child=self._leave_child) if hasattr(os, "register_at_fork") else None
        self._settle()

    def stop(self, error: BaseException | None) -> None:
        """`error` is what ended the run, if anything did."""
        if self.on_backward:
            self.on_backward(None)
        self._detach()
        watcher, header = self.watcher, self.watcher.header
        if isinstance(error, Enough):
            header.ending = "stopped"
        elif isinstance(error, KeyboardInterrupt):
            header.ending, header.exit = "interrupted", "it was interrupted"
        elif error is None or (isinstance(error, SystemExit) and not error.code):
            header.ending = "finished"
        else:
            header.ending, header.exit = "failed", f"it raised {type(error).__name__}"
            if isinstance(error, SystemExit):
                header.exit = f"it exited with {error.code!r}"[:200]
            else:
                watcher.send("failures", None, self._failure(error))
        if watcher.failure and not any(each is watcher.failure[0] for each in _causes(error)):
            if "out of memory" not in watcher.failure[1].message:  # the script caught it, and may have gone on unaware
                watcher.send("failures", None, watcher.failure[1])
        if self.habits.untrained and header.ending == "finished":
            watcher.send("untrained", None, self.habits.untrained)
        watcher.failure = None
        self._safely(watcher.close)

    def _failure(self, error: BaseException) -> Failure:
        watcher = self.watcher
        if watcher.failure and any(each is watcher.failure[0] for each in _causes(error)):
            return watcher.failure[1]
        frames = [*traceback.walk_tb(error.__traceback__)][::-1]
        inner = [frame for frame, _ in frames]
        phase = "script"
        if "parallel" in inner[0].f_code.co_filename and "distributed" in inner[0].f_code.co_filename:
            phase = "replicas"
        elif (
            self._step
            and self._step[0] in inner
            and not self._in_closure
            or "grad_scaler" in inner[0].f_code.co_filename
        ):
            phase = "step"
        failure = Failure(watcher.step, phase, type(error).__name__, str(error)[:2000], watcher.sites.of(frames))
        failure.previous = watcher.header.backward_site
        return failure

    def _detach(self) -> None:
        self._is_on = False
        self._settle()
        self._undo.close()

    def _leave_child(self) -> None:
        """A forked process, such as a data loader's worker, is not watched."""
        if self._is_on:
            self.tracer.recording = False
            self.watcher.send = lambda *message: None
            self._detach()

    def _safely(self, work: Callable[..., Any], *args: Any) -> Any:
        try:
            with Unseen():
                return work(*args)
        except Exception as error:
            self.watcher.fault(error)
            return None

    def _settle(self) -> None:
        """Put the tracer on torch's stack of modes, or take it off, as the moment needs."""
        if self.tracer.busy and self._is_on:
            return
        is_free = self._is_on and not (self._aside or self._in_backward or (self._step and not self._in_closure))
        wants_mode = is_free and self.watcher.attention.auditing
        wants_calls = wants_mode or (is_free and self.habits.is_listening)
        if wants_calls != self._sees_calls:
            self._sees_calls = wants_calls
            nn.Module.__call__ = self._calling() if wants_calls else self._module_call  # type: ignore[method-assign]
        modes = private.modes()
        if wants_mode != any(each is self.tracer for each in modes):
            for _ in modes:
                private.pop_mode()
            others = [each for each in modes if each is not self.tracer]
            # Below the user's modes, which pop the top one when they end, but above the default device's.
            below = sum(type(each).__name__ == "DeviceContext" for each in others[:1])
            for each in (*others[:below], *[self.tracer] * wants_mode, *others[below:]):
                private.push_mode(each)

    def _wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        original, own = getattr(owner, name), vars(owner).get(name, _ABSENT)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not self._is_on:
                return original(*args, **kwargs)
            return around(original, *args, **kwargs)

        setattr(owner, name, wrapped)
        self._undo.callback(lambda: delattr(owner, name) if own is _ABSENT else setattr(owner, name, own))
        if name in ("backward", "grad", "zero_grad"):
            self._entries.append((owner, name))

    def _aside_from_tape(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not (self.watcher.attention.auditing or self._sees_calls):
            return function(*args, **kwargs)
        self._aside += 1
        self._settle()
        try:
            return function(*args, **kwargs)
        finally:
            self._aside -= 1
            self._settle()

    def _as_one_op(self, name: str, function: Callable[..., Any], weights: list[Tensor], args: Any, kwargs: Any) -> Any:
        if not self.watcher.attention.tracing or self._aside or self.tracer.busy or self._in_backward:
            return self._aside_from_tape(function, *args, **kwargs)
        return self._aside_from_tape(self.tracer.call, name, self._unhindered(function), args, kwargs, weights)

    def _unhindered(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            self.tracer.busy = False
            return function(*args, **kwargs)

        return run

    def _calling(self) -> Callable[..., Any]:
        original = self._module_call

        def call(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or threading.get_ident() != self._thread or self.tracer.busy:
                return original(module, *args, **kwargs)
            stack = self.tracer.modules
            if self.habits.is_listening and not stack:
                self._safely(self.habits.called, module)
            if self.habits.is_listening and not module.training and not torch.is_grad_enabled():
                self.habits.evaluated()
                self._settle()
            is_tracing, has_grad = self.watcher.attention.tracing, torch.is_grad_enabled()
            stack.append((module, (self._safely(self._enter, module, has_grad) or "") if is_tracing else ""))
            try:
                if isinstance(module, _FAST_IN_EVAL) and not module.training:
                    name = type(module).__name__
                elif private.is_compiled(module) or isinstance(module, torch.jit.ScriptModule):
                    name = self._note_compiled()
                else:
                    return original(module, *args, **kwargs)
                return self._as_one_op(name, functools.partial(original, module), [*module.parameters()], args, kwargs)
            finally:
                stack.pop()

        return call

    def _enter(self, module: nn.Module, has_grad: bool) -> str:
        stack, watcher = self.tracer.modules, self.watcher
        model, path = watcher.census.meet(module, stack[-1][1] if stack else None)
        if model and model.replicated and has_grad and not isinstance(module, DistributedDataParallel):
            if not stack and (site := watcher.sites.here()) is not None:
                watcher.bypasses.append(site)
        return path

    def _backward(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._in_backward or self.tracer.busy:
            return original(*args, **kwargs)
        given = dict(zip(("tensors", "gradient", "retain_graph", "create_graph"), args, strict=False)) | kwargs
        losses = [*tensors_in([given.get("tensors", given.get("self"))])]
        if self.on_backward:
            self._aside_from_tape(self.on_backward, losses)
        return self._differentiate(original, args, kwargs, losses, None, _retains(given))

    def _grad(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._in_backward or self.tracer.busy or private.in_transform():
            return original(*args, **kwargs)
        given = dict(zip(("outputs", "inputs", "_", "retain_graph", "create_graph"), args, strict=False)) | kwargs
        inputs = given.get("inputs")
        if not isinstance(inputs, Tensor | list | tuple | dict) and hasattr(
            inputs, "__iter__"
        ):  # a generator is read once
            inputs = tuple(inputs)  # type: ignore[arg-type]
            args, kwargs = ((args[0], inputs, *args[2:]), kwargs) if args[1:] else (args, kwargs | {"inputs": inputs})
        wanted, numbers = [*tensors_in([inputs])], self.watcher.census.numbers
        if given.get("create_graph") or not any(
            isinstance(t, nn.Parameter) or numbers.get(t) is not None for t in wanted
        ):
            return original(*args, **kwargs)  # a part of the forward pass, as in a gradient penalty
        return self._differentiate(
            original, args, kwargs, [*tensors_in([given.get("outputs")])], wanted, _retains(given)
        )

    def _differentiate(
        self, original: Any, args: Any, kwargs: Any, losses: list[Tensor], inputs: list[Tensor] | None, retains: bool
    ) -> Any:
        if not losses or any(each.is_meta for each in losses):
            return original(*args, **kwargs)
        watcher = self.watcher
        self._forget_lost_step()
        self._in_backward, self._thread = True, threading.get_ident()
        try:
            self._settle()
            call = BackwardRun(losses, watcher.sites.here(), inputs, retains)
            self._safely(watcher.before_backward, call)
            self._safely(self.habits.backward)
            try:
                returned = original(*args, **kwargs)
            except Exception as error:
                self._safely(watcher.backward_raised, call, error)
                raise
            found = [*returned.values()] if isinstance(returned, dict) else returned
            self._safely(watcher.after_backward, call, found)
            return returned
        finally:
            self._in_backward = False
            self._settle()

    def _forget_lost_step(self) -> None:
        """A step that raised never reached our second hook."""
        frame: FrameType | None = sys._getframe()
        while self._step and frame is not None and frame is not self._step[0]:
            frame = frame.f_back
        if frame is None:
            self._step, self._in_closure = None, False

    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return None
        self._forget_lost_step()
        if self._step:  # one optimizer that drives another
            return None
        frame = sys._getframe(2)
        while frame.f_back is not None and frame.f_code.co_name != "wrapper":
            frame = frame.f_back
        self._step = frame, None
        self._settle()
        reading = self._safely(self.watcher.before_step, optimizer)
        self._step = frame, reading
        if reading is None:
            return None
        if callable(kwargs.get("closure")):
            return args, kwargs | {"closure": self._closure(kwargs["closure"], reading)}
        if args[1:] and callable(args[1]):  # the first is the optimizer itself
            return (args[0], self._closure(args[1], reading), *args[2:]), kwargs
        self._safely(self.watcher.gradients_ready, reading)
        return None

    def _closure(self, closure: Callable[..., Any], reading: Reading) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            self._in_closure = True
            self._settle()
            result = closure(*args, **kwargs)
            self._in_closure = False
            self._settle()
            self._safely(self.watcher.gradients_ready, reading)
            self._safely(self.watcher.note_call, "read")  # LBFGS calls it again and again in one step
            return result

        return run

    def _after_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if torch.compiler.is_compiling() or self._step is None:
            return
        frame: FrameType | None = sys._getframe(2)
        while frame is not None and frame.f_code.co_name != "wrapper":
            frame = frame.f_back
        if frame is not self._step[0]:
            return
        reading = self._step[1]
        try:
            if reading is not None:
                if not reading.marks:  # it never called its closure
                    self._safely(self.watcher.gradients_ready, reading)
                self._safely(self.watcher.after_step, reading, self._in_backward)
                self.habits.stepped(reading.panel.numbers)
        finally:
            self._step = None
            self._settle()

    def _zero_grad(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._safely(self.watcher.note_call, "clear")
        return self._aside_from_tape(original, *args, **kwargs)

    def _train(self, original: Any, module: nn.Module, mode: bool = True) -> Any:
        if self._in_train:
            return original(module, mode)
        self._in_train = True
        try:
            result = original(module, mode)
        finally:
            self._in_train = False
        self._safely(self.habits.mode_set, module, mode)
        self._settle()
        return result

    def _load(self, original: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        self.habits.loaded(module)
        if not self.watcher.header.backward_calls:
            for each in module.modules():
                self.watcher.census.loaded[each] = True
        return original(module, *args, **kwargs)

    def _register(self, original: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        self.habits.weight_made(module)
        self._settle()
        return original(module, *args, **kwargs)

    def _built(self, original: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        result = original(optimizer, *args, **kwargs)
        if self.watcher.census.built.get(optimizer) is None:  # load_state_dict comes here too
            self.watcher.census.built[optimizer] = self.watcher.sites.here()
        return result

    def _scheduled(self, original: Any, scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(scheduler, *args, **kwargs)
        self._safely(self.watcher.census.schedule, scheduler, self.watcher.sites.here())
        return result

    def _scheduler_step(self, original: Any, scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        self._safely(self.watcher.census.advance, scheduler)
        return original(scheduler, *args, **kwargs)

    def _replicated(self, original: Any, wrapper: nn.Module, *args: Any, **kwargs: Any) -> Any:
        result = self._aside_from_tape(original, wrapper, *args, **kwargs)
        self._safely(self.watcher.census.replicate, wrapper)
        return result

    def _scale(self, original: Any, scaler: Any, outputs: Any) -> Any:
        scaled = self._aside_from_tape(original, scaler, outputs)
        if isinstance(scaled, Tensor) and scaled is not outputs:
            self.watcher.scaled = id(scaled), outputs, scaler
            if self.watcher.attention.tracing:
                self._safely(self.tracer.alias, scaled, outputs)
        return scaled

    def _scaler_step(self, original: Any, scaler: Any, *args: Any, **kwargs: Any) -> Any:
        watcher = self.watcher
        steps = watcher.updates_made
        result = self._aside_from_tape(original, scaler, *args, **kwargs)
        if watcher.updates_made == steps and scaler.is_enabled():
            self._safely(watcher.step_skipped)
        return result

    def _swap(self, original: Any, one: Tensor, other: Tensor) -> Any:
        """It refuses a tensor that has a weak reference."""
        census = self.watcher.census
        tables = self.tracer.values, census.numbers, census.frozen_at
        kept = [(table, tensor, table.pop(tensor)) for table in tables for tensor in (one, other)]
        self.watcher.drop_panels()
        try:
            return self._aside_from_tape(original, one, other)
        finally:
            for table, tensor, held in kept[2:]:
                if held is not None:
                    table[tensor] = held

    def _compile(self, original: Any, model: Any = None, **options: Any) -> Any:
        compiled = self._aside_from_tape(original, model, **options)
        self._shield()
        if model is None or isinstance(compiled, nn.Module | type) or compiled is model:
            return compiled
        owner = getattr(model, "__self__", None)

        @functools.wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not self._is_on:
                return compiled(*args, **kwargs)
            self._note_compiled()
            holders = [each for each in (owner, *args) if isinstance(each, nn.Module)] if self._sees_calls else []
            return self._as_one_op(
                "compiled", compiled, [p for each in holders for p in each.parameters()], args, kwargs
            )

        return call

    def _shield(self) -> None:
        """A compiled function may hold the whole step, and the compiler must not look into our part of it."""
        if not self._is_shielded:
            self._is_shielded = True
            for owner, name in self._entries:
                setattr(owner, name, torch.compiler.disable(getattr(owner, name)))
            self._hooks = tuple(map(torch.compiler.disable, self._hooks))  # type: ignore[assignment]

    def _note_compiled(self) -> str:
        self.watcher.header.unchecked.setdefault(
            "the inside of compiled code", "it is shown as one op; to look inside, run with TORCH_COMPILE_DISABLE=1"
        )
        return "compiled"


def _retains(given: dict[str, Any]) -> bool:
    return bool(given.get("create_graph") if given.get("retain_graph") is None else given["retain_graph"])


def _causes(error: BaseException | None) -> list[BaseException]:
    found: list[BaseException] = []
    while error is not None and not any(error is each for each in found):
        found.append(error)
        error = error.__cause__ or error.__context__
    return found

"""Attach the watcher to torch, and detach it again. Whatever fails in the watcher, the user's call goes on."""

from __future__ import annotations

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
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
from .endings import note_ending
from .gauge import Reading
from .habits import Habits
from .switch import Switch
from .tensors import tensors_in
from .watcher import BackwardRun, Watcher

_ABSENT = object()
_attached: weakref.WeakSet[Attachment] = weakref.WeakSet()


class Attachment:
    def __init__(self, watcher: Watcher) -> None:
        self.watcher, self.habits = watcher, Habits(watcher)
        self.switch, self._safely = Switch(watcher, self.habits), watcher.safely
        watcher.listen = self.habits.heard
        # Told of the first backward call's losses, or that none came.
        self.on_backward: Callable[[list[Tensor] | None], None] | None = None
        self._undo = ExitStack()
        self._in_train = False
        self._step: FrameType | None = None  # torch's own frame around a running step
        self._reading: Reading | None = None
        self._hooks: tuple[Any, ...] = self._before_step, self._after_step
        self._unshielded: list[tuple[Any, str]] = []

    def start(self) -> None:
        self.watcher.header.unchecked.update(private.self_check())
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
            (torch.amp.GradScaler, "unscale_", self._unscale),
            (torch.utils, "swap_tensors", self._swap),
            (torch, "compile", self._compile),
        ):
            self._wrap(owner, name, around)
        self._undo.enter_context(register_optimizer_step_pre_hook(lambda *args: self._hooks[0](*args)))
        self._undo.enter_context(register_optimizer_step_post_hook(lambda *args: self._hooks[1](*args)))
        _attached.add(self)
        self.switch.is_on = True
        self.switch.settle()

    def stop(self, error: BaseException | None) -> None:
        """`error` is what ended the run, if anything did."""
        if self.on_backward:
            self.on_backward(None)
        self.detach()
        self._safely(self.watcher.close)
        note_ending(self.watcher, error, self._step if self.switch.in_update else None)
        if self.habits.untrained and self.watcher.header.ending == "finished":
            self.watcher.send("untrained", None, self.habits.untrained)
        self.watcher.send("header", None, self.watcher.header)

    def detach(self) -> None:
        _attached.discard(self)
        self.switch.is_on = False
        self.switch.settle()
        self._undo.close()

    def _wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        original, own = getattr(owner, name), vars(owner).get(name, _ABSENT)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not self.switch.is_on:
                return original(*args, **kwargs)
            return around(original, *args, **kwargs)

        setattr(owner, name, wrapped)
        self._undo.callback(lambda: delattr(owner, name) if own is _ABSENT else setattr(owner, name, own))
        if name in ("backward", "grad", "zero_grad"):
            self._unshielded.append((owner, name))

    # Backward calls

    def _backward(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self.switch.in_backward or self.watcher.tracer.busy:
            return original(*args, **kwargs)
        given = dict(zip(("tensors", "gradient", "retain_graph", "create_graph"), args, strict=False)) | kwargs
        losses = [*tensors_in([given.get("tensors")])]
        if self.on_backward:
            self.switch.aside(self.on_backward, losses)
        return self._differentiate(lambda: original(*args, **kwargs), losses, None, given)

    def _grad(self, original: Any, outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(inputs, Tensor | list | tuple | dict) and hasattr(inputs, "__iter__"):
            inputs = tuple(inputs)  # a generator can be read only once
        run = functools.partial(original, outputs, inputs, *args, **kwargs)
        given = dict(zip(("_", "retain_graph", "create_graph"), args, strict=False)) | kwargs
        if self.switch.in_backward or self.watcher.tracer.busy or private.in_transform() or given.get("create_graph"):
            return run()
        wanted, numbers = [*tensors_in([inputs])], self.watcher.census.numbers
        if not any(isinstance(each, nn.Parameter) or numbers.get(each) is not None for each in wanted):
            return run()  # a part of the forward pass, or an attack on the input
        return self._differentiate(run, [*tensors_in([outputs])], wanted, given)

    def _differentiate(
        self, run: Callable[[], Any], losses: list[Tensor], inputs: list[Tensor] | None, given: dict[str, Any]
    ) -> Any:
        if not losses or losses[0].is_meta or self._is_recording_cuda_graph():
            return run()
        watcher, switch = self.watcher, self.switch
        retains = given.get("create_graph") if given.get("retain_graph") is None else given["retain_graph"]
        self._forget_lost_step()
        switch.in_backward, switch.thread = True, threading.get_ident()
        try:
            switch.settle()
            call = BackwardRun(losses, watcher.sites.here(), inputs, bool(retains))
            self._safely(self._before_backward, call)
            try:
                returned = run()
            except Exception as error:
                self._safely(watcher.backward_raised, call, error)
                raise
            self._safely(watcher.after_backward, call, [*returned.values()] if isinstance(returned, dict) else returned)
            return returned
        finally:
            switch.in_backward = False
            switch.settle()

    def _before_backward(self, call: BackwardRun) -> None:
        self.watcher.before_backward(call)
        self.habits.backward()

    def _is_recording_cuda_graph(self) -> bool:
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            self.watcher.header.unchecked["the steps in a CUDA graph"] = "its replays run no Python"
            return True
        return False

    # Steps

    def _forget_lost_step(self) -> None:
        """A step that raised never reached our second hook."""
        if self._step and self._step not in _stack():
            self._step, self.switch.in_update = None, False

    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or self._is_recording_cuda_graph():
            return None
        self._forget_lost_step()
        if self._step:  # one optimizer that drives another
            return None
        self._step, self.switch.in_update = _step_frame(), True
        self.switch.settle()
        closure = kwargs.get("closure", args[1] if args[1:] else None)  # the first is the optimizer itself
        reading = self._reading = self._safely(self.watcher.before_step, optimizer, callable(closure))
        if reading is None or not callable(closure):
            return None
        if "closure" in kwargs:
            return args, kwargs | {"closure": self._closure(closure, reading)}
        return (args[0], self._closure(closure, reading), *args[2:]), kwargs

    def _closure(self, closure: Callable[..., Any], reading: Reading) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            self.switch.in_update = False
            self.switch.settle()
            result = closure(*args, **kwargs)
            self.switch.in_update = True
            self.switch.settle()
            self._safely(self.watcher.gradients_ready, reading)
            self._safely(self.watcher.note_call, "read")  # LBFGS calls it again and again in one step
            return result

        return run

    def _after_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if torch.compiler.is_compiling() or self._step is None or _step_frame() is not self._step:
            return
        reading, self._reading = self._reading, None
        try:
            if reading is not None:
                if not reading.marks:  # it never called its closure
                    self._safely(self.watcher.gradients_ready, reading)
                self._safely(self.watcher.after_step, reading, self.switch.in_backward)
                self.habits.stepped(reading.panel.numbers)
        finally:
            self._step, self.switch.in_update = None, False
            self.switch.settle()

    def _zero_grad(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self.watcher.note_call("clear")
        return self.switch.aside(original, *args, **kwargs)

    def _scale(self, original: Any, scaler: Any, outputs: Any) -> Any:
        scaled = self.switch.aside(original, scaler, outputs)
        if isinstance(scaled, Tensor) and scaled is not outputs:
            self.watcher.scaled = id(scaled), outputs, scaler
            if self.watcher.attention.tracing:
                self._safely(self.watcher.tracer.alias, scaled, outputs)
        return scaled

    def _unscale(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._safely(self.watcher.note_call, "unscale")
        return self.switch.aside(original, *args, **kwargs)

    def _scaler_step(self, original: Any, scaler: Any, *args: Any, **kwargs: Any) -> Any:
        made = self.watcher.updates_made
        self._safely(self.watcher.note_call, "unscale")  # it, or a fused optimizer, does that if nobody has
        result = self.switch.aside(original, scaler, *args, **kwargs)
        if self.watcher.updates_made == made and scaler.is_enabled():
            self._safely(self.watcher.step_skipped)
        return result

    # Setting up

    def _train(self, original: Any, module: nn.Module, mode: bool = True) -> Any:
        if self._in_train:
            return original(module, mode)
        self._in_train = True
        try:
            result = original(module, mode)
        finally:
            self._in_train = False
        self._safely(self.habits.mode_set, module, mode)
        self.switch.settle()
        return result

    def _load(self, original: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        self._safely(self.habits.loaded, module)
        return original(module, *args, **kwargs)

    def _register(self, original: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        self._safely(self.habits.weight_made, module)
        self.switch.settle()
        return original(module, *args, **kwargs)

    def _built(self, original: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        if self.watcher.census.built.get(optimizer) is None:  # load_state_dict comes here too
            self.watcher.census.built[optimizer] = self.watcher.sites.here()

    def _scheduled(self, original: Any, scheduler: Any, *args: Any, **kwargs: Any) -> None:
        original(scheduler, *args, **kwargs)
        self._safely(self.watcher.census.schedule, scheduler, self.watcher.sites.here())

    def _scheduler_step(self, original: Any, scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        self._safely(self.watcher.census.advance, scheduler)
        return original(scheduler, *args, **kwargs)

    def _replicated(self, original: Any, wrapper: nn.Module, /, *args: Any, **kwargs: Any) -> None:
        self.switch.aside(original, wrapper, *args, **kwargs)
        self._safely(self.watcher.census.replicate, wrapper)

    def _swap(self, original: Any, t1: Tensor, t2: Tensor) -> Any:
        """It refuses a tensor that has a weak reference."""
        census, values = self.watcher.census, self.watcher.tracer.values
        kept = [(table, each, table.pop(each)) for table in (census.numbers, census.frozen_at) for each in (t1, t2)]
        for value in filter(None, (values.pop(t1), values.pop(t2))):
            value.tensor = None
        self.watcher.panels.drop()
        try:
            return self.switch.aside(original, t1, t2)
        finally:
            for table, tensor, held in kept:
                if held is not None:
                    table[tensor] = held

    def _compile(self, original: Any, model: Any = None, **options: Any) -> Any:
        compiled = self.switch.aside(original, model, **options)
        # A compiled function may hold the whole step, and the compiler must not look into our part of it.
        if self._unshielded:
            self._hooks = tuple(map(torch.compiler.disable, self._hooks))
        while self._unshielded:
            owner, name = self._unshielded.pop()
            setattr(owner, name, torch.compiler.disable(getattr(owner, name)))
        if model is None or isinstance(compiled, nn.Module | type) or compiled is model:
            return compiled
        return self.switch.as_one_op(compiled, getattr(model, "__self__", None))


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _step_frame() -> FrameType | None:
    """That of the function in torch which calls the hooks."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code.co_name != "wrapper":
        frame = frame.f_back
    return frame


def _leave_child() -> None:
    """A forked process, such as a data loader's worker, is not watched."""
    for attachment in [*_attached]:
        attachment.detach()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_child)

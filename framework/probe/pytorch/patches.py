"""Hand the calls of a PyTorch training loop to the watcher."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .. import private
from ..loop.attachment import Attachment
from ..loop.census import Census
from ..loop.gauge import Reading
from ..loop.orders import Orders
from ..loop.watcher import Watcher
from ..records import Header
from ..sites import Send, Sites
from .autograd import TorchAutograd
from .backend import TorchBackend
from .keeper import keep_one_step
from .recorder import TorchTracer
from .switch import TorchSwitch


class TorchAttachment(Attachment):
    backend: TorchBackend
    switch: TorchSwitch

    def __init__(self, send: Send, header: Header, orders: Orders) -> None:
        header.unchecked.update(private.self_check())
        sites, backend = Sites(send, orders.own), TorchBackend()
        tracer = TorchTracer(sites, Census(send, sites, backend), backend)
        super().__init__(Watcher(send, header, orders, tracer, TorchAutograd(tracer)), TorchSwitch)
        self.on_backward: Callable[[list[Tensor]], None] | None = None  # told of each backward call's losses
        self._in_train = False
        self._reading: Reading | None = None
        self._hooks: tuple[Any, ...] = self._before_step, self._after_step
        self._unshielded: list[tuple[Any, str]] = []

    def keep_step(self, path: str, call: int, then_stop: bool) -> None:
        self.on_backward = keep_one_step(self, path, call, then_stop)

    def _patch(self) -> None:
        for owner, name, around in (
            (Tensor, "backward", self._backward),
            (torch.autograd, "backward", self._backward),
            (torch.autograd, "grad", self._grad),
            (Optimizer, "zero_grad", self._clear),
            (nn.Module, "zero_grad", self._clear),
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
            self.wrap(owner, name, around)
            if name in ("backward", "grad", "zero_grad"):
                self._unshielded.append((owner, name))
        self.undo.enter_context(register_optimizer_step_pre_hook(lambda *args: self._hooks[0](*args)))
        self.undo.enter_context(register_optimizer_step_post_hook(lambda *args: self._hooks[1](*args)))

    # Backward calls

    def _backward(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self.switch.in_backward or self.watcher.tracer.busy:
            return original(*args, **kwargs)
        given = dict(zip(("tensors", "gradient", "retain_graph", "create_graph"), args, strict=False)) | kwargs
        losses = [*self.backend.tensors_in([given.get("tensors")])]
        if self.on_backward:
            self.on_training()
            self.switch.aside(self.on_backward, losses)
        return self._differentiate(lambda: original(*args, **kwargs), losses, None, given)

    def _grad(self, original: Any, outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(inputs, Tensor | list | tuple | dict) and hasattr(inputs, "__iter__"):
            inputs = tuple(inputs)  # a generator can be read only once
        run = functools.partial(original, outputs, inputs, *args, **kwargs)
        given = dict(zip(("_", "retain_graph", "create_graph"), args, strict=False)) | kwargs
        if self.switch.in_backward or self.watcher.tracer.busy or private.in_transform() or given.get("create_graph"):
            return run()
        if not self._asks_for_weights(wanted := [*self.backend.tensors_in([inputs])]):
            return run()
        return self._differentiate(run, [*self.backend.tensors_in([outputs])], wanted, given)

    def _differentiate(
        self, run: Callable[[], Any], losses: list[Tensor], inputs: list[Tensor] | None, given: dict[str, Any]
    ) -> Any:
        if not losses or losses[0].is_meta or self._is_recording_cuda_graph():
            return run()
        return super()._differentiate(run, losses, inputs, given)

    def _is_recording_cuda_graph(self) -> bool:
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            self.watcher.header.unchecked["the steps in a CUDA graph"] = "its replays run no Python"
            return True
        return False

    # Steps

    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or self._is_recording_cuda_graph():
            return None
        self._forget_lost_step()
        if self._step:  # one optimizer that drives another
            return None
        self._step, self.switch.in_update = _step_frame(), True
        self.switch.settle()
        closure = kwargs.get("closure", args[1] if args[1:] else None)  # the first is the optimizer itself
        skipped = getattr(optimizer, "found_inf", None)
        reading = self._reading = self._safely(self.watcher.before_step, optimizer, callable(closure), skipped)
        if reading is None or not callable(closure):
            return None
        if "closure" in kwargs:
            return args, kwargs | {"closure": self._closure(closure, reading)}
        return (args[0], self._closure(closure, reading), *args[2:]), kwargs

    def _after_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if torch.compiler.is_compiling() or self._step is None or _step_frame() is not self._step:
            return
        reading, self._reading = self._reading, None
        self._finish_step(reading)

    def _scale(self, original: Any, scaler: Any, outputs: Any) -> Any:
        scaled = self.switch.aside(original, scaler, outputs)
        self._note_scaled(scaled, outputs, scaler.get_scale)
        return scaled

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
        self._note_mode(module)
        return result

    def _scheduled(self, original: Any, scheduler: Any, *args: Any, **kwargs: Any) -> None:
        original(scheduler, *args, **kwargs)
        self._safely(self._note_schedule, scheduler, self.watcher.sites.here())

    def _note_schedule(self, scheduler: Any, site: int | None) -> None:
        """The count begins with the step that its constructor takes."""
        self.backend.schedules[_innermost(scheduler.optimizer)] = [type(scheduler).__name__, site, 1]

    def _scheduler_step(self, original: Any, scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        self._safely(self._advance, scheduler)
        return original(scheduler, *args, **kwargs)

    def _advance(self, scheduler: Any) -> None:
        optimizer = _innermost(scheduler.optimizer)
        if schedule := self.backend.schedules.get(optimizer):
            schedule[2] += 1
            self.watcher.census.rescheduled(optimizer, schedule[2])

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


def _step_frame() -> FrameType | None:
    """That of the function in torch which calls the hooks."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code.co_name != "wrapper":
        frame = frame.f_back
    return frame


def _innermost(optimizer: Any) -> Any:
    """Accelerate wraps an optimizer in another."""
    return vars(optimizer).get("optimizer", optimizer)

"""Attach the watcher to a framework, and detach it again. Whatever fails in the watcher, the user's call goes on."""

from __future__ import annotations

import functools
import os
import sys
import threading
import traceback
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

from .autograd import BackwardRun
from .backend import Module, Optimizer, Tensor
from .endings import note_ending
from .gauge import Reading
from .habits import Habits
from .switch import Switch
from .watcher import Watcher

_ABSENT = object()
_attached: weakref.WeakSet[Attachment] = weakref.WeakSet()


class Attachment(ABC):
    def __init__(self, watcher: Watcher, switch: Callable[[Watcher, Habits], Switch]) -> None:
        self.watcher, self.habits, self.backend = watcher, Habits(watcher), watcher.backend
        self.switch, self._safely = switch(watcher, self.habits), watcher.safely
        watcher.tracer.listen = self.habits.heard
        self.on_training: Callable[[], None] = lambda: None  # told of each new optimizer and each backward call
        self.undo = ExitStack()
        self._step: FrameType | None = None  # the frame around a running step

    @abstractmethod
    def _patch(self) -> None: ...

    @abstractmethod
    def keep_step(self, path: str, call: int, then_stop: bool) -> None:
        """Save the step of that backward call with its tensors."""

    def start(self) -> None:
        self._patch()
        _attached.add(self)
        self.switch.is_on = True
        self.switch.settle()

    def stop(self, error: BaseException | None) -> None:
        """`error` is what ended the run, if anything did."""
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
        self.undo.close()

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        original, own, switch = getattr(owner, name), vars(owner).get(name, _ABSENT), self.switch

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            if switch.is_compiling() or not switch.is_on:
                return original(*args, **kwargs)
            return around(original, *args, **kwargs)

        setattr(owner, name, wrapped)
        self.undo.callback(lambda: delattr(owner, name) if own is _ABSENT else setattr(owner, name, own))

    def _asks_for_weights(self, wanted: list[Tensor]) -> bool:
        """Otherwise a call of grad() is a part of the forward pass, or an attack on the input."""
        numbers, kind = self.watcher.census.numbers, self.backend.parameter_type
        return any(isinstance(each, kind) or numbers.get(each) is not None for each in wanted)

    def _differentiate(
        self, run: Callable[[], Any], losses: list[Tensor], inputs: list[Tensor] | None, given: dict[str, Any]
    ) -> Any:
        watcher, switch = self.watcher, self.switch
        retains = given.get("create_graph") if given.get("retain_graph") is None else given["retain_graph"]
        self._forget_lost_step()
        self.on_training()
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

    def _forget_lost_step(self) -> None:
        """A step that raised has never been finished."""
        if self._step and all(frame is not self._step for frame, _ in traceback.walk_stack(sys._getframe(1))):
            self._step, self.switch.in_update = None, False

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

    def _finish_step(self, reading: Reading | None) -> None:
        try:
            if reading is not None:
                if not reading.marks:  # it never called its closure
                    self._safely(self.watcher.gradients_ready, reading)
                self._safely(self.watcher.after_step, reading, self.switch.in_backward)
                self.habits.stepped(reading.panel.numbers, reading.marks)
        finally:
            self._step, self.switch.in_update = None, False
            self.switch.settle()

    def _clear(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self.watcher.note_call("clear")
        return self.switch.aside(original, *args, **kwargs)

    def _note_scaled(self, scaled: Any, loss: Any, scale: Callable[[], float]) -> None:
        if isinstance(scaled, self.backend.tensor_type) and scaled is not loss:
            self.watcher.scaled = id(scaled), loss, scale
            if self.watcher.attention.tracing:
                self._safely(self.watcher.tracer.alias, scaled, loss)

    def _unscale(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._safely(self.watcher.note_call, "unscale")
        return self.switch.aside(original, *args, **kwargs)

    def _note_mode(self, module: Module) -> None:
        self._safely(self.habits.mode_set, module, module.training)
        self.switch.settle()

    def _load(self, original: Any, module: Module, *args: Any, **kwargs: Any) -> Any:
        self._safely(self.habits.loaded, module)
        return original(module, *args, **kwargs)

    def _register(self, original: Any, module: Module, *args: Any, **kwargs: Any) -> Any:
        self._safely(self.habits.weight_made, module)
        self.switch.settle()
        return original(module, *args, **kwargs)

    def _built(self, original: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        self.on_training()
        original(optimizer, *args, **kwargs)
        if self.watcher.census.built.get(optimizer) is None:  # load_state_dict comes here too
            self.watcher.census.built[optimizer] = self.watcher.sites.here()

    def _replicated(self, original: Any, wrapper: Module, /, *args: Any, **kwargs: Any) -> None:
        self.switch.aside(original, wrapper, *args, **kwargs)
        self._safely(self.watcher.census.replicate, wrapper)


def _leave_child() -> None:
    """A forked process, such as a data loader's worker, is not watched."""
    for attachment in [*_attached]:
        attachment.detach()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_child)

"""Switch the tracer on and off, and keep it out of the code that it would disturb."""

from __future__ import annotations

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from ..tape import Entered
from .backend import Module
from .habits import Habits
from .watcher import Watcher


class Switch(ABC):
    """Call `settle` after changing a flag."""

    def __init__(self, watcher: Watcher, habits: Habits) -> None:
        self._watcher, self._tracer, self._habits, self._backend = watcher, watcher.tracer, habits, watcher.backend
        self.is_on = self.in_backward = self.in_update = False
        self.thread = threading.get_ident()
        self._aside = 0  # calls that are not traced, and are running now
        self._sees_calls = False
        self._module_call = vars(self._backend.module_type)["__call__"]

    @abstractmethod
    def _see_ops(self, wanted: bool) -> None: ...

    @abstractmethod
    def _region_name(self, module: Module) -> str:
        """For a module that is shown as one op."""

    @abstractmethod
    def is_compiling(self) -> bool:
        """Whether the code that runs is being turned into a program."""

    def settle(self) -> None:
        """Have modules' calls and ops seen, or not, as the moment needs."""
        if self._tracer.busy and self.is_on:
            return
        is_free = self.is_on and not (self._aside or self.in_backward or self.in_update)
        wants_ops = is_free and self._watcher.attention.auditing
        wants_calls = wants_ops or (is_free and self._habits.is_listening)
        if not (wants_calls or self._sees_calls):
            return
        if wants_calls != self._sees_calls:
            self._sees_calls = wants_calls
            self._backend.module_type.__call__ = self._calling() if wants_calls else self._module_call  # type: ignore[method-assign]
        self._see_ops(wants_ops)

    def aside(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call it untraced."""
        if not (self._watcher.attention.auditing or self._sees_calls):
            return function(*args, **kwargs)
        self._aside += 1
        self.settle()
        try:
            return function(*args, **kwargs)
        finally:
            self._aside -= 1
            self.settle()

    def region(self, name: str, function: Callable[..., Any], modules: list[Module], args: Any, kwargs: Any) -> Any:
        if not self._watcher.attention.tracing or self._aside or self._tracer.busy or self.in_backward:
            return self.aside(function, *args, **kwargs)

        def run(*args: Any, **kwargs: Any) -> Any:
            self._tracer.busy = False  # it may hold a whole step
            return function(*args, **kwargs)

        weights = [weight for module in modules for weight in module.parameters()]
        return self.aside(self._tracer.call, name, run, args, kwargs, weights)

    def _calling(self) -> Callable[..., Any]:
        original, watcher, habits, stack = self._module_call, self._watcher, self._habits, self._tracer.modules

        def call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if self.is_compiling() or threading.get_ident() != self.thread or self._tracer.busy:
                return original(module, *args, **kwargs)
            has_grad = self._backend.has_grad()
            if habits.is_listening:
                watcher.safely(habits.called, module, has_grad, not stack)
                self.settle()
            path = watcher.safely(self._enter, module, has_grad) if watcher.attention.tracing else ""
            stack.append((module, Entered(path or "", stack[-1][1] if stack else None)))
            try:
                if name := self._region_name(module):
                    return self.region(name, functools.partial(original, module), [module], args, kwargs)
                return original(module, *args, **kwargs)
            finally:
                stack.pop()

        return call

    def _enter(self, module: Module, has_grad: bool) -> str:
        stack, watcher = self._tracer.modules, self._watcher
        model, path = watcher.census.meet(module, stack[-1][1].path if stack else None)
        watcher.header.forward_passes += bool(model and has_grad and module.training and not stack)
        if watcher.header.forward_passes == 3 and not stack:  # there may never be a backward call
            watcher.census.refresh()
        is_bare = not stack and self._backend.unwrapped(module) is module
        if model and model.replicated and has_grad and is_bare and (site := watcher.sites.here()) is not None:
            watcher.bypasses.append(site)
        return path

    def note_compiled(self, remedy: str) -> str:
        reason = f"it is shown as one op; to look inside, {remedy}"
        self._watcher.header.unchecked.setdefault("the inside of compiled code", reason)
        return "compiled"

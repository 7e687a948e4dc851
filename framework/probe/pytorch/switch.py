"""Switch the tracer on and off, and keep it out of the code that it would disturb."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .. import private
from ..tape import Entered
from .habits import Habits
from .watcher import Watcher

# Under a mode these leave their fast path in eval mode, and its results differ in the last bits.
_FAST_IN_EVAL = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
_COMPILER_IS_OFF = "1" in (os.environ.get("TORCH_COMPILE_DISABLE"), os.environ.get("TORCHDYNAMO_DISABLE"))


class Switch:
    """Call `settle` after changing a flag."""

    def __init__(self, watcher: Watcher, habits: Habits) -> None:
        self._watcher, self._tracer, self._habits = watcher, watcher.tracer, habits
        self.is_on = self.in_backward = self.in_update = False
        self.thread = threading.get_ident()
        self._aside = 0  # calls that are not traced, and are running now
        self._sees_calls = False
        self._module_call = vars(nn.Module)["__call__"]

    def settle(self) -> None:
        """Put the tracer on torch's stack of modes, or take it off, as the moment needs."""
        if self._tracer.busy and self.is_on:
            return
        is_free = self.is_on and not (self._aside or self.in_backward or self.in_update)
        wants_mode = is_free and self._watcher.attention.auditing
        wants_calls = wants_mode or (is_free and self._habits.is_listening)
        if not (wants_calls or self._sees_calls):
            return
        if wants_calls != self._sees_calls:
            self._sees_calls = wants_calls
            nn.Module.__call__ = self._calling() if wants_calls else self._module_call  # type: ignore[method-assign]
        modes = private.modes()
        if wants_mode != any(each is self._tracer for each in modes):
            for _ in modes:
                private.pop_mode()
            others = [each for each in modes if each is not self._tracer]
            # Below the user's modes, which pop the top one when they end, but above set_default_device's.
            below = sum(hasattr(each, "old_device") for each in others[:1])
            for each in (*others[:below], *[self._tracer] * wants_mode, *others[below:]):
                private.push_mode(each)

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

    def as_one_op(self, compiled: Callable[..., Any], owner: Any) -> Callable[..., Any]:
        """The compiler would trace our mode, and compile again once the mode is gone."""

        @functools.wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not self.is_on or _COMPILER_IS_OFF:
                return compiled(*args, **kwargs)
            modules = [each for each in (owner, *args) if isinstance(each, nn.Module)]
            return self._region(self._note_compiled(), compiled, modules, args, kwargs)

        return call

    def _region(self, name: str, function: Callable[..., Any], modules: list[nn.Module], args: Any, kwargs: Any) -> Any:
        if not self._watcher.attention.tracing or self._aside or self._tracer.busy or self.in_backward:
            return self.aside(function, *args, **kwargs)

        def run(*args: Any, **kwargs: Any) -> Any:
            self._tracer.busy = False  # it may hold a whole step
            return function(*args, **kwargs)

        weights: list[Tensor] = [weight for module in modules for weight in module.parameters()]
        return self.aside(self._tracer.call, name, run, args, kwargs, weights)

    def _calling(self) -> Callable[..., Any]:
        original, watcher, habits, stack = self._module_call, self._watcher, self._habits, self._tracer.modules

        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or threading.get_ident() != self.thread or self._tracer.busy:
                return original(module, *args, **kwargs)
            has_grad = torch.is_grad_enabled()
            if habits.is_listening:
                watcher.safely(habits.called, module, has_grad, not stack)
                self.settle()
            path = watcher.safely(self._enter, module, has_grad) if watcher.attention.tracing else ""
            stack.append((module, Entered(path or "", stack[-1][1] if stack else None)))
            try:
                if isinstance(module, _FAST_IN_EVAL) and not module.training:
                    name = type(module).__name__
                elif isinstance(module, torch.jit.ScriptModule):
                    name = self._note_compiled("PYTORCH_JIT=0")
                elif private.is_compiled(module) and not _COMPILER_IS_OFF:
                    name = self._note_compiled()
                else:
                    return original(module, *args, **kwargs)
                return self._region(name, functools.partial(original, module), [module], args, kwargs)
            finally:
                stack.pop()

        return call

    def _enter(self, module: nn.Module, has_grad: bool) -> str:
        stack, watcher = self._tracer.modules, self._watcher
        model, path = watcher.census.meet(module, stack[-1][1].path if stack else None)
        watcher.header.forward_passes += bool(model and has_grad and module.training and not stack)
        if watcher.header.forward_passes == 3 and not stack:  # there may never be a backward call
            watcher.census.refresh()
        is_bare = not stack and not isinstance(module, DistributedDataParallel) and not private.is_compiled(module)
        if model and model.replicated and has_grad and is_bare and (site := watcher.sites.here()) is not None:
            watcher.bypasses.append(site)
        return path

    def _note_compiled(self, setting: str = "TORCH_COMPILE_DISABLE=1") -> str:
        reason = f"it is shown as one op; to look inside, run with {setting}"
        self._watcher.header.unchecked.setdefault("the inside of compiled code", reason)
        return "compiled"

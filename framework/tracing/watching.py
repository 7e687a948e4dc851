"""Switch on everything that watches a step, and switch it off again."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import _SingleLevelFunction
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from framework.ir import InvalidArgumentError
from framework.ops.pytorch import private
from framework.tracing.calls import Calls

_one_at_a_time = threading.RLock()  # the patches below are the whole process's
_watching = threading.local()
_ABSENT = object()


@contextmanager
def patched(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    original = vars(owner).get(name, _ABSENT)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        delattr(owner, name) if original is _ABSENT else setattr(owner, name, original)


@contextmanager
def watching(calls: Calls) -> Iterator[None]:
    """Other threads pass through the patches unwatched."""
    if getattr(_watching, "calls", None) is not None:
        raise InvalidArgumentError("A step is being captured already, and captures cannot be nested.")
    with _one_at_a_time, ExitStack() as stack:
        stack.enter_context(patched(_watching, "calls", calls))
        # Neither of torch's modes sees these two. The base class catches an `apply` that was looked up earlier.
        stack.enter_context(patched(_SingleLevelFunction, "apply", classmethod(_apply)))
        stack.enter_context(patched(nn.Parameter, "__new__", staticmethod(_new_parameter)))
        stack.enter_context(register_module_forward_pre_hook(_enter_module))
        stack.enter_context(register_module_forward_hook(_leave_module, always_call=True))
        stack.enter_context(register_optimizer_step_pre_hook(_before_update))
        stack.enter_context(register_optimizer_step_post_hook(_after_update))
        if torch.backends.cudnn.is_available():  # its ops could be replayed on no other machine
            stack.callback(torch._C._set_cudnn_enabled, torch._C._get_cudnn_enabled())
            torch._C._set_cudnn_enabled(False)
        if private.COMPILER in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(calls)
        stack.enter_context(calls.recorder)
        yield


def _current() -> Calls | None:
    return getattr(_watching, "calls", None)


def _apply(function: Any, *args: Any, **kwargs: Any) -> Any:
    original, calls = super(_SingleLevelFunction, function).apply, _current()
    return calls.functions.apply(function, original, *args, **kwargs) if calls else original(*args, **kwargs)


_parameter_new = nn.Parameter.__new__


def _new_parameter(cls: Any, data: Tensor | None = None, requires_grad: bool = True) -> Any:
    parameter, calls = _parameter_new(cls, data, requires_grad), _current()
    if calls and data is not None and not calls.recorder.off:
        with calls.recorder.pause():
            if calls.aliases.is_tracked(data):
                calls.cut(parameter, data, "nn.Parameter()")
                if parameter in calls.aliases.holdings:
                    calls.rewrapped[parameter] = calls.aliases.read(parameter), calls.tape.constant(parameter)
    return parameter


def _enter_module(module: nn.Module, args: Any) -> None:
    if calls := _current():
        if args and isinstance(module, LazyModuleMixin) and module.has_uninitialized_params():
            with calls.recorder.pause():  # making the weights is no part of the step
                module.initialize_parameters(*args)
        calls.recorder.wake()
        calls.tape.modules.append(module)


def _leave_module(module: nn.Module, args: Any, result: Any) -> None:
    if (calls := _current()) and calls.tape.modules and calls.tape.modules[-1] is module:
        calls.tape.modules.pop()


def _before_update(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if calls := _current():
        calls.updates.begin(optimizer, has_closure=bool(args[1:] or kwargs.get("closure")))


def _after_update(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if calls := _current():
        calls.updates.end(optimizer)

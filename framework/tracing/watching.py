"""Switch on everything that watches a step, and switch it off again."""

from __future__ import annotations

import functools
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.autograd.function import FunctionCtx
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from framework.ir import InvalidArgumentError
from framework.probe import private
from framework.tracing.calls import Calls
from framework.tracing.shards import is_sharding
from framework.tracing.tape import RunningModule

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
        # Neither of torch's modes sees these. In torch 2.9 they do not see a direct call of autograd.backward either.
        _patch_functions(stack)
        stack.enter_context(patched(torch.autograd, "backward", _watched_backward(torch.autograd.backward)))
        for kind in _defining("scale", torch.amp.GradScaler):
            stack.enter_context(patched(kind, "scale", _watched_scale(kind.scale)))
        for kind in _defining("step", LRScheduler) if calls.recorder.undo else ():
            stack.enter_context(patched(kind, "step", _undone(kind.step)))
        stack.enter_context(patched(nn.Parameter, "__new__", staticmethod(_new_parameter)))
        stack.enter_context(register_module_forward_pre_hook(_enter_module))
        stack.enter_context(register_module_forward_hook(_leave_module, always_call=True))
        stack.enter_context(register_optimizer_step_pre_hook(_before_update))
        stack.enter_context(register_optimizer_step_post_hook(_after_update))
        if torch.backends.cudnn.is_available():  # its ops could be replayed on no other machine
            stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
            torch.backends.cudnn.enabled = False
        # On CUDA, autograd would run hooks and custom functions on a thread of its own, where nothing is watched.
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        if private.COMPILER in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        else:
            stack.enter_context(patched(torch, "compile", _eager_compile(torch.compile, stack)))
        warnings.filterwarnings(
            "ignore", r"Using `torch.compile\(module\)` when there are global hooks"
        )  # they are ours
        stack.enter_context(calls)
        stack.enter_context(calls.recorder)
        yield
        calls.functions.settle()


def _current() -> Calls | None:
    return getattr(_watching, "calls", None)


def _eager_compile(original: Callable[..., Any], stack: ExitStack) -> Callable[..., Any]:
    """Importing the compiler takes seconds, so it is switched off only once the script asks for it."""

    def compile(*args: Any, **kwargs: Any) -> Any:
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        return original(*args, **kwargs)

    return compile


def _defining(method: str, base: type) -> list[Any]:
    """`base` and the classes derived from it, if they have that method of their own."""
    kinds: list[Any] = [base]
    for kind in kinds:
        kinds += [each for each in kind.__subclasses__() if each not in kinds]
    return [kind for kind in kinds if method in vars(kind)]


def _patch_functions(stack: ExitStack) -> None:
    """People often look `apply` up once and keep it, as in `reverse = Reversal.apply`, and that must be seen too."""
    base, own = private.function_base.target, vars(Function)["apply"]

    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        original = super(base, function).apply if isinstance(own, classmethod) else own.__get__(None, function)
        calls = _current()
        return calls.functions.apply(function, original, *args, **kwargs) if calls else original(*args, **kwargs)

    if isinstance(own, classmethod):  # it is written in Python, and goes on to the base class
        stack.enter_context(patched(base, "apply", classmethod(apply)))
        return
    stack.enter_context(patched(Function, "apply", classmethod(apply)))
    for function in _defining("forward", Function):
        stack.enter_context(patched(function, "forward", staticmethod(_watched_forward(function))))


def _watched_forward(function: Any) -> Callable[..., Any]:
    original = function.forward

    @functools.wraps(original)
    def forward(*args: Any, **kwargs: Any) -> Any:
        if calls := _current():
            takes_context = bool(args) and isinstance(args[0], FunctionCtx)
            return calls.functions.forward(function, functools.partial(original, **kwargs), args, takes_context)
        return original(*args, **kwargs)

    return forward


def _watched_backward(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def backward(*args: Any, **kwargs: Any) -> None:
        calls = _current()
        return calls.backward(original, args, kwargs) if calls else original(*args, **kwargs)

    return backward


def _watched_scale(original: Callable[..., Any]) -> Callable[..., Any]:
    def scale(scaler: Any, outputs: Any) -> Any:
        calls = _current()
        if calls and calls.recorder.undo:
            calls.recorder.undo.keep_attributes(scaler)
        scaled = original(scaler, outputs)
        if calls:
            calls.scalings.note(scaler, outputs, scaled)
        return scaled

    return scale


def _undone(original: Callable[..., Any]) -> Callable[..., Any]:
    def step(scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        if (calls := _current()) and calls.recorder.undo:
            calls.recorder.undo.keep_attributes(scheduler)
            calls.recorder.undo.keep_optimizer(scheduler.optimizer)
        return original(scheduler, *args, **kwargs)

    return step


_parameter_new = nn.Parameter.__new__


def _new_parameter(cls: Any, data: Tensor | None = None, requires_grad: bool = True) -> Any:
    parameter, calls = _parameter_new(cls, data, requires_grad), _current()
    if calls and data is not None and not calls.recorder.off and not is_sharding():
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
        calls.shards.look_at(module)
        calls.tape.inside = RunningModule(module, calls.tape.inside)


def _leave_module(module: nn.Module, args: Any, result: Any) -> None:
    if (calls := _current()) and calls.tape.inside and calls.tape.inside.module is module:
        calls.shards.look_at(module)
        calls.tape.inside = calls.tape.inside.caller


def _before_update(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> Any:
    calls = _current()
    if calls is None:
        return None
    calls.updates.begin(optimizer)
    if callable(kwargs.get("closure")):
        return args, kwargs | {"closure": calls.updates.recorded(optimizer, kwargs["closure"])}
    if args[1:] and callable(args[1]):  # the first is the optimizer itself
        return (args[0], calls.updates.recorded(optimizer, args[1]), *args[2:]), kwargs
    return None


def _after_update(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if calls := _current():
        calls.updates.end(optimizer)

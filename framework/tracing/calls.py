"""What torch does outside its ops: detaching, handing values to Python, switching autograd off, running backward."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from framework.probe import private
from framework.tracing.backward_calls import BackwardArguments, BackwardCall
from framework.tracing.freed import FreedNodes
from framework.tracing.functions import Functions, Recomputes
from framework.tracing.recorder import Recorder
from framework.tracing.round_trips import UNSEEN
from framework.tracing.scaling import Scalings
from framework.tracing.shards import Shards, is_sharding
from framework.tracing.tape import TapeValue
from framework.tracing.updates import Updates

Listener = Callable[[BackwardArguments], None]

_NUMBER_EXITS = {"item": ".item()", "__float__": "float()", "__int__": "int()"}
_ARRAY_EXITS = {"numpy": ".numpy()", "__array__": ".numpy()", "__dlpack__": "DLPack", "tolist": ".tolist()"}
_CONSTRUCTORS = {"tensor": 0, "as_tensor": 0, "asarray": 0, "new_tensor": 1, "new": 1}  # where their data is


class Calls(TorchFunctionMode):
    """`before_backward` is given the arguments of each backward call. It may raise to prevent it."""

    def __init__(
        self, recorder: Recorder, before_backward: Listener, before_grad: Listener = lambda arguments: None
    ) -> None:
        super().__init__()
        self.recorder, self.aliases, self.tape = recorder, recorder.aliases, recorder.tape
        self.functions, self.updates = Functions(recorder), Updates(recorder)
        self.freed, self.scalings = FreedNodes(), Scalings(recorder)
        self.shards = Shards()
        self.before_backward, self.before_grad = before_backward, before_grad
        self.failure: Exception | None = None  # what the last backward call raised
        self._in_backward = False
        # For nn.Parameter(tensor): the value as a cut, and as a new leaf.
        self.rewrapped: dict[Tensor, tuple[TapeValue, TapeValue]] = {}
        self._handlers: dict[str, Callable[..., Any]] = {
            **dict.fromkeys(("detach", "get data", "__deepcopy__"), self._detach),
            **dict.fromkeys((*_NUMBER_EXITS, *_ARRAY_EXITS), self._leave),
            **dict.fromkeys(("requires_grad_", "set requires_grad", "detach_"), self._set_requires_grad),
            **dict.fromkeys(("__repr__", "__format__"), self._print),
            "set data": self._set_data,
            "register_hook": self._register_hook,
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, round_trips, kwargs = self.recorder, self.recorder.round_trips, kwargs or {}
        self.functions.settle()
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            name = f"{name.strip('_')} {getattr(func.__self__, '__name__', '')}"
        if name == "backward":
            return self.backward(func, args, kwargs)
        if recorder.off:
            return func(*args, **kwargs)
        is_cast = name == "to" and torch.is_grad_enabled()  # of an input, for mixed precision
        if not is_cast and is_sharding():
            with recorder.pause():
                return func(*args, **kwargs)
        if func is torch.autograd.grad:
            arguments = BackwardArguments.of(args, kwargs, is_grad=True)
            if not self.functions.trying:
                self.before_grad(arguments)
            self._note_freeing(arguments)
        # torch.func's wrappers never reach the recorder, which sees the ops on the tensors inside them.
        if name in self._handlers and args and isinstance(args[0], Tensor) and not private.is_transformed(args[0]):
            with recorder.pause(), private.without_subclasses():
                return self._handlers[name](name, lambda: func(*args, **kwargs), *args)
        if func is private.grad_switch.target and torch.is_grad_enabled():
            recorder.no_grad_at = None if args[0] else self.tape.frames.here()
        recorder.call = name
        try:
            if name in _CONSTRUCTORS:
                round_trips.data = kwargs.get("data", next(iter(args[_CONSTRUCTORS[name] :]), UNSEEN))
                round_trips.wants_gradient = bool(kwargs.get("requires_grad"))
            else:
                with recorder.pause():
                    round_trips.note_operands([*args, *kwargs.values()], name)
            return func(*args, **kwargs)
        finally:
            recorder.call, round_trips.data, round_trips.wants_gradient = "", UNSEEN, False
            round_trips.operands.clear()
            round_trips.stray = None

    def cut(self, result: Tensor, tensor: Tensor, how: str, type: str = "torch.detach") -> None:
        """Note that `result` is `tensor` without its history."""
        if self.recorder.only_model and tensor not in self.aliases.holdings and not self.aliases.is_tracked(tensor):
            return
        value, cut = self.recorder.read(tensor), self.recorder.cut_here(how)
        if value.epoch < self.tape.epoch and value.producer:  # carried over from an earlier step: an input of this one
            self.aliases.holdings.pop(result, None)
            self.aliases.memory(result).owner = None
            return
        # Autograd notices a write through a detach(), and none through .data.
        counter = self.aliases.holdings[tensor].family.counter if how != ".data" else None
        self.aliases.bind(result, self.tape.cut(value, cut.how, type), counter, cut)

    def _detach(self, name: str, run: Any, tensor: Tensor, *rest: Any) -> Any:
        result = run()
        if name == "detach":
            self.cut(result, tensor, "detach()")
        else:
            self.cut(result, tensor, ".data", "torch.data")
        return result

    def _leave(self, name: str, run: Any, tensor: Tensor, *rest: Any) -> Any:
        result, round_trips = run(), self.recorder.round_trips
        if name in _NUMBER_EXITS:
            return round_trips.leave_as_number(tensor, result, _NUMBER_EXITS[name])
        round_trips.leave_as_array(tensor, _ARRAY_EXITS[name])
        if name != "tolist" and tensor in self.aliases.holdings:
            self.aliases.lend(tensor)
        if name != "tolist" and self.recorder.undo and not self.aliases.memory(tensor).made_in_step:
            self.recorder.undo.keep_contents(tensor)  # numpy can write to it
        return result

    def _set_requires_grad(self, name: str, run: Any, tensor: Tensor, *rest: Any) -> Any:
        had_history, required = tensor.grad_fn is not None, tensor.requires_grad
        if self.recorder.undo and not self.aliases.memory(tensor).made_in_step:
            self.recorder.undo.keep_tensor(tensor)
        if required:
            self.aliases.read(tensor)  # as it was before
        result = run()
        if had_history and tensor.grad_fn is None:
            self.cut(tensor, tensor, "detach_()")
        elif required and not tensor.requires_grad:
            self.recorder.freezes[tensor] = self.tape.frames.here()
        return result

    def _print(self, name: str, run: Any, tensor: Tensor, *rest: Any) -> Any:
        if name == "__format__" and tensor in self.aliases.holdings:  # the text may be read as a number again
            self.recorder.round_trips.note_exit(self.aliases.holdings[tensor].value, "formatting")
        return run()

    def _set_data(self, name: str, run: Any, tensor: Tensor, new: Tensor) -> None:
        if self.recorder.undo and not self.aliases.memory(tensor).made_in_step:
            self.recorder.undo.keep_tensor(tensor)
        if torch.nn.parameter.is_lazy(tensor) or tensor.shape != new.shape:
            run()
            self.aliases.holdings.pop(tensor, None)
            return
        old, value = self.aliases.read(tensor), self.recorder.read(new)
        run()
        if value.stop is None:
            value = self.tape.cut(value, "an assignment to .data", "torch.data")
        if tensor.requires_grad:
            value = self.tape.derive(
                "torch.overwrite", new, {"self": old, "value": value}, args={"keeps_history": True}
            )
        self.aliases.rebind(tensor, value)

    def _register_hook(self, name: str, run: Any, tensor: Tensor, *rest: Any) -> Any:
        handle = run()
        self.functions.watch_hooks(self.aliases.read(tensor), tensor)
        return handle

    def backward(self, func: Any, args: Any, kwargs: Any) -> None:
        if self.functions.trying:
            raise Recomputes
        if self._in_backward:  # Tensor.backward calls autograd.backward, and a checkpoint's backward calls it again
            return func(*args, **kwargs)
        self.functions.settle()
        arguments = BackwardArguments.of(args, kwargs)
        self.before_backward(arguments)
        self._note_freeing(arguments)
        self._in_backward = True
        try:
            with self.recorder.pause():
                func(*args, **kwargs)
        except Exception as error:
            self.failure = error
            raise
        finally:
            self._in_backward = False
        self.recorder.start_epoch()
        self.functions.forget_unreachable()
        self.rewrapped.clear()

    def call_on(self, loss: TapeValue, inputs: Iterable[Any] = ()) -> BackwardCall:
        """A backward call on `loss`, made now."""
        frozen = {tensor for tensor in self.recorder.freezes if not tensor.requires_grad}
        wanted = {tensor for tensor in inputs if isinstance(tensor, Tensor)}
        return BackwardCall(loss, self.tape.frames.here(), next(self.tape.clock), frozen, [*self.tape.records], wanted)

    def _note_freeing(self, arguments: BackwardArguments) -> None:
        if not arguments.retains and not self.recorder.off:
            with self.recorder.pause():
                self.freed.note_call(arguments.tensors, arguments.inputs, self.tape.frames.here())

"""Hand the calls of a Paddle training loop to the watcher."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import paddle
from paddle import Tensor, nn
from paddle.autograd import PyLayer
from paddle.jit.dy2static.program_translator import ProgramTranslator, StaticFunction
from paddle.nn.clip import ClipGradBase
from paddle.optimizer import Optimizer
from paddle.optimizer.lr import LRScheduler

from ..loop.attachment import Attachment
from ..loop.autograd import BackwardRun
from ..loop.census import Census, derived
from ..loop.gauge import Reading
from ..loop.identity import ByIdentity
from ..loop.orders import Orders
from ..loop.watcher import Watcher
from ..records import Header
from ..sites import Send, Sites
from .autograd import PaddleAutograd
from .backend import PaddleBackend, schedule_of, steps_of
from .keeper import keep_one_step
from .nans import Sentries
from .recorder import PaddleTracer
from .switch import PaddleSwitch

_OLDEST = (2, 6)
_UNCONVERTED = "call paddle.jit.enable_to_static(False) first, or use stopgrad capture"
_STATIC = "the script is in static mode, which runs no Python for an op; save its program and use stopgrad check"


class PaddleAttachment(Attachment):
    backend: PaddleBackend
    switch: PaddleSwitch

    def __init__(self, send: Send, header: Header, orders: Orders) -> None:
        if (0, 0) < (int(paddle.version.major), int(paddle.version.minor)) < _OLDEST:  # a build from source is 0.0
            raise RuntimeError(f"it has Paddle {paddle.__version__}, and watching needs 2.6 or later")
        sites, backend = Sites(send, orders.own), PaddleBackend()
        self.tracer = tracer = PaddleTracer(sites, Census(send, sites, backend), backend)
        self._sentries = sentries = Sentries(tracer)
        self.autograd = PaddleAutograd(tracer, sentries)
        watcher = Watcher(send, header, orders, tracer, self.autograd)
        super().__init__(watcher, functools.partial(PaddleSwitch, sentries=sentries))
        self.looks_into_static = False  # a to_static function is run as it is written
        self._stepping: set[type] = set()
        self._converted_at = ByIdentity()
        self._clipped: dict[int, Tensor] = {}  # in a step: the gradients that it goes on with, by their weight's id

    def keep_step(self, path: str, call: int, then_stop: bool) -> None:
        self.looks_into_static = then_stop
        keep_one_step(self.watcher, self.tracer, path, call, then_stop)

    def stop(self, error: BaseException | None) -> None:
        if not paddle.in_dynamic_mode() and not self.watcher.header.backward_calls:
            self.watcher.header.unchecked["the static program"] = _STATIC
        super().stop(error)

    def _patch(self) -> None:
        for owner, names, around in (
            (Tensor, "backward", self._backward),
            (paddle.autograd, "backward", self._backward),
            (paddle, "grad", self._grad),
            (paddle.autograd, "grad", self._grad),
            (Optimizer, "clear_grad", self._clear),
            (nn.Layer, "clear_gradients zero_grad", self._clear),
            (nn.Layer, "train eval", self._set_mode),
            (nn.Layer, "set_state_dict set_dict load_dict load_state_dict", self._load),
            (nn.Layer, "create_parameter", self._register),
            (LRScheduler, "__init__", self._scheduled),
            (ClipGradBase, "__call__", self._clip),
            (paddle.DataParallel, "__init__", self._replicated),
            (paddle.amp.AmpScaler, "scale", self._scale),
            (paddle.amp.AmpScaler, "_unscale", self._unscale),
            (StaticFunction, "__init__", self._convert),
            (StaticFunction, "__call__", self._call_converted),
            (paddle.jit, "save", self._translate),
        ):
            for name in names.split():
                if hasattr(owner, name):
                    self.wrap(owner, name, around)
        for kind in derived(Optimizer):
            self._patch_optimizer(kind)
        PyLayer.apply = classmethod(self._apply)
        self.undo.callback(delattr, PyLayer, "apply")

    def _patch_optimizer(self, kind: type) -> None:
        """Several override these without calling the base class."""
        if kind not in self._stepping and issubclass(kind, Optimizer):
            self._stepping.add(kind)
            for name, around in (("step", self._update), ("minimize", self._update), ("__init__", self._build)):
                if name in vars(kind):
                    self.wrap(kind, name, around)

    # Backward calls

    def _backward(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self.switch.in_backward or self.tracer.busy:
            return original(*args, **kwargs)
        given = dict(zip(("tensors", "gradient", "retain_graph"), args, strict=False)) | kwargs
        losses = [*self.backend.tensors_in([given.get("tensors")])]
        return (
            self._differentiate(lambda: original(*args, **kwargs), losses, None, given)
            if losses
            else original(*args, **kwargs)
        )

    def _grad(self, original: Any, outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(
            zip(("grad_outputs", "retain_graph", "create_graph", "only_inputs", "allow_unused"), args, strict=False)
        )
        given |= kwargs | ({"no_grad_vars": args[5]} if args[5:] else {})
        if self.switch.in_backward or self.tracer.busy:
            return original(outputs, inputs, **given)
        wanted, losses = [*self.backend.tensors_in([inputs])], [*self.backend.tensors_in([outputs])]
        if given.get("create_graph") or not losses or not self._asks_for_weights(wanted):
            try:
                return self.switch.region("grad", original, [], (outputs, inputs), given)
            except Exception as error:
                self._safely(
                    self.watcher.backward_raised, BackwardRun(losses, self.watcher.sites.here(), wanted, True), error
                )
                raise
        return self._differentiate(lambda: original(outputs, inputs, **given), losses, wanted, given)

    def _differentiate(
        self, run: Callable[[], Any], losses: list[Tensor], inputs: list[Tensor] | None, given: dict[str, Any]
    ) -> Any:
        try:
            return super()._differentiate(run, losses, inputs, given)
        finally:
            self._sentries.let_go()

    # Steps

    def _update(self, original: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        self._forget_lost_step()
        if self._step or self._safely(self.backend.held_by, optimizer) is None:  # one that drives another
            return original(optimizer, *args, **kwargs)
        if self._safely(_has_overflowed, optimizer):
            self._safely(self.watcher.step_skipped)
            return self.switch.aside(original, optimizer, *args, **kwargs)
        self._step, self.switch.in_update, self._clipped = sys._getframe(), True, {}
        self.switch.settle()
        closure = kwargs.get("closure", args[0] if args and not isinstance(args[0], Tensor) else None)
        reading = self._safely(self.watcher.before_step, optimizer, callable(closure))
        if reading and callable(closure):
            args, kwargs = (), {"closure": self._closure(closure, reading)}
        result = original(optimizer, *args, **kwargs)
        if reading:
            self._safely(self._note_update, optimizer, reading)
        self._finish_step(reading)
        return result

    def _clip(self, original: Any, clipper: Any, pairs: Any) -> Any:
        clipped = original(clipper, pairs)
        if self._step:
            self._clipped |= {id(weight): gradient for weight, gradient in clipped}
        return clipped

    def _note_update(self, optimizer: Optimizer, reading: Reading) -> None:
        clipped, self._clipped = self._clipped, {}
        if clipped and (weights := reading.panel.weights):
            used = [clipped.get(id(each), each._grad_ivar()) for each in weights]
            reading.norms, reading.marks = self.backend.gradients(weights, used)
        if schedule := schedule_of(optimizer):
            self.watcher.census.rescheduled(optimizer, steps_of(schedule))

    def _scale(self, original: Any, scaler: Any, var: Any) -> Any:
        scaled = self.switch.aside(original, scaler, var)
        self._note_scaled(scaled, var, lambda: float(scaler._scale))
        return scaled

    # Setting up

    def _build(self, original: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        for kind in type(optimizer).__mro__:
            self._patch_optimizer(kind)
        self._built(functools.partial(self.switch.aside, original), optimizer, *args, **kwargs)

    def _set_mode(self, original: Any, module: nn.Layer, *args: Any, **kwargs: Any) -> Any:
        result = original(module, *args, **kwargs)
        self._note_mode(module)
        return result

    def _scheduled(self, original: Any, scheduler: LRScheduler, *args: Any, **kwargs: Any) -> None:
        original(scheduler, *args, **kwargs)
        self.backend.scheduled_at[scheduler] = self.watcher.sites.here()

    # What is shown as one op

    def _apply(self, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
        original, tracer = super(PyLayer, kind).apply, self.tracer  # type: ignore[misc]
        if not self.switch.sees_ops or tracer.busy or not self.watcher.attention.tracing or self.switch.is_compiling():
            return original(*args, **kwargs)
        tracer.touched, name = [], "recompute" if "Recompute" in kind.__name__ else kind.__name__
        try:
            result = tracer.call(name, original, args, kwargs, [])
        finally:
            tracer.touched = None
        if tracer.keeper and tracer.recent and tracer.recent[-1].name == kind.__name__:
            tracer.keeper.look_into(tracer.recent[-1], kind, args, kwargs)
        return result

    def _convert(self, original: Any, function: StaticFunction, *args: Any, **kwargs: Any) -> None:
        original(function, *args, **kwargs)
        first = (
            site for other, site in self._converted_at.items() if other._dygraph_function is function._dygraph_function
        )
        self._converted_at[function] = next(first, self.watcher.sites.here())  # a method's is copied for each layer

    def _call_converted(self, original: Any, function: StaticFunction, *args: Any, **kwargs: Any) -> Any:
        tracer, outer, site = self.tracer, self.tracer.converted_at, self._converted_at.get(function)
        tracer.converted_at = self.watcher.sites.here() if site is None else site
        try:
            if self.looks_into_static or not ProgramTranslator().enable_to_static:
                tracer.converted_at = tracer.converted_at if self.looks_into_static else None
                return function.dygraph_function(*args, **kwargs)
            modules = [
                each
                for each in (getattr(function.dygraph_function, "__self__", None), *args)
                if isinstance(each, nn.Layer)
            ]
            run = functools.partial(self._translate, original, function)
            return self.switch.region(self.switch.note_compiled(_UNCONVERTED), run, modules, args, kwargs)
        finally:
            tracer.converted_at = outer

    def _translate(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        with self.switch.lifted():
            return self.switch.aside(original, *args, **kwargs)


def _has_overflowed(optimizer: Optimizer) -> bool:
    """A scaler tells the optimizer so, and calls its step all the same."""
    return bool(optimizer._get_auxiliary_var("found_inf"))

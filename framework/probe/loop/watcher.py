"""Follow the training loop: each backward call, each step, and what happens between them."""

from __future__ import annotations

import ctypes
import math
import platform
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import origins
from ..attention import Attention
from ..records import BY_HAND, CRASH, Event, Failure, Header, LastWords, SeenGraph, Snapshot, Update
from ..sites import Send
from . import gauge
from .autograd import Autograd, BackwardRun, Clue, Write
from .backend import Norms, Number, Optimizer, Tensor
from .gauge import Panel, Reading
from .graphs import TracedCall
from .nan_log import NanLog
from .orders import Enough, Orders
from .panels import Panels
from .tracer import Tracer

_BATCH, _PATIENCE = 64, 0.1  # the steps, and the seconds, for which numbers may wait on the device
_WITHOUT_STEP = 256  # after so many backward calls with no optimizer's step, each counts as one
_MOST_EVENTS = 2000
_FEWEST_STEPS = 20  # that a limit of time leaves a run


class Watcher:
    def __init__(self, send: Send, header: Header, orders: Orders, tracer: Tracer, autograd: Autograd) -> None:
        self.send, self.header, self.tracer, self._autograd = send, header, tracer, autograd
        self._orders, self._should_stop = orders, orders.should_stop
        self._first_step_at: float | None = None
        self.sites, self.census, self.backend = tracer.sites, tracer.census, tracer.backend
        self.attention = Attention(orders.trace_step)
        self.on_trace: Callable[[BackwardRun], None] | None = None  # told of each traced call, before it runs
        self.last_call: int | None = None  # the backward call after which the script is ended
        tracer.safely, header.dialect = self.safely, self.backend.dialect
        self.bypasses: list[int] = []
        self.scaled: tuple[int, Tensor, Callable[[], float]] | None = None  # a scaled loss's id, the loss, the scale
        self.failure: Failure | None = None  # of the last backward call that raised
        self.panels, self._nans = Panels(send, self.census, self.backend), NanLog(send)
        self._pending: list[Reading] = []
        self._losses: list[Number] = []
        self._clues: list[Clue] = []
        self._shapes: set[tuple[int, int]] = set()
        self._last_order: dict[int | None, int] = {}
        self._step_writes: dict[int, Write] = {}
        self._in_step: set[int] = set()  # the optimizers that have stepped since the last backward call
        self._calls: list[Any] = []  # of this iteration
        self._events = self._graphs = self._unstepped = 0
        self._last_event: Event | None = None
        self._forward_noted = -1, -1
        self._last_flush, self._next_snapshot = 0.0, 1
        self._asked = 0  # how many graphs and NaNs had been sent when `should_stop` was last asked
        self._left_word = False
        self.updates_made = 0

    @property
    def step(self) -> int:
        """The number of the step that is being prepared."""
        return self.header.steps + 1

    def safely(self, work: Callable[..., Any], *args: Any) -> Any:
        try:
            return self.backend.unseen(work, args)
        except Exception as error:  # whatever is wrong here, the user's call must not suffer
            self._fault(error)
            return None

    def _fault(self, error: Exception) -> None:
        reason = f"stopgrad itself failed at step {self.step} ({type(error).__name__}: {str(error)[:200]})"
        self.header.unchecked.setdefault("part of the run", reason)

    def before_backward(self, call: BackwardRun) -> None:
        attention, loss = self.attention, call.losses[0]
        self._finish_by_hand()
        if self._has_enough():
            raise Enough
        if self.scaled and self.scaled[0] == id(loss):
            _, loss, call.scale = self.scaled
        self.scaled = None
        if attention.auditing:
            self._autograd.look_behind(call)
            if not self.header.backward_calls:
                self.census.refresh()
        if attention.tracing:
            call.traced = TracedCall(self.tracer, self._autograd, call, self._last_order.get(call.site, 0))
        elif clue := self._autograd.clue(call):
            self._clues.append(clue)
        weights = self.panels.weights()
        if attention.auditing and weights:
            call.before = self.backend.gradients(weights)
        attention.notice((call.site, self._autograd.size(call), tuple(map(self.backend.is_live, weights))), traced=True)
        self._begin_by_hand(call.site, weights)
        self._read_loss(call, loss)
        if attention.auditing and self.backend.backward_may_crash:
            self._leave_word(call)
        if call.traced and self.on_trace:
            self.on_trace(call)

    def after_backward(self, call: BackwardRun, returned: Sequence[Tensor | None] | None = None) -> None:
        attention, header = self.attention, self.header
        self._take_word_back()
        given = {} if returned is None else dict(zip(map(id, call.inputs or ()), returned, strict=False))

        def measure(weights: list[Tensor]) -> Norms:
            return self.backend.gradients(
                weights, None if returned is None else [given.get(id(each)) for each in weights]
            )

        if self.panels.open is not None and (weights := self.panels.open.panel.weights):
            self.panels.open.norms, self.panels.open.marks = measure(weights)
            if attention.auditing and not self.census.updaters:
                self.panels.open.direction = self.panels.open.panel.sampler.take_gradients(weights)
        if attention.auditing:
            before, after = self._by_weight(call.before), self._by_weight(measure(self.panels.weights()))
            kind, others = "backward" if returned is None else "grad", self._autograd.serves_others(call)
            self.event(Event(kind, self.step, call.site, None, before, after, [], others, call.scale()))
            if call.traced is not None:
                self._finish_trace(call, call.traced, after)
        header.backward_calls, header.backward_site = header.backward_calls + 1, call.site
        self._calls.append(call.site)
        self._unstepped += 1
        was_tracing, was_auditing = attention.tracing, attention.auditing
        attention.after_backward(
            call.site, self.step, len({number for _, number in self.census.optimizers.items()}) if was_auditing else 0
        )
        self.tracer.recording = attention.tracing
        if attention.tracing:
            self.tracer.next_call()
        elif was_tracing:
            self.tracer.forget()
        if attention.auditing and not was_auditing:
            self._events = 0
        if was_auditing:
            self.flush()
            if not attention.auditing:
                _hand_memory_back()
        if header.backward_calls == self.last_call:
            raise Enough
        self._maybe_stop()

    def backward_raised(self, call: BackwardRun, error: Exception) -> None:
        self._take_word_back()
        failure = self._failure(call, type(error).__name__, Failure.message_of(error))
        if call.traced is not None:
            self.census.refresh()
            failure.graph = self._send_graph(call, call.traced, {})
        self.failure = failure

    def before_step(self, optimizer: Optimizer, has_closure: bool, skipped: Number | None = None) -> Reading | None:
        number, panel = self.panels.of(optimizer)
        if panel is None or (weights := panel.weights) is None:
            return None
        if self.header.steps == 0 and self._next_snapshot == 1:
            self._snapshot()
        update = Update(0, number, panel.layout, self.sites.here(), None, None)
        reading = panel.begin(update, weights, self.attention.auditing)
        reading.rate, reading.skipped = self.backend.rate(optimizer), skipped
        if not has_closure:
            self.gradients_ready(reading, weights)
        return reading

    def gradients_ready(self, reading: Reading, weights: list[Tensor] | None = None) -> None:
        """The optimizer is about to use them."""
        reading.norms, reading.marks = self.backend.gradients(weights or reading.panel.weights or [])
        looks_now = self._should_stop is not None or isinstance(reading.norms, np.ndarray)  # those cost no wait
        if not looks_now or reading.norms is None or np.isfinite(self.backend.fetch([reading.norms])).all():
            return
        if not self._nans.kinds:
            self.flush()  # an earlier step may hold the cause
        if reading.skipped is None or not reading.skipped.any():
            reading.update.step = self.step
            self._nans.in_gradient(reading, self._clues, self._by_weight((reading.norms, reading.marks), reading.panel))
            self._maybe_stop()

    def after_step(self, reading: Reading, in_backward: bool) -> None:
        update, header, weights = reading.update, self.header, reading.panel.weights
        if weights is None or not reading.marks:
            return
        reading.panel.end(reading, weights)
        if self._unstepped or not header.steps or update.optimizer in self._in_step:
            header.steps += 1
            self._in_step.clear()
            self.attention.notice(tuple(dict.fromkeys([*self._calls, update.site])))
            self._calls.clear()
        self._in_step.add(update.optimizer)
        self.updates_made += 1
        update.step, self._unstepped = header.steps, 0
        reading.losses, reading.clues = self._losses, self._clues
        self._losses, self._clues = [], []
        self._pending.append(reading)
        self.attention.stepped(update.optimizer)
        if self.attention.auditing:
            used = self._by_weight((reading.norms, reading.marks), reading.panel)
            self.event(Event("step", header.steps, update.site, update.optimizer, before=used))
            self._step_writes |= dict.fromkeys(reading.panel.numbers, (next(self.tracer.clock), "step", update.site))
        self._after_update(self.backend.is_on_host(weights[0]))
        if not in_backward and self._has_enough():
            raise Enough

    def step_skipped(self) -> None:
        """By a scaler, because the gradients were not finite."""
        self.header.scaler_skips += 1
        self._losses, self._clues = [], []
        self.note_call("skip")

    def note_call(self, kind: str, weights: Sequence[int] = ()) -> None:
        """Any other call of the loop."""
        if kind == "clear" and len(self._calls) < _MOST_EVENTS:
            self._calls.append(kind)
        if not self.attention.auditing or not (self.header.backward_calls or self.header.steps):
            return
        site, last = self.sites.here(), self._last_event
        written = last.weights if last and (last.kind, last.site) == (kind, site) else None
        if written is None or (weights and len(written) < 4):
            self.event(Event(kind, self.step, site, weights=[*weights, *(written or ())]))

    def note_forward(self) -> None:
        """Of the ops with a gradient since the last backward call or step, the first stands for the forward pass."""
        now = self.header.backward_calls, self.header.steps
        if self.attention.auditing and self._forward_noted != now:
            self._forward_noted = now
            self.send("events", self.attention.look, Event("forward", self.step, self.sites.here()))

    def event(self, event: Event) -> None:
        self._events, self._last_event = self._events + 1, event
        if self._events <= _MOST_EVENTS:
            self.send("events", self.attention.look, event)

    def flush(self, also: Number | None = None) -> float | None:
        readings, self._pending, self._last_flush = self._pending, [], time.monotonic()
        measured, number = gauge.flush(self.backend, readings, also)
        for each in measured:
            self._nans.look_at(each)
            arrays = each.gradient, each.change, each.undone
            self.send(
                "updates", each.readings[0].panel.layout, ([reading.update for reading in each.readings], *arrays)
            )
        self.send("header", None, self.header)
        return number

    def close(self) -> None:
        self._finish_by_hand()
        self.census.close()
        self._snapshot()
        if (wanted := self.attention.wanted_step) and wanted > self.step:
            self.header.notes.append(f"Step {wanted} was to be traced, but the run ended before it.")
        if self.census.overflowed:
            self.header.unchecked["some weights"] = f"only the first {len(self.census.weights):,} were followed"
        self.flush()

    def _has_enough(self) -> bool:
        steps, seconds = self._orders.most_steps, self._orders.most_seconds
        if seconds is not None and self.header.steps:
            self._first_step_at = self._first_step_at or time.monotonic()
            if self.header.steps >= _FEWEST_STEPS and time.monotonic() > self._first_step_at + seconds:
                return True
        return steps is not None and self.header.steps >= steps

    def _after_update(self, reading_is_free: bool) -> None:
        if self.header.steps >= self._next_snapshot:
            self._snapshot()
        is_due = len(self._pending) >= _BATCH or time.monotonic() > self._last_flush + _PATIENCE
        if self.attention.auditing or (is_due and reading_is_free) or len(self._pending) >= 1000:
            self.flush()

    def _read_loss(self, call: BackwardRun, loss: Tensor) -> None:
        """On an accelerator, only the first loss of a step is read at once, along with the last step's numbers."""
        value = self.backend.mean(loss)
        if value is None:
            return
        if not isinstance(value, float) and not self._losses:
            value = self.flush(value)
        if len(self._losses) < _WITHOUT_STEP:
            self._losses.append(value)
        call.is_finite = not isinstance(value, float) or math.isfinite(value)
        if not call.is_finite and call.traced is None and "loss" not in self._nans.kinds:
            self.flush()  # an earlier step may hold the cause
            self._nans.in_loss(self.step, self._autograd.explain_loss(call, loss))
            if "loss" not in self._nans.kinds:
                self.attention.notice("nan", traced=True)

    def _finish_trace(self, call: BackwardRun, traced: TracedCall, gradients: dict[int, float]) -> None:
        self.census.refresh()
        is_bad = not all(map(math.isfinite, gradients.values()))
        shape = self.attention.look, traced.shape
        if shape not in self._shapes or ((is_bad or not call.is_finite) and not self._nans.kinds):
            self._shapes.add(shape)
            self._send_graph(call, traced, gradients)
            if not call.is_finite:
                self._nans.in_loss(self.step, origins.in_forward(traced.loss))
            elif is_bad:
                suspect = origins.in_backward(traced.ops)
                self._clues.append(lambda: suspect)
        self._autograd.learn(call)
        if not call.retains:
            traced.spend(call.site)
        self._last_order[call.site] = next(self.tracer.clock)
        self.bypasses.clear()

    def _graph(self, call: BackwardRun, traced: TracedCall, gradients: dict[int, float]) -> SeenGraph:
        graph = traced.graph(self.step, call.site, gradients, call.scale())
        graph.bypasses = [*dict.fromkeys(self.bypasses)]
        return graph

    def _send_graph(self, call: BackwardRun, traced: TracedCall, gradients: dict[int, float]) -> int:
        self._graphs += 1
        self.send("graphs", self._graphs, self._graph(call, traced, gradients))
        return self._graphs

    def _failure(self, call: BackwardRun, kind: str, message: str) -> Failure:
        failure = Failure(self.step, "backward", kind, message, call.site, previous=self.header.backward_site)
        self._autograd.blame(failure, call, self._step_writes)
        return failure

    def _leave_word(self, call: BackwardRun) -> None:
        """What to report if the process does not survive this call."""
        words = LastWords(self._failure(call, CRASH, ""))
        if call.traced and (self.attention.look, call.traced.shape) not in self._shapes:
            self.census.refresh()
            words.graph = self._graph(call, call.traced, {})
        self._left_word = True
        self.send("last_words", None, words)

    def _take_word_back(self) -> None:
        if self._left_word:
            self._left_word = False
            self.send("last_words", None, LastWords())

    def _maybe_stop(self) -> None:
        if self._should_stop and self._asked < self._graphs + len(self._nans.kinds):
            self._asked = self._graphs + len(self._nans.kinds)
            self.flush()
            if self._should_stop():
                raise Enough

    def _begin_by_hand(self, site: int | None, everyone: list[Tensor]) -> None:
        if (panel := self.panels.by_hand(everyone)) and (weights := panel.weights):
            if self._next_snapshot == 1:
                self._snapshot()
            self.panels.open = panel.begin(Update(self.step, BY_HAND, panel.layout, site, None, None), weights)

    def _finish_by_hand(self) -> None:
        reading, self.panels.open = self.panels.open, None
        weights = reading.panel.weights if reading and reading.marks else None
        if reading and weights:
            reading.panel.end(reading, weights)
            reading.losses, reading.clues = self._losses[-1:], self._clues[-1:]
            self._pending.append(reading)
        if self._unstepped and (not self.census.updaters or self._unstepped > _WITHOUT_STEP):
            self.header.steps += 1
            self._losses, self._clues, self._calls = [], [], []
        if weights or not self.census.updaters:
            self._after_update(not weights or self.backend.is_on_host(weights[0]))

    def _by_weight(self, measured: Norms, panel: Panel | None = None) -> dict[int, float]:
        panel = panel or self.panels.everyone
        if measured[0] is None or panel is None:
            return {}
        present = (number for number, mark in zip(panel.numbers, measured[1], strict=False) if mark == 0)
        return dict(zip(present, measured[0].tolist(), strict=False))

    def _snapshot(self) -> None:
        self._next_snapshot = max(2, 2 * self.header.steps)
        digests = self.backend.digests({number: tensor for tensor, number in self.census.numbers.items()})
        self.send("snapshots", None, Snapshot(self.header.steps, digests))


def _hand_memory_back() -> None:
    """A trace leaves glibc's heap larger than training needs, and it would stay so."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

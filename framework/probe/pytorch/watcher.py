"""Follow the training loop: each backward call, each step, and what happens between them."""

from __future__ import annotations

import ctypes
import math
import platform
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from .. import origins, private
from ..attention import Attention
from ..records import BY_HAND, Event, Failure, Header, Snapshot, Update
from ..sites import Send, Sites
from . import gauge, graphs, nans
from .census import Census
from .gauge import Panel, Reading
from .nan_log import Clues, NanLog
from .panels import Panels
from .recorder import Tracer
from .tensors import digest, joined, nodes_behind, plain, unseen

_BATCH, _PATIENCE = 64, 0.1  # the steps, and the seconds, for which numbers may wait on the device
_WITHOUT_STEP = 256  # after so many backward calls with no optimizer's step, each counts as one
_MOST_EVENTS, _MOST_PATTERNS = 2000, 64


class Enough(BaseException):
    """Ends the script. It is no Exception, so that the script's own handlers let it pass."""


class BackwardRun:
    """One call of backward() or autograd.grad(), from just before it to just after."""

    def __init__(self, losses: list[Tensor], site: int | None, inputs: list[Tensor] | None, retains: bool) -> None:
        self.losses, self.site, self.retains = losses, site, retains
        self.inputs = inputs  # of autograd.grad, which returns the gradients and stores none
        self.nodes: list[Any] = []
        self.before: tuple[Tensor | None, list[float]] = None, []
        self.traced: graphs.TracedCall | None = None
        self.is_finite = True
        self.scale: Any = None


class Watcher:
    """`should_stop` is asked, under --fail-fast, whether what has been sent so far holds an error."""

    def __init__(
        self, send: Send, header: Header, own: str = "", most_steps: int | None = None, trace_step: int | None = None,
        should_stop: Callable[[], bool] | None = None,
    ) -> None:  # fmt: skip
        self.send, self.header, self._most_steps, self._should_stop = send, header, most_steps, should_stop
        self.sites = Sites(send, own)
        self.census = Census(send, self.sites)
        self.attention = Attention(trace_step)
        self.tracer = Tracer(self.sites, self.census, lambda *what: self.listen(*what), self.safely)
        self.listen: Callable[..., None] = lambda *what: None
        self.bypasses: list[int] = []
        self.scaled: tuple[int, Tensor, Any] | None = None  # the id of a scaled loss, the loss, and its scaler
        self.failure: Failure | None = None  # of the last backward call that raised
        self.panels, self._nans = Panels(send, self.census), NanLog(send)
        self._pending: list[Reading] = []
        self._losses: list[Tensor | float] = []
        self._clues: Clues = []
        self._patterns: dict[int | None, nans.Pattern] = {}
        self._shapes: set[tuple[int, int]] = set()
        self._last_order: dict[int | None, int] = {}
        self._step_writes: dict[int, tuple[int, str, int | None]] = {}
        self._in_step: set[int] = set()  # the optimizers that have stepped since the last backward call
        self._calls: list[Any] = []  # of this iteration
        self._events = self._graphs = self._nodes_made = self._unstepped = 0
        self._last_event: Event | None = None
        self._forward_noted = -1, -1
        self._last_flush, self._next_snapshot = 0.0, 1
        self._asked = 0  # how many graphs and NaNs had been sent when `should_stop` was last asked
        self.updates_made = 0

    @property
    def step(self) -> int:
        """The number of the step that is being prepared."""
        return self.header.steps + 1

    def safely(self, work: Callable[..., Any], *args: Any) -> Any:
        try:
            return unseen(work, args)
        except Exception as error:  # whatever is wrong here, the user's call must not suffer
            self._fault(error)
            return None

    def _fault(self, error: Exception) -> None:
        reason = f"stopgrad itself failed at step {self.step} ({type(error).__name__}: {str(error)[:200]})"
        self.header.unchecked.setdefault("part of the run", reason)

    def before_backward(self, call: BackwardRun) -> None:
        attention, loss = self.attention, call.losses[0]
        self._finish_by_hand()
        if self._most_steps is not None and self.header.steps >= self._most_steps:
            raise Enough
        if self.scaled and self.scaled[0] == id(loss):
            _, loss, call.scale = self.scaled
        self.scaled = None
        if attention.auditing:
            call.nodes = nodes_behind([each.grad_fn for each in call.losses])
            self._count_weights(call)
        if attention.tracing:
            call.traced = graphs.TracedCall(self.tracer, call.losses, call.nodes, self._last_order.get(call.site, 0))
        elif (pattern := self._patterns.get(call.site)) and call.losses[0].grad_fn is not None:
            self._clues.append(pattern.hook(call.losses[0].grad_fn))
        weights = self.panels.weights()
        if attention.auditing and weights:
            call.before = gauge.gradients(weights)
        nodes = private.next_sequence_nr()
        made, self._nodes_made = nodes - self._nodes_made, nodes
        attention.notice((call.site, made, tuple([each.requires_grad for each in weights])), traced=True)
        self._begin_by_hand(call.site, weights)
        self._read_loss(call, loss)

    def after_backward(self, call: BackwardRun, returned: Sequence[Tensor | None] | None = None) -> None:
        attention, header = self.attention, self.header
        given = {} if returned is None else dict(zip(map(id, call.inputs or ()), returned, strict=False))

        def measure(weights: list[Tensor]) -> tuple[Tensor | None, list[float]]:
            return gauge.gradients(weights, None if returned is None else [given.get(id(each)) for each in weights])

        if self.panels.open is not None and (weights := self.panels.open.panel.weights):
            self.panels.open.norms, self.panels.open.marks = measure(weights)
            if attention.auditing and not self.census.updaters:
                self.panels.open.direction = self.panels.open.panel.sample_gradients(weights)
        if attention.auditing:
            before, after = self._by_weight(call.before), self._by_weight(measure(self.panels.weights()))
            kind, scale = "backward" if returned is None else "grad", call.scale.get_scale() if call.scale else 1.0
            others = any(map(self._serves_another, call.nodes))
            self.event(Event(kind, self.step, call.site, None, before, after, [], others, scale))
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
        self._maybe_stop()

    def backward_raised(self, call: BackwardRun, error: Exception) -> None:
        failure = Failure(self.step, "backward", type(error).__name__, Failure.message_of(error), call.site)
        failure.previous = self.header.backward_site
        nodes = call.nodes or nodes_behind([each.grad_fn for each in call.losses])
        graphs.blame(failure, nodes, self.tracer.entered, self._step_writes)
        if call.traced is not None:
            self.census.refresh()
            failure.graph = self._send_graph(call, call.traced, {})
        self.failure = failure

    def before_step(self, optimizer: Optimizer, has_closure: bool) -> Reading | None:
        weights = [each for group in optimizer.param_groups for each in group["params"]]
        number, panel = self.panels.of(optimizer, weights)
        if panel is None:
            return None
        if self.header.steps == 0 and self._next_snapshot == 1:
            self._snapshot()
        update = Update(0, number, panel.layout, self.sites.here(), None, None)
        reading = panel.begin(update, weights, self.attention.auditing)
        rates = [group.get("lr") for group in optimizer.param_groups]
        reading.rate = (
            rates[0].clone()
            if isinstance(rates[0], Tensor)
            else max((float(each) for each in rates if each is not None), default=None)
        )
        reading.skipped = getattr(optimizer, "found_inf", None)
        if not has_closure:
            self.gradients_ready(reading, weights)
        return reading

    def gradients_ready(self, reading: Reading, weights: list[Tensor] | None = None) -> None:
        """The optimizer is about to use them."""
        reading.norms, reading.marks = gauge.gradients(weights or reading.panel.weights or [])
        if self._should_stop is None or reading.norms is None or reading.norms.isfinite().all():
            return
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
        self._after_update(weights[0].is_cpu)
        if self._most_steps is not None and header.steps >= self._most_steps and not in_backward:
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

    def flush(self, also: Tensor | None = None) -> float | None:
        readings, self._pending, self._last_flush = self._pending, [], time.monotonic()
        measured, number = gauge.flush(readings, also)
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

    def _after_update(self, reading_is_free: bool) -> None:
        if self.header.steps >= self._next_snapshot:
            self._snapshot()
        is_due = len(self._pending) >= _BATCH or time.monotonic() > self._last_flush + _PATIENCE
        if self.attention.auditing or (is_due and reading_is_free) or len(self._pending) >= 1000:
            self.flush()

    def _read_loss(self, call: BackwardRun, loss: Tensor) -> None:
        """On an accelerator, only the first loss of a step is read at once, along with the last step's numbers."""
        numbers = plain(loss)
        if numbers is None or not numbers.numel():
            return
        numbers = numbers if numbers.numel() == 1 else numbers.mean()
        value: Any = numbers.item() if numbers.is_cpu else numbers.clone() if self._losses else self.flush(numbers)
        if len(self._losses) < _WITHOUT_STEP:
            self._losses.append(value)
        call.is_finite = not isinstance(value, float) or math.isfinite(value)
        if not call.is_finite and call.traced is None and "loss" not in self._nans.kinds:
            self.flush()  # an earlier step may hold the cause
            self._nans.in_loss(self.step, nans.in_loss(loss, self._patterns.get(call.site)))
            if "loss" not in self._nans.kinds:
                self.attention.notice("nan", traced=True)

    def _finish_trace(self, call: BackwardRun, traced: graphs.TracedCall, gradients: dict[int, float]) -> None:
        self.census.refresh()
        is_bad = not all(map(math.isfinite, gradients.values()))
        shape = self.attention.look, traced.shape
        if shape not in self._shapes or ((is_bad or not call.is_finite) and not self._nans.kinds):
            self._shapes.add(shape)
            self._send_graph(call, traced, gradients)
            if not call.is_finite:
                self._nans.in_loss(self.step, origins.in_forward(traced.loss))
            elif is_bad:
                self._clues.append(origins.in_backward(traced.ops))
        if len(self._patterns) < _MOST_PATTERNS or call.site in self._patterns:
            self._patterns[call.site] = nans.Pattern(call.nodes)
        if not call.retains:
            traced.spend(call.site)
        self._last_order[call.site] = next(self.tracer.clock)
        self.bypasses.clear()

    def _send_graph(self, call: BackwardRun, traced: graphs.TracedCall, gradients: dict[int, float]) -> int:
        graph = traced.graph(self.step, call.site, gradients, call.scale.get_scale() if call.scale else 1.0)
        graph.bypasses = [*dict.fromkeys(self.bypasses)]
        self._graphs += 1
        self.send("graphs", self._graphs, graph)
        return self._graphs

    def _maybe_stop(self) -> None:
        if self._should_stop and self._asked < self._graphs + self._nans.count:
            self._asked = self._graphs + self._nans.count
            self.flush()
            if self._should_stop():
                raise Enough

    def _serves_another(self, node: Any) -> bool:
        """It hands a gradient to an input, or to a module's backward hook."""
        leaf = getattr(node, "variable", None)
        if leaf is None:
            return type(node).__name__.startswith("BackwardHook")
        return not isinstance(leaf, torch.nn.Parameter) and self.census.numbers.get(leaf) is None

    def _count_weights(self, call: BackwardRun) -> None:
        """Also those that only a compiled region reads."""
        for node in call.nodes:
            leaf = getattr(node, "variable", None)
            if (
                isinstance(leaf, torch.nn.Parameter)
                and self.tracer.values.get(leaf) is None
                and not self.census.is_sharded
            ):
                self.census.number(leaf)
        if not self.header.backward_calls:
            self.census.refresh()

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
            self._after_update(not weights or weights[0].is_cpu)

    def _by_weight(self, measured: tuple[Tensor | None, list[float]], panel: Panel | None = None) -> dict[int, float]:
        panel = panel or self.panels.everyone
        if measured[0] is None or panel is None:
            return {}
        present = (number for number, mark in zip(panel.numbers, measured[1], strict=False) if mark == 0)
        return dict(zip(present, measured[0].tolist(), strict=False))

    def _snapshot(self) -> None:
        self._next_snapshot = max(2, 2 * self.header.steps)
        sums = {number: each for tensor, number in self.census.numbers.items() if (each := digest(tensor)) is not None}
        digests = joined([each.int() for each in sums.values()], torch.stack).tolist() if sums else []
        self.send("snapshots", None, Snapshot(self.header.steps, dict(zip(sums, digests, strict=True))))


def _hand_memory_back() -> None:
    """A trace leaves glibc's heap larger than training needs, and it would stay so."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

"""Write every aten op that runs onto the tape."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from framework.ir import GradState, Source, Stop
from framework.ops.pytorch.arguments import encode
from framework.ops.pytorch.description import reads_only_shape
from framework.probe import private
from framework.tracing.aliases import Aliases
from framework.tracing.derivatives import DerivativeTrials
from framework.tracing.randomness import record_random
from framework.tracing.round_trips import RoundTrips
from framework.tracing.schemas import Schema, decomposed, is_flat, kind_of, schema_of
from framework.tracing.state import Undo
from framework.tracing.tape import Detachment, Record, Tape, TapeSlots, TapeValue, as_list

_PLACEMENT = ("device", "pin_memory", "layout", "non_blocking", "generator")
_STATISTICS = ("running_mean", "running_var")
_DENSE = {
    "aten._sparse_addmm": "aten.addmm",
    "aten._efficientzerotensor": "aten.zeros",
}  # a replay has only dense tensors
_NO_GRAPH = "autograd.grad() without create_graph=True"


class Recorder(private.plain_dispatch_mode()):  # type: ignore[misc]
    """With `only_model`, ops on mere data outside any module are not recorded; their results become inputs."""

    def __init__(self, tape: Tape, undo: Undo | None = None, only_model: bool = False) -> None:
        super().__init__()
        self.tape, self.undo, self.only_model = tape, undo, only_model
        self.aliases, self.trials = Aliases(tape), DerivativeTrials()
        self.round_trips = RoundTrips(tape, self.aliases)
        self.paused = False
        self.sleeps_until: int | None = None  # an epoch: nothing is recorded before the model runs in it
        self.call = ""  # the torch function that the user's code is in
        self.function_depth = 0  # autograd is off inside a custom Function, but that is no cut
        self.no_grad_at: Source | None = None
        self.freezes: dict[Tensor, Source | None] = {}  # weights that trained, and where the step froze them
        self._forward: dict[int, Record] = {}  # by the sequence number of autograd's node

    @property
    def off(self) -> bool:
        return self.paused or self.sleeps_until is not None

    def wake(self) -> None:
        if self.sleeps_until is not None and self.tape.epoch >= self.sleeps_until and not self.paused:
            self.sleeps_until = None

    @contextmanager
    def pause(self, paused: bool = True) -> Iterator[None]:
        before, self.paused = self.paused, paused
        try:
            yield
        finally:
            self.paused = before

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema, kwargs = schema_of(func), kwargs or {}
        if schema.is_composite and not self.off:
            with self:
                return decomposed(schema, args, kwargs)
        with private.without_function_modes():
            given = dict(zip(schema.arguments, args, strict=False)) | kwargs
            self._keep_for_undo(schema, given)
            if self.sleeps_until is not None and _uses_weight(schema, given):
                self.wake()
            if not self.off and self._matters(schema, given):
                return self._run(schema, given, lambda: func(*args, **kwargs))
            return func(*args, **kwargs)

    def read(self, tensor: Tensor) -> TapeValue:
        value = self.aliases.read(tensor)
        if self.freezes and not tensor.requires_grad and tensor in self.freezes:
            return self.tape.cut(value, "requires_grad_(False)", "torch.requires_grad", self.freezes[tensor])
        if tensor.requires_grad and value.tensor is tensor:
            value.live = True  # it may have been frozen when it was first read
        return value

    def cut_here(self, how: str) -> Detachment:
        for function, file, word in (
            ("deepcopy", "copy.py", "copy.deepcopy()"),
            ("state_dict", "module.py", "state_dict()"),
        ):
            if self.tape.frames.inside(function, file):
                how = word
        return Detachment(how, self.tape.frames.here())

    def stop_in_force(self) -> Stop | None:
        """Why autograd is not recording, if it is not."""
        if torch.is_grad_enabled() or self.function_depth:
            return None
        if torch.is_inference_mode_enabled():
            return Stop("inference_mode", f"inference_mode at {self.no_grad_at}")
        if private.running_node() is not None:
            return Stop(_NO_GRAPH, str(self.tape.frames.here()))
        return Stop("no_grad", f"no_grad at {self.no_grad_at or self.tape.frames.here()}")

    def _matters(self, schema: Schema, given: dict[str, Any]) -> bool:
        tensors = [tensor for value in given.values() for tensor in _tensors(value)]
        if any(tensor.is_meta or private.local_part(tensor) is not tensor for tensor in tensors):
            return False  # torch is only working out a shape, or a shard is being set up
        if not self.only_model or self.tape.inside or self.round_trips.operands or schema.name == "lift_fresh":
            return True
        if self.round_trips.stray or any(self.aliases.is_stray(tensor) for tensor in tensors):
            return True
        written = (tensor for name in schema.written for tensor in _tensors(given[name]))
        if any(self.aliases.memory(tensor).owner for tensor in written):
            return True
        return any(self.aliases.is_tracked(tensor) for tensor in tensors)

    def _keep_for_undo(self, schema: Schema, given: dict[str, Any]) -> None:
        if self.undo is None:
            return
        for name in () if schema.only_reshapes else (*schema.written, *_statistics(given)):
            for tensor in _tensors(given.get(name)):
                if not self.aliases.memory(tensor).made_in_step:
                    self.undo.keep_contents(tensor)
        if isinstance(given.get("generator"), torch.Generator):
            self.undo.keep_generator(given["generator"])

    def _run(self, schema: Schema, given: dict[str, Any], run: Any) -> Any:
        if schema.name in ("detach", "lift_fresh", "_local_scalar_dense", "set", "resize", "resize_as"):
            return self._run_special(schema.name, given["self"], run)
        statistics = [given.pop(name) for name in _statistics(given) if name not in schema.written]
        for tensor in statistics:
            self.read(tensor)
        inputs, stamps = {}, {}
        for name, held in given.items():
            if tensors := _tensors(held):
                many = not isinstance(held, Tensor)
                inputs[name] = [None if t is None else self.read(t) for t in held] if many else self.read(held)
                stamps[name] = [*map(self.aliases.stamp, tensors)]
        example = given | dict.fromkeys(_STATISTICS) if statistics else given
        question = self.trials.note(schema, example) if schema.is_aten and not schema.is_random else None
        returned = run()
        for tensor in statistics:
            self.aliases.memory(tensor).unseen_changes += 1
        results = {name: each for name, each in schema.results_of(given, returned).items() if _tensors(each)}
        if not results:
            self.round_trips.note_look(inputs)
            return returned
        if schema.name == "as_strided":
            outputs, record = {"out": self.aliases.window(given["self"], returned)}, None
        elif schema.is_random:
            outputs, record = record_random(self.tape, schema, given, inputs, results, self.call), None
        else:
            record = self._record(schema, example, inputs, results)
            outputs, record.question = record.outputs, question
        self._bind(schema, given, results, outputs)
        if record is not None and (torch.is_grad_enabled() and not self.function_depth):
            stamps |= {name: [*map(self.aliases.stamp, _tensors(each))] for name, each in results.items()}
            self._note_autograd(record, stamps)
        return returned

    def _run_special(self, name: str, tensor: Tensor, run: Any) -> Any:
        returned = run()
        if name == "detach":
            word = {"tensor": "torch.tensor()", "new_tensor": "new_tensor()"}.get(self.call, "detach()")
            self.aliases.bind_detached(returned, tensor, Detachment(word, self.tape.frames.here()))
        elif name == "lift_fresh":
            self.round_trips.enter(returned)
        elif name == "_local_scalar_dense":
            self.round_trips.pass_as_number(tensor, returned, self.call)
        elif name == "set" or tensor not in self.aliases.holdings or tuple(tensor.shape) != self.read(tensor).shape:
            self.aliases.holdings.pop(tensor, None)  # it has other memory now, and is copied when it is next read
        return returned

    def _record(self, schema: Schema, given: dict[str, Any], inputs: TapeSlots, results: dict[str, Any]) -> Record:
        other = given.get("other")
        if schema.name == "rsub" and not isinstance(other, Tensor) and other in self.round_trips.operands:
            schema = schema_of(torch.ops.aten.rsub.Tensor)  # in `number - x`, the number is a term like any other
        args = {name: encode(value) for name, value in given.items() if name not in inputs and name not in _PLACEMENT}
        first = next(iter(results.values()))
        no_grad = {name for name in inputs if reads_only_shape(schema.type, name)}
        numbers = self.round_trips.numbers_among(schema, given, args)
        if numbers.keys() & schema.takes_tensor and isinstance(first, Tensor):
            args["result_dtype"] = encode(first.dtype)
        inputs = {name: (inputs | numbers)[name] for name in (*given, "numbers") if name in inputs or name in numbers}
        outputs = {
            name: self.tape.value(each) if isinstance(each, Tensor) else [*map(self.tape.value, each)]
            for name, each in results.items()
        }
        node = private.running_node() if torch.is_grad_enabled() else None
        forward = self._forward.get(private.sequence_nr(node)) if node else None
        record = self.tape.add(
            _DENSE.get(schema.type, schema.type),
            inputs,
            dict.fromkeys(schema.results) | outputs,
            forward.source if forward else None,
            args=args,
            overload=schema.overload,
            kind=kind_of(schema, given, len(inputs), first),
            no_grad=no_grad,
            gradient=GradState.ZERO if is_flat(schema, given) else GradState.HAS_GRAD_MAKER,
            numbers=numbers.keys() & schema.takes_tensor,
            requiring={name for name, held in given.items() if any(each.requires_grad for each in _tensors(held))},
            optional=self.round_trips.in_arithmetic,
            stray=self.round_trips.stray,
        )
        record.inside = forward.inside if forward else record.inside
        record.bias = _bias(schema, given, self.call)
        return record

    def _bind(self, schema: Schema, given: dict[str, Any], results: dict[str, Any], outputs: TapeSlots) -> None:
        stop = self.stop_in_force()
        if torch.is_grad_enabled():
            self.no_grad_at = None
        elif self.no_grad_at is None:
            self.no_grad_at = self.tape.frames.here()
        for name, held in results.items():
            for tensor, value in zip(as_list(held), as_list(outputs[name]), strict=True):
                if stop and value.tracked and value.is_float and value.producer and value.stop is None:
                    value.stop, value.live = stop, False
                if schema.only_reshapes or schema.is_view:
                    self.aliases.bind_view(tensor, value, given[schema.arguments[0]])
                    if schema.only_reshapes:
                        self.aliases.touch(tensor, value)
                elif any(held is given[key] for key in schema.written):
                    self._write(tensor, value, stop is None)
                else:
                    self.aliases.bind(tensor, value)

    def _write(self, tensor: Tensor, value: TapeValue, recorded_by_autograd: bool) -> None:
        if self.aliases.holdings[tensor].value.shape != value.shape:  # out= resized it
            self.aliases.bind(tensor, value)
        else:
            self.aliases.write(tensor, value, recorded_by_autograd)

    def _note_autograd(self, record: Record, stamps: dict[str, Any]) -> None:
        record.stamps = stamps
        record.saves_unchecked = private.saved_tensor_hooks(True) is not None
        if record.requiring:
            record.sequence_nr = private.next_sequence_nr() - 1
            self._forward[record.sequence_nr] = record

    def start_epoch(self) -> None:
        """A backward pass has run."""
        self.tape.epoch += 1
        self.tape.records.clear()
        self._forward.clear()
        self.aliases.forget_constants(keep_weights=not self.only_model)
        self.round_trips.forget()


def _tensors(held: Any) -> list[Tensor]:
    if isinstance(held, Tensor):
        return [held]
    return [each for each in held if isinstance(each, Tensor)] if isinstance(held, list | tuple) else []


def _uses_weight(schema: Schema, given: dict[str, Any]) -> bool:
    """As a forward pass does, and building, loading or moving a model does not."""
    sets_up = schema.written or schema.is_view or schema.name in ("_to_copy", "clone") or "_like" in schema.name
    if schema.name == "detach" or (sets_up and not torch.is_grad_enabled()):
        return False
    return any(tensor.requires_grad for value in given.values() for tensor in _tensors(value))


def _statistics(given: dict[str, Any]) -> tuple[str, ...]:
    """The running statistics that a training batch norm writes without reading, and without saying so."""
    return _STATISTICS if given.get("training") and given.get("running_mean") is not None else ()


def _bias(schema: Schema, given: dict[str, Any], call: str) -> str:
    """The argument that is an additive bias under another name."""
    if schema.name in ("addmm", "addmv", "baddbmm"):
        return "self"
    other = given.get("other")
    if schema.name == "add" and isinstance(other, Tensor):
        return "other" if call == "linear" or (isinstance(other, nn.Parameter) and other.squeeze().dim() <= 1) else ""
    return ""

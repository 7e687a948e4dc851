"""Custom autograd Functions, reentrant checkpoints and gradient hooks.

Their Python code cannot be kept, so each backward is run once on made-up gradients and its ops are recorded.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import CheckpointFunction

from framework.ir import GradState
from framework.ops.pytorch.replay import can_replay
from framework.probe import private
from framework.tracing.recorder import Recorder
from framework.tracing.shards import is_sharding
from framework.tracing.tape import Record, TapeValue, as_list, history

_CHECKPOINT = "checkpoint(use_reentrant=True), none of whose inputs requires a gradient"


class Recomputes(Exception):
    """A Function's backward runs a backward pass of its own, as hand-written checkpoints do."""


@dataclass
class Applied:
    """One call of a Function. `positions` are those of its differentiable inputs among all its arguments."""

    node: Any
    positions: list[int]
    returned: list[Any]  # for each thing returned, its value and device if it takes a gradient, else a stand-in
    keeps_alive: Any  # before torch 2.13, the node loses what it saved once no tensor leads to it


class Functions:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.aliases, self.tape = recorder, recorder.aliases, recorder.tape
        self.trying = False
        self._applied: dict[Record, Applied] = {}
        self._hooks: dict[TapeValue, tuple[Any, torch.device, Any]] = {}
        self._trials_began = 0
        self._applying: Any = None  # the Function whose `apply` has been seen, and whose forward has not yet begun
        self._unsettled: tuple[Any, ...] | None = None

    def apply(self, function: Any, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        recorder = self.recorder
        if torch.is_grad_enabled() and any(isinstance(each, Tensor) and each.requires_grad for each in args):
            recorder.wake()  # else its forward would, too late to be known as a Function's
        if recorder.off or private.in_transform():
            return original(*args, **kwargs)
        if is_sharding():  # it hands its inputs back, in order to hear of the backward pass
            with recorder.pause():
                returned = original(*args, **kwargs)
                for result, given in zip(
                    _each(returned), (each for each in args if isinstance(each, Tensor)), strict=False
                ):
                    self.aliases.bind(result, recorder.read(given))
            return returned
        if function is CheckpointFunction:
            return self._checkpoint(args[0], args[2:])
        self.settle()
        self._applying = function
        returned = self._run(function, args, lambda: original(*args, **kwargs))
        self.settle()
        return returned

    def forward(self, function: Any, original: Callable[..., Any], args: Sequence[Any], takes_context: bool) -> Any:
        """From torch 2.14 on, an `apply` that was looked up before the capture shows only by calling `forward`."""
        seen, self._applying = self._applying is not None, None
        called_directly = torch.is_grad_enabled() or self.recorder.function_depth
        if seen or called_directly or self.recorder.off or private.in_transform():
            return original(*args)
        given = args[takes_context:]
        versions = {id(each): private.version(each) for each in given if _is_float(each) and not each.is_inference()}

        def is_unchanged_input(result: Any) -> bool:
            return id(result) in versions and versions[id(result)] == private.version(result)

        def run() -> Any:
            # Torch hands an unchanged input back as a view, which must be made here in order to be known.
            returned = original(*args)
            results = [each.view_as(each) if is_unchanged_input(each) else each for each in _each(returned)]
            return tuple(results) if isinstance(returned, tuple) else results[0]

        return self._run(function, given, run)

    def settle(self) -> None:
        """Record the Function that has just run, now that autograd has given its results their history."""
        if self._unsettled:
            call, self._unsettled = self._unsettled, None
            with self.recorder.pause():
                self._record(*call)

    def _run(self, function: Any, args: Sequence[Any], run: Callable[[], Any]) -> Any:
        recorder = self.recorder
        positions = [number for number, each in enumerate(args) if _is_float(each)]
        with recorder.pause():
            inputs = [recorder.read(args[number]) for number in positions]
        recorder.function_depth += 1
        try:
            returned = run()
        finally:
            recorder.function_depth -= 1
            self._applying = None
        self._unsettled = function, inputs, positions, returned
        return returned

    def watch_hooks(self, value: TapeValue, tensor: Tensor) -> None:
        if private.tensor_hooks(tensor) is not None:
            self._hooks[value] = private.tensor_hooks(tensor), tensor.device, self.tape.frames.here()

    def forget_unreachable(self) -> None:
        """A backward pass has freed what these saved, unless it was asked to retain the graph."""
        self._applied = {record: call for record, call in self._applied.items() if _saved(call.node) is not None}

    def has_work(self, records: list[Record]) -> bool:
        for value in (value for record in records for value in record.reads):
            if value.tensor is not None and private.tensor_hooks(value.tensor) and value not in self._hooks:
                self._hooks[value] = private.tensor_hooks(value.tensor), value.tensor.device, value.source
        return bool(self._applied or self._hooks)

    def record_functions(self, records: list[Record]) -> None:
        """Run the backward of each Function among `records`, which must be before a real call frees what it saved."""
        self._trials_began = next(self.tape.clock)
        for record in records:
            if record in self._applied:
                self._try_function(record, self._applied.pop(record))

    def record_backwards(self, records: list[Record], loss: TapeValue) -> TapeValue:
        """Fill in the backward pass of each Function and hook that `loss` depends on. Returns the loss."""
        self.record_functions(records)
        values = {loss: None} | {value: None for record in records for value in record.reads}
        hooked = {value: new for value in values if value in self._hooks and (new := self._try_hooks(value))}
        for record in records if hooked else ():
            record.redirect(hooked)
        return hooked.get(loss, loss)

    def _checkpoint(self, run: Callable[..., Any], args: Sequence[Any]) -> Any:
        """Running the function plainly gives the same gradients, unless the checkpoint would drop them."""
        returned = run(*args)
        if any(isinstance(each, Tensor) and each.requires_grad for each in args):
            return returned
        results = [self._dropped(each) if _is_float(each) else each for each in _each(returned)]
        return tuple(results) if isinstance(returned, tuple) else results[0]

    def _dropped(self, tensor: Tensor) -> Tensor:
        with self.recorder.pause():
            result = tensor.detach()
            self.aliases.bind(result, self.tape.cut(self.recorder.read(tensor), _CHECKPOINT, "torch.checkpoint"))
        return result

    def _record(self, function: Any, inputs: list[TapeValue], positions: list[int], returned: Any) -> None:
        floats = [each for each in _each(returned) if _is_float(each)]
        node = next((tensor.grad_fn for tensor in floats if tensor.grad_fn), None)
        tensors = [tensor for tensor in floats if node is None or tensor.grad_fn is node]
        inner = [self.aliases.current(tensor) for tensor in tensors]
        if not tensors or not any(value.tracked for value in (*inputs, *inner)):
            return
        outputs, stop = [*map(self.tape.value, tensors)], self.recorder.stop_in_force()
        args = {"name": function.__name__}
        record = self.tape.add("torch.function", {"self": inputs, "result": inner}, {"out": outputs}, args=args)
        record.no_grad, record.inexact = {"result", "saved", "ignored"}, "its backward was not recorded"
        for tensor, result, value in zip(tensors, inner, outputs, strict=True):
            result.returned_as = value
            value.stop, value.live = stop, tensor.requires_grad
            self.aliases.rebind(tensor, value)
        for tensor in floats if node else ():
            if tensor.grad_fn is None:
                self.aliases.rebind(tensor, self.tape.cut(self.aliases.read(tensor), "mark_non_differentiable()"))
        if node is not None:
            found = {id(tensor): (value, tensor.device) for tensor, value in zip(tensors, outputs, strict=True)}
            stand_ins = [found.get(id(each)) or _zeros_like(each) for each in _each(returned)]
            self._applied[record] = Applied(node, positions, stand_ins, tensors)
            record.sequence_nr = private.sequence_nr(node)
            # A result that it saved comes back as another tensor on the same memory.
            saved = [next((t for t in tensors if _is_same(t, each)), each) for each in _saved(node) or ()]
            kept = [tensor for tensor in saved if tensor in self.aliases.holdings]
            record.stamps, record.saves = {"saved": [*map(self.aliases.stamp, kept)]}, {"self": {"saved"}}

    def _try_function(self, record: Record, call: Applied) -> None:
        upstream = [self._made_up(*each) if isinstance(each, tuple) else each for each in call.returned]
        try:
            gradients = self._try(record, upstream, lambda: _each(call.node.apply(*upstream)), call.positions)
        except Recomputes:
            record.type, record.inputs, record.inexact = "torch.inline", {"self": record.inputs["result"]}, ""
            record.kind = "assign" if len(record.outputs["out"]) == 1 else ""
            return
        except NotImplementedError:
            record.gradient = GradState.MISSING
            return
        except Exception as error:
            record.inexact = f"its backward raised {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            return
        # An input that wanted a gradient and got None is cut off, and is then no input for the backward pass.
        wanted = [call.node.needs_input_grad[position] for position in call.positions]
        ignored = [name is None and asked for name, asked in zip(gradients, wanted, strict=True)]
        inputs = record.inputs["self"]
        record.inputs["self"] = [value for value, skip in zip(inputs, ignored, strict=True) if not skip]
        record.inputs["ignored"] = [value for value, skip in zip(inputs, ignored, strict=True) if skip]
        record.args["gradients"] = [name for name, skip in zip(gradients, ignored, strict=True) if not skip]

    def _try_hooks(self, value: TapeValue) -> TapeValue | None:
        """An op that applies the tensor's hooks, unless they only look at the gradient."""
        hooks, device, source = self._hooks[value]
        given = self._made_up(value, device)
        before = self.aliases.read(given)

        def run() -> list[Tensor]:
            gradient = given
            for hook in list(hooks.values()):
                changed = hook(gradient)
                gradient = gradient if changed is None else changed
            return [gradient]

        result = self.tape.derive("torch.hook", value, {"self": [value], "result": [value]}, source=source)
        record = result.producer
        assert record is not None
        record.outputs, record.no_grad = {"out": [result]}, {"result", "saved"}
        record.inside = value.producer.inside if value.producer else None
        try:
            record.args["gradients"] = self._try(record, [given], run, [0])
        except Exception as error:
            record.inexact = f"a hook raised {type(error).__name__}"
        if record.args.get("gradients") == ["grad0"] and self.aliases.read(given) is before:
            return None
        return result

    def _made_up(self, like: TapeValue, device: torch.device) -> Tensor:
        with self.recorder.pause():
            tensor = torch.ones(like.shape, dtype=like.dtype, device=device)
        value = self.tape.value(like)
        value.tracked, value.hint = True, "upstream"
        self.aliases.bind(tensor, value)
        return tensor

    def _try(self, record: Record, upstream: list[Any], run: Any, positions: list[int]) -> list[str | None]:
        """Run a backward, store its ops in `record`, and return the local name of each input's gradient."""
        seeds = [self.aliases.read(each) for each in upstream if each is not None and each in self.aliases.holdings]
        self.recorder.round_trips.forget()
        self.recorder.function_depth += 1
        self.trying = True
        try:
            with torch.no_grad():
                returned = run()
            results = [returned[position] if position < len(returned) else None for position in positions]
            with self.recorder.pause():
                gradients = [self.aliases.read(each) if isinstance(each, Tensor) else None for each in results]
        finally:
            self.recorder.function_depth -= 1
            self.trying = False
        steps = history(filter(None, gradients), self._is_from_trial)
        record.inexact = self._why_inexact(record, steps, seeds)
        return _store_backward(record, steps, seeds, gradients)

    def _is_from_trial(self, record: Record) -> bool:
        return record.order > self._trials_began

    def _why_inexact(self, record: Record, steps: list[Record], seeds: list[TapeValue]) -> str:
        seen = self.recorder.round_trips.looked_at
        behind = {*seen, *(value for step in history(seen, self._is_from_trial) for value in step.reads)}
        if not behind.isdisjoint(seeds):
            return "its backward reads the gradient from Python or numpy"
        unknown = [step.type for step in steps if not can_replay(step.type)]
        return f"its backward uses {unknown[0]}" if unknown else ""


def _store_backward(
    record: Record, steps: list[Record], seeds: list[TapeValue], gradients: list[Any]
) -> list[str | None]:
    names: dict[TapeValue, str] = {value: f"grad{number}" for number, value in enumerate(seeds)}
    names |= {value: f"t{n}" for n, value in enumerate(value for step in steps for value in step.writes)}
    inner = dict(zip(record.outputs["out"], record.inputs["result"], strict=True))
    saved: list[TapeValue] = []

    def name(held: Any) -> Any:
        if isinstance(held, list):
            return [*map(name, held)]
        if held is not None and held not in names:
            names[held] = f"saved{len(saved)}"
            saved.append(inner.get(held, held))
        return names.get(held)

    record.args["backward"] = [
        {
            "op": step.type,
            "overload": step.overload,
            "args": step.args,
            "inputs": {slot: name(held) for slot, held in step.inputs.items()},
            "outputs": [as_list(name(held)) for held in step.outputs.values()],
        }
        for step in steps
    ]
    found = name(gradients)
    anchors = record.inputs["self"] if record.type == "torch.hook" else record.outputs["out"]
    born = min((value.producer.order for value in anchors if value.producer), default=-1)
    later = history(saved, lambda each: each.order > born)
    if any(value in anchors for each in later for value in each.reads):
        record.inexact, saved = "its backward reads a tensor that is computed from its result", []
    record.inputs["saved"] = saved
    return found


def _each(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, tuple) else [returned]


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def _is_same(result: Tensor, saved: Tensor) -> bool:
    return saved.grad_fn is result.grad_fn and saved.output_nr == result.output_nr


def _zeros_like(value: Any) -> Tensor | None:
    return torch.zeros_like(value) if isinstance(value, Tensor) else None


def _saved(node: Any) -> list[Tensor] | None:
    if private.saved_tensor_hooks(True) is not None:
        return []  # unpacking would run a checkpoint's recomputation
    try:
        return [tensor for tensor in node.saved_tensors if tensor is not None]
    except RuntimeError:
        return None

"""Why a gradient is not the loss's slope. Each cause that is named has been seen in a run; none is guessed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from framework.backward.reach import NONZERO, Reach, walk
from framework.backward.values import Node, Value
from framework.ir import GradState, Operator, Slots, words
from framework.measure.nan_trace import trace_non_finite
from framework.measure.training_step import TrainingStep
from framework.ops.binding import GRAD
from framework.ops.describe import describe
from framework.ops.grad_maker import grad_layout
from framework.ops.info import inputs_of
from framework.ops.lazy import Tensor, torch
from framework.runtime.instructions import Instruction
from framework.runtime.runner import Progress, Values

STEP = 1e-6
MOST_STOPS = 6  # each is tried in a run of its own

Tensors = dict[tuple[Operator, str], Any]  # by op and variable
Gradients = list[tuple[str, Any]]  # each beside its variable's name


def nudged(weight: Tensor, index: int, by: float) -> Tensor:
    moved = weight.double().clone(memory_format=torch.contiguous_format)
    moved.view(-1)[index] += by
    return moved


def why_not_finite(step: TrainingStep, parameter: Value) -> list[str]:
    """In the program's own precision, which is where its findings come from. Empty if all is finite."""
    causes = []
    for origin in trace_non_finite(step, [parameter] if parameter in step.gradients else []):
        subject = "The loss" if origin.in_loss else "The gradient"
        source = "the grad op of " * origin.backward + words.short_type(origin.op.type if origin.op else origin.op_type)
        source += f", from {origin.inputs}" * bool(origin.inputs)
        if origin.brought_by:
            source = f"{words.listing(origin.brought_by)}, before any op runs"
        causes.append(f"{subject} is not finite: {origin.what} first appears in {source}.")
    return causes


def why_zero(reach: Reach, parameter: Value) -> list[str]:
    """What ends every path to the loss, if something does."""
    if parameter in reach.upstream(NONZERO):
        return []
    on_path = _on_path(reach, parameter)
    passed = on_path & reach.downstream([parameter], NONZERO)
    beyond = on_path - passed
    ends = [words.flag_phrase(parameter.var)] if parameter.var in reach.stopped else []
    for value in sorted(passed, key=lambda value: (value.order, value.name)):
        for node in value.consumers:
            for output in (each for each in node.outputs if each in beyond and value in node.data):
                ends.append(_cut(value, node, output) or words.flag_phrase(output.var))
    return [f"Both are zero, and no gradient can arrive: {'; '.join([*dict.fromkeys(ends)][:3])}."] if ends else []


class Disagreement:
    """At one element of a parameter. It keeps the forward tensors of a few runs around it."""

    def __init__(
        self,
        reach: Reach,
        parameter: Value,
        index: int,
        step_for: Callable[[Reach], TrainingStep],
        progress: Progress | None,
    ) -> None:
        self.reach, self.parameter, self.index, self._step_for = reach, parameter, index, step_for
        self._progress = progress
        self.step = step_for(reach)
        self.gradient = self._gradient(self.step)
        self._weight = self.step.run.inputs[parameter.name]
        self.behind, self.here, self.ahead = (self._run(by) for by in (-STEP, 0, STEP))
        self.slope = (self.ahead.loss - self.behind.loss) / (2 * STEP)
        self.on_path = sorted(_on_path(reach, parameter), key=lambda value: (value.order, value.name))
        self._moving = {*filter(self._moves, self.on_path)}
        # A smaller effect on the gradient explains nothing.
        self.least = abs(self.slope - self.gradient) / 100

    def causes(self) -> list[str]:
        # The first three spoil the finite difference itself, so that nothing else can be told from it.
        for search in (self._undefined, self._random, self._coarse):
            if cause := next(search(), None):
                return [cause]
        found = [*self._stops(), *self._cuts(), *self._grad_ops()]
        return [*dict.fromkeys(found)][:3] or self._curved() or ["The check could not find the cause."]

    def _run(self, by: float) -> _Run:
        run = _Run(self.step)
        results = self.step({self.parameter.name: nudged(self._weight, self.index, by)}, run, precise=True)
        run.loss = float(results[self.step.loss or ""])
        self._beat()
        return run

    def _beat(self) -> None:
        """Keeps the search open to cancelling."""
        if self._progress:
            self._progress(1, 1)

    def _gradient(self, step: TrainingStep) -> float:
        results, name = step(precise=True), step.gradients.get(self.parameter)
        self._beat()
        return float(results[name].reshape(-1)[self.index]) if name else 0.0

    def _undefined(self) -> Iterator[str]:
        for run in (each for each in (self.behind, self.ahead) if not math.isfinite(each.loss)):
            for key, tensor in run.written.items():
                if key in self.here.written and (self.here.written[key].isfinite() & ~tensor.isfinite()).any():
                    yield f"{_named(key[0])} has no finite result {STEP:g} away, so the slope cannot be measured."

    def _random(self) -> Iterator[str]:
        again = self._run(0)
        if abs(again.loss - self.here.loss) > self.least * STEP:
            for key, tensor in self.here.written.items():
                if key in again.written and not torch.equal(tensor.nan_to_num(), again.written[key].nan_to_num()):
                    yield f"{_named(key[0])} gives another result on each run, so the slope cannot be measured."

    def _coarse(self) -> Iterator[str]:
        for value in self.on_path:
            tensor = self.here.written.get((value.producer.op, value.name)) if value.producer else None
            if tensor is not None and tensor.is_floating_point() and tensor.element_size() < 4:
                dtype = str(tensor.dtype).removeprefix("torch.")
                yield f"{value.name} is {dtype}, which is too coarse for a step of {STEP:g}."

    def _stops(self) -> Iterator[str]:
        """A stop is a cause if the gradient changes when it is cleared, along with those that it hides."""
        reach = self.reach
        stops = [value for value in self.on_path if value.var in reach.stopped]
        passed = reach.downstream([self.parameter], [*GradState])
        first = [v for v in stops if v is self.parameter or (v.producer and not passed.isdisjoint(v.producer.data))]
        first = [value for value in first if value in self._moving]
        for value in first[:MOST_STOPS]:
            cleared = {each.var for each in _after(value).intersection(stops)}
            trial = Reach(reach.graph, reach.targets, reach.stopped - cleared)
            if trial.missing or not abs(self._gradient(self._step_for(trial)) - self.gradient) <= self.least:
                yield f"{words.flag_phrase(value.var)}, so the backward pass leaves out what passes through it."

    def _cuts(self) -> Iterator[str]:
        for output in (value for value in self.on_path if value in self._moving):
            node = output.producer
            if node is None or self._is_testable(node):
                continue
            verb = "moves" if output.is_float and node.info.gradient is not GradState.ZERO else "jumps"
            for source in node.data:
                if source.is_float and source in self._moving and (cut := _cut(source, node, output)):
                    yield f"{output.name} {verb} with this element, but {cut}."

    def _is_testable(self, node: Node) -> bool:
        """Its grad op ran, and was asked for every gradient that it can give of what moves."""
        moving = self._moving.intersection(node.data)
        asked = all(each in self.reach.active if each in node.grad_inputs else each.is_float for each in moving)
        return asked and node.op in self.here.grad_ops and node.info.gradient in NONZERO

    def _moves(self, value: Value) -> bool:
        if value.producer is None:
            return value is self.parameter
        ahead, behind = (run.written.get((value.producer.op, value.name)) for run in (self.ahead, self.behind))
        if ahead is None or behind is None or value.var.block.idx:  # a list, or a loop's, of which one pass is kept
            return True
        return not torch.equal(ahead, behind)

    def _grad_ops(self) -> Iterator[str]:
        """A true grad op hands on the whole slope: gradient · change is the same at its inputs and its outputs."""
        for node in filter(
            self._is_testable, dict.fromkeys(value.producer for value in self.on_path if value.producer)
        ):
            op, name = node.op, _named(node.op)
            arriving, leaving = self.here.grad_ops[op]
            behind, here, ahead = (_dot(op, arriving, run.written) for run in (self.behind, self.here, self.ahead))
            handed_on = _dot(op, leaving, self.ahead.read) - _dot(op, leaving, self.behind.read)
            rounding = 1e-13 * _dot(op, arriving, self.here.written, absolute=True)
            if not abs(ahead - behind - handed_on) > max(2 * STEP * self.least, rounding):
                continue
            # An input that is computed from the others, such as a custom Function's result, needs no gradient.
            covered = {value for each in node.grad_inputs for value in _after(each)}
            if left_out := [each.name for each in node.data if each in self._moving and each not in covered]:
                yield f"{name} passes no gradient to {left_out[0]}, which moves with this element."
            elif self._is_sharp(op, arriving, ahead - 2 * here + behind):
                yield f"{name} has a kink or a jump here: its slopes to the left and to the right differ."
            elif not self._curved():
                yield f"The grad op of {name} does not give the slope of what the op computes."

    def _is_sharp(self, op: Operator, arriving: Gradients, bend: float) -> bool:
        """Over half the step, a smooth curve bends a quarter as much. A kink does not."""
        behind, here, ahead = (_dot(op, arriving, run.written) for run in (self._halves[0], self.here, self._halves[1]))
        half = ahead - 2 * here + behind
        return abs(bend) > STEP * self.least and not 0.2 < half / bend < 0.3

    @cached_property
    def _halves(self) -> list[_Run]:
        return [self._run(by) for by in (-STEP / 2, STEP / 2)]

    def _curved(self) -> list[str]:
        slope = (self._halves[1].loss - self._halves[0].loss) / STEP
        if not abs(slope - self.gradient) < abs(self.slope - self.gradient) / 2:
            return []
        return [f"The loss curves too sharply for this step: with half of it, {self.slope:.6g} becomes {slope:.6g}."]


class _Run:
    """An observer that keeps what each of the user's ops read and wrote, and the gradients around its grad op."""

    def __init__(self, step: TrainingStep) -> None:
        self._step, self.loss = step, math.nan
        self.read: Tensors = {}
        self.written: Tensors = {}
        self.grad_ops: dict[Operator, tuple[Gradients, Gradients]] = {}

    def __call__(self, instruction: Instruction, read: Values, values: Values) -> None:
        op, original = instruction.op, self._step.original(instruction.op)
        if original is None:
            return
        if not self._step.is_appended(op):
            self.read |= {(original, name): value for name, value in read.items() if _has_numbers(value)}
            self.written |= {(original, n): values[n] for n in instruction.writes if _has_numbers(values.get(n))}
        elif op.type == original.type + GRAD and not op.blocks:
            info = describe(original)
            layout, inputs = grad_layout(original, info), inputs_of(original, info)
            arriving = self._paired(layout.upstream, original.outputs, op.inputs, read)
            leaving = self._paired(layout.gradients, inputs, op.outputs, values)
            if all(_has_numbers(gradient) for _, gradient in (*arriving, *leaving)):
                self.grad_ops[original] = arriving, leaving

    def _paired(self, slots: Mapping[str, str], variables: Slots, gradients: Slots, values: Values) -> Gradients:
        pairs = (zip(variables[slots[slot]], gradients.get(slot, []), strict=False) for slot in slots)
        found = [(name, values[gradient]) for pair in pairs for name, gradient in pair if gradient in values]
        scale = self._step.scale
        return [(name, each / scale if scale != 1 and _has_numbers(each) else each) for name, each in found]


def _has_numbers(value: Any) -> bool:
    return torch.is_tensor(value) and not value.is_meta and not value.is_sparse and not value.is_complex()


def _dot(op: Operator, gradients: Gradients, tensors: Tensors, absolute: bool = False) -> float:
    """NaN, which blames nothing, where a tensor was not kept or has changed its size."""
    total = 0.0
    for name, gradient in gradients:
        tensor = tensors.get((op, name))
        if tensor is None or tensor.numel() != gradient.numel():
            return math.nan
        products = (gradient.flatten() * tensor.flatten()).nan_to_num(0, 0, 0)  # a mask of -inf does not move
        total += float((products.abs() if absolute else products).sum())
    return total


def _after(start: Value) -> set[Value]:
    """The values that are computed from it, whatever the flags and ops between."""
    return walk([start], lambda value: [out for node in value.consumers if value in node.data for out in node.outputs])


def _on_path(reach: Reach, parameter: Value) -> set[Value]:
    return _after(parameter) & reach.ancestors


def _cut(source: Value, node: Node, output: Value) -> str:
    """Why the op itself passes no gradient from `output` to `source`, if it does not."""
    name = _named(node.op)
    if node.info.gradient is GradState.NON_DIFFERENTIABLE:
        return f"{name} is not differentiable"
    if source not in node.grad_inputs or output not in node.grad_outputs:
        return f"{name} passes no gradient from {output.name} to {source.name}"
    return f"the derivative of {name} is zero everywhere" if node.info.gradient is GradState.ZERO else ""


def _named(op: Operator) -> str:
    return f"{words.short_type(op)} ({op.source or f'op {op.index}'})"

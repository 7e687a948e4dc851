"""One training step, built on a copy of the program from the loss's forward part and today's flags."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from framework.backward.graph import Graph
from framework.backward.plan import BackwardPlan
from framework.backward.reach import Reach
from framework.backward.values import Value
from framework.ir import FreshNames, Operator, Variable
from framework.measure.readiness import forward_ops
from framework.ops.describe import describe
from framework.ops.lazy import torch
from framework.ops.meaning import Meaning
from framework.runtime.executor import Run
from framework.runtime.places import Place, device_of
from framework.runtime.random_values import concrete_shape
from framework.runtime.runner import Observer, Values

_TRAIN_MODE = {"is_test": False, "use_global_stats": False}
FEWEST_SAMPLES = 8  # of a channel; fewer, as after a global pooling, are normalised to next to nothing


def has_batch_statistics(op: Operator) -> bool:
    """A batch norm in eval mode, whose input is large enough to give it statistics of its own."""
    if not any(map(op.attrs.get, _TRAIN_MODE)) or not describe(op).means(Meaning.NORMALISES_BATCH):
        return False
    x, mean = (op.block.var((op.inputs.get(slot) or op.inputs[slot.lower()])[0]) for slot in ("X", "Mean"))
    if not x.shape or not mean.shape:
        return True
    return math.prod(concrete_shape(x)) >= FEWEST_SAMPLES * math.prod(concrete_shape(mean))


class TrainingStep:
    """`gradients` maps the original graph's values to variables of the copy. Calling it changes neither program.

    A step that was captured under a gradient scaler runs backward from `scale` and not from 1, as it did then:
    without the scale, its float16 gradients would underflow. With `batch_statistics`, batch norm that was saved in
    eval mode runs as it does in training.
    """

    def __init__(
        self, reach: Reach, feed: Mapping[str, Any] | None = None, place: Place = "cpu", batch_statistics: bool = False
    ) -> None:
        original = reach.graph.program
        self.feed, self.batch_statistics = dict(feed or {}), batch_statistics
        self.program = original.clone()
        self._originals = dict(zip(self.program.all_ops(), original.all_ops(), strict=True))
        block = self.program.global_block()
        chosen = set(forward_ops(reach, self.feed))
        self.loss: str | None = None
        self.gradients: dict[Value, str] = {}
        self.scale = original.capture.loss_scale if original.capture else 1.0
        self.scaled: set[str] = set()  # the variables that hold a gradient times the scale
        self.seed: Variable | None = None
        for op in self.program.all_ops() if batch_statistics else ():
            op.attrs |= _TRAIN_MODE if has_batch_statistics(op) else {}
        if reach.targets:
            self.loss = self._append_loss(reach.targets)
            if not reach.missing:
                self._append_backward(reach, self.loss)
        self.parameters = [value for value in reach.graph.parameters if value in self.gradients]
        ops = [op for op in block.ops if op not in self._originals or self._originals[op] in chosen]
        fetches = [*filter(None, [self.loss]), *(self.gradients[value] for value in self.parameters)]
        self.run = Run(self.program, ops, fetches, device_of(place))

    def __call__(
        self, changed: Mapping[str, Any] | None = None, observer: Observer | None = None, precise: bool = False
    ) -> Values:
        """The loss and the parameters' gradients, as tensors. `changed` overrides feeds or parameters."""
        feed = {**self.feed, **(changed or {})}
        if self.seed is None:
            return self.run(feed, {}, observer=observer, precise=precise)
        feed[self.seed.name] = torch.full(self.seed.shape or (), self.scale, dtype=torch.float64)
        results = self.run(feed, {}, observer=observer, precise=precise)
        return {name: tensor / self.scale if name in self.scaled else tensor for name, tensor in results.items()}

    def settle_scale(self, observer: Observer | None = None) -> None:
        """Halve the scale while it overflows, as a scaler does. What is not finite without it is not its doing."""

        def overflows(scale: float) -> bool:
            self.scale = scale
            results = self(observer=observer)
            return not all(results[self.gradients[value]].isfinite().all() for value in self.parameters)

        scale = self.scale
        if self.seed is not None and overflows(scale) and not overflows(min(scale, 1.0)):
            while overflows(scale := max(scale / 2, 1.0)):
                continue

    def original(self, op: Operator | None) -> Operator | None:
        """The user's op that `op` is, or is the grad op of."""
        while op is not None and op not in self._originals:
            op = op.forward
        return None if op is None else self._originals[op]

    def is_appended(self, op: Operator) -> bool:
        return op not in self._originals

    def _append_loss(self, targets: list[Value]) -> str:
        if len(targets) == 1 and targets[0].var.is_scalar:
            return targets[0].name
        block, dtype = self.program.global_block(), targets[0].var.dtype

        def appended(type: str, inputs: list[str], **attrs: int) -> str:
            total = block.create_var(FreshNames(block.vars).take(f"{inputs[0]}@LOSS"), dtype, ())
            block.append_op(type, {"X": inputs}, {"Out": total}, attrs).source = None
            return total.name

        terms = [appended("weighted_sum", [target.name], seed=seed) for seed, target in enumerate(targets)]
        return appended("sum", terms) if terms[1:] else terms[0]

    def _append_backward(self, reach: Reach, loss: str) -> None:
        graph, block = Graph(self.program), self.program.global_block()
        stopped = {self.program.blocks[var.block.idx].vars.get(var.name, var) for var in reach.stopped}
        target, seeds = graph.value(loss), {}
        if self.scale != 1:
            name = FreshNames(block.vars).take(f"{loss}@SCALE")
            self.seed = block.create_var(name, target.var.dtype, target.var.shape, stop_gradient=True)
            seeds[target] = name
        plan = BackwardPlan(Reach(graph, [target], stopped), seeds)
        self.scaled = {name for op in plan.ops for name in op.output_names} if seeds else set()
        plan.commit()
        # The copy's graph has the same nodes in the same order, and then the stand-in loss.
        twins = {graph.leaves[name]: value for name, value in reach.graph.leaves.items() if name in graph.leaves}
        for copy, node in zip(graph.nodes, reach.graph.nodes, strict=False):
            twins.update(zip(copy.outputs, node.outputs, strict=True))
        self.gradients = {twins[value]: name for value, name in plan.gradients.items() if value in twins}

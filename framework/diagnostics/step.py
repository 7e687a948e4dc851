"""One training step, built on a copy of the program from the loss's forward part and today's flags."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from framework.backward.graph import Graph, Value
from framework.backward.plan import BackwardPlan
from framework.backward.reach import Reach
from framework.diagnostics.analysis import Analysis
from framework.ir import Operator, Program, Variable, fresh_name
from framework.ir.allocation import many_objects
from framework.ops.flow import CONDITIONALS, LOOPS
from framework.runtime.executor import Run
from framework.runtime.instructions import without_kernel
from framework.runtime.places import Place, device_of
from framework.runtime.prune import needed_ops, reads_and_writes
from framework.runtime.runner import Observer, Values


def forward_ops(analysis: Analysis, feed: Mapping[str, Any]) -> list[Operator]:
    """What the loss needs. A hand-written program runs all its forward ops that can, so that each is checked."""
    ops = analysis.program.global_block().ops
    if analysis.loss is None:
        return [op for op in ops if op.role == "forward"]
    needed = needed_ops(ops, [analysis.loss.name])
    if analysis.program.dialect == "stopgrad":
        wanted = set(needed)
        everything = [op for op in ops if op.role == "forward" or op in wanted]
        if not without_value(analysis, everything, feed):
            return everything
    return needed


def obstacles(analysis: Analysis, feed: Mapping[str, Any]) -> tuple[list[str], list[Operator]]:
    """What keeps the step from running: inputs without a value, and ops without a kernel."""
    # The graph answers the common case, a file without weights or feeds, with no pass over the ops.
    graph, needed = analysis.graph, analysis.ancestors
    if lacking := valueless(analysis.program, [value.var for value in graph.leaves.values() if value in needed], feed):
        unbound = [node.op for node in graph.nodes if not node.info.binding and not needed.isdisjoint(node.outputs)]
        return lacking, without_kernel([op for op in unbound if op.type not in LOOPS | CONDITIONALS])
    ops = forward_ops(analysis, feed)
    return without_value(analysis, ops, feed), without_kernel(ops)


def without_value(analysis: Analysis, ops: list[Operator], feed: Mapping[str, Any]) -> list[str]:
    """The feeds and weights that `ops` read and nobody has given."""
    program, lacking = analysis.program, {}
    have = {*feed, *program.values}
    for op in ops:
        reads, writes = reads_and_writes(op)
        lacking.update(dict.fromkeys(name for name in reads if name not in have))
        have.update(writes)
    return valueless(program, filter(None, map(program.global_block().find_var, lacking)), feed)


def valueless(program: Program, variables: Iterable[Variable], feed: Mapping[str, Any]) -> list[str]:
    """The names of those without a value, feeds first."""
    initialised = program.dialect == "stopgrad"  # the executor gives our own parameters their first values
    return [
        var.name
        for var in sorted(variables, key=lambda var: var.persistable)
        if var.kind == "tensor" and var.name not in feed and var.name not in program.values
        if not (var.is_parameter and initialised)
    ]


class TrainingStep:
    """`gradients` maps the original graph's values to variables of the copy. Calling it changes neither program."""

    @many_objects()
    def __init__(
        self, analysis: Analysis, feed: Mapping[str, Any] | None = None, place: Place = "cpu", keep: Iterable[str] = ()
    ) -> None:
        self.feed = dict(feed or {})
        self.program = analysis.program.clone()
        self._originals = dict(zip(self.program.all_ops(), analysis.program.all_ops(), strict=True))
        block = self.program.global_block()
        chosen = set(forward_ops(analysis, self.feed))
        self.loss: str | None = None
        self.gradients: dict[Value, str] = {}
        if analysis.loss is not None:
            self.loss = analysis.loss.name
            if not analysis.loss.value.var.is_scalar:
                total = block.create_var(fresh_name(f"{self.loss}@LOSS", block.vars), analysis.loss.value.var.dtype, ())
                block.append_op("weighted_sum", {"X": self.loss}, {"Out": total}).source = None
                self.loss = total.name
            if not analysis.reach.missing:
                self._append_backward(analysis, self.loss)
        self.parameters = [value for value in analysis.graph.parameters if value in self.gradients]
        ops = [op for op in block.ops if op not in self._originals or self._originals[op] in chosen]
        fetches = [*filter(None, [self.loss]), *(self.gradients[value] for value in self.parameters), *keep]
        self.run = Run(self.program, ops, fetches, device_of(place))

    def __call__(
        self, changed: Mapping[str, Any] | None = None, observer: Observer | None = None, precise: bool = False
    ) -> Values:
        """The loss and the parameters' gradients, as tensors. `changed` overrides feeds or parameters."""
        return self.run({**self.feed, **(changed or {})}, {}, observer=observer, precise=precise)

    def original(self, op: Operator | None) -> Operator | None:
        """The user's op that `op` is, or is the grad op of."""
        while op is not None and op not in self._originals:
            op = op.forward
        return None if op is None else self._originals[op]

    def is_appended(self, op: Operator) -> bool:
        return op not in self._originals

    def _append_backward(self, analysis: Analysis, loss: str) -> None:
        graph = Graph(self.program)
        stopped = {self.program.blocks[var.block.idx].vars.get(var.name, var) for var in analysis.stopped}
        plan = BackwardPlan(Reach(graph, [graph.value(loss)], stopped))
        plan.commit()
        # The copy's graph has the same nodes in the same order, and then the stand-in loss.
        twins = {graph.leaves[name]: value for name, value in analysis.graph.leaves.items() if name in graph.leaves}
        for copy, node in zip(graph.nodes, analysis.graph.nodes, strict=False):
            twins.update(zip(copy.outputs, node.outputs, strict=True))
        self.gradients = {twins[value]: name for value, name in plan.gradients.items() if value in twins}

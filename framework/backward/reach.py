"""The one reachability pass: which values need a gradient, and which get one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Set
from functools import cached_property

from framework.backward.graph import Graph
from framework.backward.values import Node, Value
from framework.ir import GradState, Program, Variable

# Which ops a gradient crosses: one that is not zero; one that exists; one that would, if no grad maker were missing.
NONZERO = (GradState.HAS_GRAD_MAKER,)
CONNECTED = (*NONZERO, GradState.ZERO)
INTENDED = (*CONNECTED, GradState.MISSING)


def stopped_variables(program: Program) -> set[Variable]:
    return {var for var in program.list_vars() if var.stop_gradient}


def walk(
    starts: Iterable[Value], step: Callable[[Value], Iterable[Value]], stopped: Set[Variable] = frozenset()
) -> set[Value]:
    """Every value that `step` leads to from `starts`, never entering a stopped variable."""
    seen = {value for value in starts if value.var not in stopped}
    pending = list(seen)
    while pending:
        for value in step(pending.pop()):
            if value not in seen and value.var not in stopped:
                seen.add(value)
                pending.append(value)
    return seen


def ancestors(values: Iterable[Value]) -> set[Value]:
    """The values whose contents `values` depend on, whatever the flags and ops between."""
    return walk(values, _once(lambda node: node.data))


def _once(inputs: Callable[[Node], list[Value]]) -> Callable[[Value], Iterable[Value]]:
    """Step to a value's producer's inputs. A node with many outputs is expanded only once."""
    expanded: set[Node] = set()

    def step(value: Value) -> Iterable[Value]:
        node = value.producer
        if node is None or node in expanded:
            return ()
        expanded.add(node)
        return inputs(node)

    return step


class Reach:
    """The backward pass from `targets` to `wanted`, which default to every feed and parameter."""

    def __init__(
        self, graph: Graph, targets: list[Value], stopped: Set[Variable], wanted: Iterable[Value] | None = None
    ) -> None:
        self.graph, self.targets, self.stopped = graph, targets, stopped
        self.wanted = [value for value in (graph.leaves.values() if wanted is None else wanted) if value.is_float]

    def upstream(self, through: Collection[GradState]) -> set[Value]:
        """The values at which the targets' gradient arrives."""

        def step(value: Value) -> Iterable[Value]:
            node = value.producer
            return node.grad_inputs if node and node.info.gradient in through and value in node.grad_outputs else ()

        return walk([value for value in self.targets if value.is_float], step, self.stopped)

    def downstream(self, starts: Iterable[Value], through: Collection[GradState]) -> set[Value]:
        """The values whose gradient would reach one of `starts`."""

        def step(value: Value) -> Iterable[Value]:
            outputs: list[Value] = []
            for node in value.consumers:
                if node.info.gradient in through and value in node.grad_inputs:
                    outputs += node.grad_outputs
            return outputs

        return walk(starts, step, self.stopped)

    @cached_property
    def ancestors(self) -> set[Value]:
        """No flag changes these, so the graph keeps them for the next toggle or trial."""
        targets, found = self.graph.last_ancestors
        if targets != self.targets:
            found = ancestors(self.targets)
            self.graph.last_ancestors = [*self.targets], found
        return found

    @cached_property
    def reached(self) -> set[Value]:
        return self.upstream(CONNECTED)

    @cached_property
    def intended(self) -> set[Value]:
        """What is reached if an op without a grad maker counts as passable."""
        return self.upstream(INTENDED) if self.missing else self.reached

    @cached_property
    def needed(self) -> set[Value]:
        return self.downstream(self.wanted, INTENDED)

    @cached_property
    def active(self) -> set[Value]:
        """The values whose gradient the backward pass computes."""
        return self.reached & self.needed

    @cached_property
    def missing(self) -> list[Node]:
        """The ops without a grad maker that the backward pass runs into, last first."""
        if not self.graph.has(GradState.MISSING):
            return []
        nodes = [node for node in reversed(self.graph.nodes) if node.info.gradient is GradState.MISSING]
        # Paddle 2 asks every op on the way for its grad maker, also behind integers and index slots.
        asked = walk(
            self.targets, _once(lambda node: node.data if node.info.gradient in INTENDED else []), self.stopped
        )
        arrived = self.upstream(INTENDED)
        return [
            node
            for node in nodes
            if (
                not asked.isdisjoint(node.outputs)
                if node.info.always_raises
                else not arrived.isdisjoint(node.grad_outputs) and not self.needed.isdisjoint(node.inputs)
            )
        ]

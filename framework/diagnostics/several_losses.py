"""A program with several scalar results: which is the loss, and which weights are left to another loss."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from framework.backward.graph import Graph
from framework.backward.reach import INTENDED, Reach, walk
from framework.backward.values import Value
from framework.ir import forward_var_name

_MOST_SCALARS = 16  # each costs a walk of the graph


def is_end(value: Value) -> bool:
    return all(node.op.role != "forward" for node in value.consumers)


def wider_scalar(graph: Graph, first: Value, others: Iterable[Value]) -> Value | None:
    """A scalar that is a likelier loss than `first`, as when a model returns its logits or a metric before its loss."""

    def coverage(value: Value) -> tuple[set[Value], set[Value]]:
        """The parameters that it depends on, and those that it could give a gradient."""
        reach, parameters = Reach(graph, [value], frozenset()), graph.parameters
        return reach.ancestors.intersection(parameters), reach.upstream(INTENDED).intersection(parameters)

    scalars = [*islice((value for value in others if _is_float_scalar(value) and value is not first), _MOST_SCALARS)]
    if not scalars:
        return None
    best, (used, trained) = first, coverage(first)
    for value in scalars:
        uses, trains = coverage(value)
        # One that leaves out a parameter is another head, such as a critic's beside its actor.
        is_wider = uses > used or (uses == used and trains > trained)
        if trains and (is_wider or ((uses, trains) == (used, trained) and not _is_float_scalar(best))):
            best, used, trained = value, uses, trains
    return None if best is first else best


def left_to_other_losses(graph: Graph, loss: Value) -> set[str]:
    """The parameters that a program's own optimizers update with the gradient of another loss, as in a GAN."""
    updates = {
        node: value.name
        for node in graph.nodes
        if node.op.role == "optimize"
        for value in node.reads.get("Param") or node.reads.get("param") or ()
        if value
    }
    if not updates:
        return set()

    def results(value: Value) -> list[Value]:
        return [output for node in value.consumers if node not in updates for output in node.outputs]

    # Paddle 3 makes the first gradient in the shape of the loss, and Paddle 2 only names it after the loss.
    own = walk([loss], results)
    names = {value.name for value in own if value.producer and value.producer.op.role == "forward"}
    seeds = [value for node in graph.nodes for value in node.outputs if forward_var_name(value.name) in names]
    own |= walk(seeds, results)
    trained = {name for node, name in updates.items() if not own.isdisjoint(node.inputs)}
    return {*updates.values()} - trained if trained else set()


def _is_float_scalar(value: Value) -> bool:
    return value.is_float and value.var.is_scalar

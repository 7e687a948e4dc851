"""The backward pass itself: which ops are differentiated, in what order, and where partial gradients add up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass

from framework.backward.control import FlowNode
from framework.backward.reach import Reach
from framework.backward.values import Body, Node, Value
from framework.ops.binding import GRAD
from framework.ops.meaning import Meaning


@dataclass(slots=True)
class Complete:
    """Every reader of `value` has been differentiated, so its gradient is the sum of this many partial ones."""

    value: Value
    partials: int


def backward_order(
    body: Body, starts: Iterable[Value], ends: Iterable[Value], active: Set[Value]
) -> Iterator[Complete | Node | FlowNode]:
    """From the values that are given a gradient back to `ends`: each node after the gradients that it takes."""
    partials = dict(Counter(starts))
    for node in reversed(body.nodes):
        arrived = [Complete(value, partials.pop(value)) for value in node.grad_outputs if value in partials]
        yield from arrived
        if arrived and not active.isdisjoint(node.grad_inputs):
            yield node
            for value in filter(active.__contains__, node.grad_inputs):
                partials[value] = partials.get(value, 0) + 1
    yield from (Complete(value, partials.pop(value)) for value in ends if value in partials)


def seed_type(value: Value) -> str:
    """The op that makes a loss's own gradient. A declared shape can be wrong, so only a reduction's is trusted."""
    var, node = value.var, value.producer
    trusted = var.is_scalar and var.dtype and node and node.info.means(Meaning.REDUCES)
    return "fill_constant" if trusted else "fill_any_like"


def grad_op_types(reach: Reach) -> list[str]:
    """The types of the ops that `BackwardPlan` would make, at a small part of the cost of making them."""
    starts = [target for target in reach.targets if target in reach.active]
    types = [*map(seed_type, starts)]
    for each in backward_order(reach.graph.top, starts, reach.wanted, reach.active):
        if isinstance(each, Complete):
            if each.partials > 1:
                types.append("sum")
        else:
            types.append(((isinstance(each, Node) and each.implied) or each.op).type + GRAD)
    return types

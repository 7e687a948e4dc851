"""The values of an inference export that training would compute its loss from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set

from framework.backward.graph import Graph
from framework.backward.reach import NONZERO, ancestors, walk
from framework.backward.values import Node, Value
from framework.ir import GradState
from framework.ops.describe import describe
from framework.ops.meaning import Meaning

_ARITHMETIC = (Meaning.ADDS, Meaning.SCALES, Meaning.MULTIPLIES, Meaning.DIVIDES, Meaning.REARRANGES)


def is_a_loss(fetch: Value) -> bool:
    """A scalar that is made of sums or means. A score for a batch of one is a scalar too."""
    if not fetch.is_float or not (fetch.var.shape is None or fetch.var.is_scalar):
        return False
    parts = walk([fetch], lambda value: node.data if (node := value.producer) and node.info.means(*_ARITHMETIC) else ())
    return any(value.producer and value.producer.info.means(Meaning.TOTALS) for value in parts)


def heads_of(graph: Graph, fetches: list[Value]) -> list[Value]:
    """Each fetch that has a gradient, and the scores that the export decodes, as with argmax or NMS.

    Nobody trains through decoding. A discrete op in the middle of the model is no decoding, and stays a cut.
    """
    learned = _learned(graph, frozenset())
    heads = [fetch for fetch in dict.fromkeys(fetches) if fetch in learned]
    decoded = [fetch for fetch in fetches if fetch not in learned]
    decoded += _selectors(heads, learned)
    for node in {value.producer for value in ancestors(fetches)}:
        decoded += node.data if node and node.info.means(Meaning.DECODES) else []
    if not decoded:
        return heads
    # Decoding often begins with a detach(). The file's own flags count, so that no toggle moves the loss.
    values = (value for node in graph.nodes for value in node.outputs)
    stopped = {value for value in values if value.var.stop_gradient != value.var.is_toggled}
    scores = _scores(graph, decoded, _learned(graph, stopped)) or _scores(graph, decoded, learned)
    trained: set[Value] = set()
    _add_upstream(trained, heads, stopped)
    for value in scores:
        if any(each.var.is_parameter for each in _add_upstream(trained, [value], stopped)):
            heads.append(value)
    return heads


def _passes(node: Node) -> tuple[list[Value], list[Value]]:
    """The inputs and outputs between which training would send a gradient."""
    if node.info.means(Meaning.QUANTISES):
        return [value for value in node.data if not is_statistic(value)], node.outputs
    if node.info.gradient in (*NONZERO, GradState.MISSING) and not node.info.means(Meaning.DECODES):
        return node.grad_inputs, node.grad_outputs
    return [], []


def is_statistic(value: Value) -> bool:
    """A running mean or variance, or a quantisation scale: it is stored like a weight, and no gradient changes it."""
    holders = Meaning.QUANTISES, Meaning.NORMALISES_BATCH
    if value.overwriter and describe(value.overwriter).means(*holders):
        return True
    return any(
        value in values and slot.lower() not in ("x", "input")
        for node in value.consumers
        if node.info.means(Meaning.QUANTISES) or (node.info.means(*holders) and value not in node.grad_inputs)
        for slot, values in node.reads.items()
    )


def _learned(graph: Graph, stopped: Set[Value]) -> set[Value]:
    def step(value: Value) -> Iterator[Value]:
        for inputs, outputs in map(_passes, value.consumers):
            if value in inputs:
                yield from (each for each in outputs if each not in stopped)

    return walk(graph.parameters, step)


def _add_upstream(trained: set[Value], heads: list[Value], stopped: Set[Value]) -> set[Value]:
    """Add what a gradient at `heads` arrives at, and return what is new."""

    def step(value: Value) -> Iterable[Value]:
        inputs = _passes(value.producer)[0] if value.producer and value not in stopped else []
        return (each for each in inputs if each not in trained)

    new = walk(heads, step) - trained
    trained |= new
    return new


def _selectors(heads: list[Value], learned: Set[Value]) -> list[Value]:
    """After the last layer: the indices and masks that pick among its results, and what is put beside them."""
    found: list[Value] = []

    def step(value: Value) -> Iterable[Value]:
        node = value.producer
        if node is None or node.info.means(Meaning.AFFINE) or any(each.var.is_parameter for each in node.data):
            return ()
        joins = node.info.means(Meaning.JOINS, Meaning.LISTS)
        found.extend(each for each in node.data if each not in learned and (joins or not each.is_float))
        return (each for each in node.data if each in learned)

    walk(heads, step)
    return found


def _scores(graph: Graph, decoded: list[Value], learned: Set[Value]) -> list[Value]:
    """The nearest values before `decoded` that have a gradient and can be fetched, last first."""

    def is_score(value: Value) -> bool:
        is_result = value.producer is not None and graph.top.current.get(value.name) is value
        return is_result and value in learned and value.is_float and value.var.kind == "tensor"

    behind = walk(decoded, lambda value: value.producer.data if value.producer and not is_score(value) else ())
    return sorted(filter(is_score, behind), key=lambda value: (-value.order, value.name))

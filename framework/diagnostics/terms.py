"""The terms of a loss: what is reached from it through add, subtract, scale, sum and mean alone."""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING

from framework.backward.reach import NONZERO, Reach, ancestors, walk
from framework.backward.values import MERGE, Node, Value
from framework.ops.meaning import Meaning

if TYPE_CHECKING:
    from framework.diagnostics.analysis import Analysis

_SCALING = (Meaning.SCALES, Meaning.TOTALS)
_PRODUCTS = (Meaning.MULTIPLIES, Meaning.DIVIDES)


@dataclass(frozen=True)
class Term:
    name: str
    parameters: list[str]  # those that its gradient reaches
    value: float | None = None


def summands(value: Value, varying: Set[Value]) -> list[Value]:
    """The inputs that `value` is a plain sum or multiple of; none if its op does anything else."""
    node = value.producer
    if node is None or node.info is MERGE:
        return []
    if node.info.means(Meaning.ADDS, *_SCALING):
        return node.grad_inputs
    if node.info.means(*_PRODUCTS):  # Paddle 3 scales by multiplying with a constant
        factors = [each for each in node.data if each in varying]
        if len(factors) == 1 and (node.info.means(Meaning.MULTIPLIES) or factors[0] is node.data[0]):
            return factors
    return []


def has_several_terms(loss: Value) -> bool:
    """A quick look near the loss alone, which may say yes too often."""

    def step(value: Value) -> list[Value]:
        node = value.producer
        return node.data if node and node.info.means(*_SCALING, *_PRODUCTS) else []

    return any(value.producer and value.producer.info.means(Meaning.ADDS) for value in walk([loss], step))


def varying_values(analysis: Analysis) -> set[Value]:
    """Everything but the constants and the scalar inputs, such as a fed weight for one term."""
    inputs = [v for v in analysis.graph.leaves.values() if v.var.is_parameter or not v.var.is_scalar]
    return walk(inputs, lambda value: (out for node in value.consumers if value in node.data for out in node.outputs))


def loss_terms(analysis: Analysis, most: int = 50) -> list[Term]:
    """The scalar terms of the loss, each with the parameters that learn from it."""
    if analysis.loss is None:
        return []
    loss, varying = analysis.loss.value, varying_values(analysis)

    def parts(value: Value) -> Iterable[Value]:
        inputs = summands(value, varying)
        return inputs if all(_is_single(analysis, each) for each in inputs) else ()

    chain = walk([loss], parts)
    live = walk([loss], parts, analysis.stopped)
    ends = sorted((value for value in chain if not parts(value) and value in varying), key=lambda value: value.order)[
        :most
    ]
    return [Term(end.name, _learners(analysis, end) if end in live else [], _value(analysis, end)) for end in ends]


def _is_single(analysis: Analysis, value: Value) -> bool:
    stats = analysis.numbers.values.get(value.name) if analysis.numbers else None
    if stats is not None:
        return all(size == 1 for size in stats.shape)
    if value.var.shape is not None or value.var.kind == "list":
        return value.var.is_scalar or value.var.kind == "list"
    return any(_reduces(each.producer) for each in ancestors([value]))  # a hand-written program declares no shapes


def _reduces(node: Node | None) -> bool:
    return node is not None and node.info.means(Meaning.TOTALS)


def _learners(analysis: Analysis, term: Value) -> list[str]:
    reached = Reach(analysis.graph, [term], analysis.stopped).upstream(NONZERO)
    return [value.name for value in analysis.graph.parameters if value in reached]


def _value(analysis: Analysis, term: Value) -> float | None:
    stats = analysis.numbers.values.get(term.name) if analysis.numbers else None
    return stats.sample[0] if stats and stats.sample and _is_single(analysis, term) else None

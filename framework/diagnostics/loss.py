"""Which variable is the loss."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from framework.backward.graph import Graph
from framework.backward.reach import ancestors
from framework.backward.values import Value
from framework.diagnostics.heads import heads_of, is_a_loss
from framework.diagnostics.several_losses import is_end, wider_scalar
from framework.ir import GradState, InvalidArgumentError, Variable, words


@dataclass(frozen=True)
class Loss:
    value: Value
    reason: str = ""  # why it was taken; empty if the user named it, in the call or in the program
    heads: tuple[Value, ...] = ()  # of an export: `value`, and the others that the stand-in loss adds to it

    @property
    def name(self) -> str:
        return self.value.name

    @property
    def is_stand_in(self) -> bool:
        """The variable is a model's output, and a weighted sum of it stands in for a loss."""
        return len(self.heads) > 1 or (self.value.var.shape is not None and not self.value.var.is_scalar)

    @property
    def notes(self) -> list[str]:
        notes = [f"The loss is '{self.name}': {self.reason}."] if self.reason else []
        if self.heads[1:]:
            names = words.listing([head.name for head in self.heads])
            notes.append(f"This export has several heads, so a seeded weighted sum of {names} stands in for the loss.")
        elif self.is_stand_in:
            notes.append(f"'{self.name}' is not a scalar, so a seeded weighted sum of it stands in for the loss.")
        return notes


_WIDER = "it is the scalar output that trains the most parameters"


def choose_loss(graph: Graph, wanted: Variable | str | None) -> Loss | None:
    """The variable asked for; else the marked loss, a fetch or the last scalar output."""
    program = graph.program
    if wanted is not None:
        name = wanted.name if isinstance(wanted, Variable) else wanted
        if program.var(name).block.idx and not program.global_block().has_var(name):
            raise InvalidArgumentError(f"'{name}' is inside a sub-block, so it cannot be the loss.")
        return Loss(graph.value(name))
    if program.loss is not None:
        return Loss(graph.value(program.loss), "" if program.loss == "loss" else "the program marks it as the loss")
    if program.fetches:
        first, *others = map(graph.value, program.fetches)
        wider = wider_scalar(graph, first, filter(is_a_loss, others))
        return Loss(wider, _WIDER) if wider else _among_fetches(graph)
    last = next(_outputs(graph), None)
    if last is None:
        return None
    scalar = next((value for value in _outputs(graph) if value.var.is_scalar and not _is_metric(value)), None)
    if scalar is not None and (not program.dialect.hand_written or last.var.shape is not None):
        # A Paddle program often computes a metric after its loss.
        wider = wider_scalar(graph, scalar, filter(is_end, _outputs(graph))) if program.origin else None
        return Loss(wider, _WIDER) if wider else Loss(scalar, "it is the last scalar output")
    return Loss(last, "it is the last output")


def loss_candidates(graph: Graph, most: int = 200) -> list[str]:
    """Names to offer as the loss, the likeliest first."""
    program, outputs = graph.program, [value.var for value in _outputs(graph)]
    ranked = [var for var in outputs if var.is_scalar] + outputs[:most]
    return [*dict.fromkeys(filter(None, [program.loss, *program.fetches, *(var.name for var in ranked)]))][:most]


def _outputs(graph: Graph) -> Iterator[Value]:
    """The float outputs of the forward ops in the global block, last first."""
    return (
        value
        for node in reversed(graph.nodes)
        if node.op.role == "forward"
        for value in node.grad_outputs or node.outputs
        if value.is_float and value.var.kind == "tensor" and graph.top.current.get(value.name) is value
    )


def _is_metric(value: Value) -> bool:
    """Such as `accuracy`, or a constant."""
    return value.producer is not None and value.producer.info.gradient is GradState.NON_DIFFERENTIABLE


def _among_fetches(graph: Graph) -> Loss:
    fetches = [graph.value(name) for name in graph.program.fetches]
    heads = [] if is_a_loss(fetches[0]) else heads_of(graph, fetches)
    if not heads:
        return Loss(fetches[0], "it is the first fetch")
    if heads[0] not in fetches:
        fetch = next(each for each in fetches if heads[0] in ancestors([each]))
        reason = f"the fetch '{fetch.name}' is computed from it by ops that have no gradient"
    else:
        reason = "it is the first fetch" + ("" if heads[0] is fetches[0] else " that has a gradient")
    return Loss(heads[0], reason, tuple(heads))

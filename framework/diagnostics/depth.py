"""How the gradient's norm changes on its way back from the loss."""

from __future__ import annotations

import math
from dataclasses import dataclass

from framework.backward.values import Node, Value
from framework.diagnostics.analysis import Analysis
from framework.ops.meaning import Meaning


@dataclass(frozen=True, slots=True)
class Descent:
    """A value's place on the path that brings it most of its gradient."""

    value: Value
    norm: float
    depth: int  # ops between it and the loss
    parent: Descent | None
    node: Node | None  # the op between it and its parent
    falls: tuple[float, float] = (1.0, 1.0)  # the two smallest factors on the path
    rises: tuple[float, float] = (1.0, 1.0)  # the two largest

    @property
    def gradual_low(self) -> float:
        """The norm without its two steepest falls: a mean or a tiny layer scale is no decay along depth."""
        return self.norm / self.falls[0] / self.falls[1]

    @property
    def gradual_high(self) -> float:
        return self.norm / self.rises[0] / self.rises[1]

    def path(self) -> list[Descent]:
        """From here to the loss."""
        path = [self]
        while path[-1].parent:
            path.append(path[-1].parent)
        return path


def is_bias(value: Value, node: Node) -> bool:
    """The op only adds it, so its gradient is a sum of the upstream one and may well cancel to nothing."""
    return node.info.means(Meaning.ADDS) or any(value in node.reads.get(slot, ()) for slot in node.info.bias_inputs)


def descents(analysis: Analysis) -> dict[Value, Descent]:
    """Every value with a finite gradient. One that is zero continues its parent's path."""
    gradients, targets = analysis.gradient_of, analysis.reach.targets
    found = {value: Descent(value, gradients[value].norm, 0, None, None) for value in targets if value in gradients}
    for node in reversed(analysis.graph.nodes):
        parent = max(
            (found[value] for value in node.grad_outputs if value in found), key=lambda d: d.norm, default=None
        )
        for value in node.grad_inputs if parent else ():
            stats, rival = gradients.get(value), found.get(value)
            if parent is None or stats is None or not math.isfinite(stats.norm):
                continue
            if rival is None or (rival.parent is not None and parent.norm > rival.parent.norm):
                found[value] = _continued(parent, node, value, stats.norm)
    return found


def gradient_flow(analysis: Analysis) -> list[tuple[str, int, float]]:
    """(parameter, depth, gradient norm) for a chart, nearest the loss first."""
    found, gradients = descents(analysis), analysis.gradient_of
    rows = [(v.name, found[v].depth, gradients[v].norm) for v in analysis.graph.parameters if v in found]
    return sorted(rows, key=lambda row: row[1])


def _continued(parent: Descent, node: Node, value: Value, norm: float) -> Descent:
    if norm == 0 or (norm < parent.norm and is_bias(value, node)):
        norm = parent.norm
    factor = norm / parent.norm if parent.norm else 1.0
    falls, rises = sorted((*parent.falls, factor)), sorted((*parent.rises, factor))
    return Descent(value, norm, parent.depth + 1, parent, node, (falls[0], falls[1]), (rises[2], rises[1]))

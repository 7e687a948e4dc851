"""Why a parameter or variable gets a gradient, or does not."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

from framework.backward.graph import Graph
from framework.backward.values import MERGE, Value
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.cuts import frontier
from framework.diagnostics.text import printable
from framework.ir import GradState, Operator, Program, Variable, words


@dataclass(frozen=True)
class Hop:
    """A variable on the path or at a cut, with the op that writes it."""

    var: str
    op: str | None
    place: str
    reason: str = ""


@dataclass(frozen=True)
class Why:
    """`path` leads to the loss, if any data does. `cuts` together block every such path."""

    var: str
    gradient: bool
    answer: str
    path: list[Hop]
    cuts: list[Hop]

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"path": [vars(hop) for hop in self.path], "cuts": [vars(hop) for hop in self.cuts]}

    def __str__(self) -> str:
        lines = [self.answer]
        lines += [f"   cut: {hop.reason}" + (f"   ({hop.place})" if hop.place else "") for hop in self.cuts]
        hops = [f"   {hop.var}" + (f"   <- {hop.place}" if hop.place else "") for hop in self.path if not self.cuts]
        if len(hops) > 30:
            hops[15:-14] = [f"   ... {len(hops) - 29} more"]
        return printable("\n".join(lines + hops))


def why(program: Program, var: Variable | str, loss: Variable | str | None = None) -> Why:
    """The path from `var` to the loss, or the cuts that together block every path."""
    return explain_variable(Analysis.of(Graph(program), loss), var if isinstance(var, str) else var.name)


def explain_variable(analysis: Analysis, name: str) -> Why:
    value, reach = analysis.graph.value(name), analysis.reach
    if analysis.loss is None:
        return Why(name, False, f"'{name}' gets no gradient: the program has no loss.", [], [])
    loss = f"the loss '{analysis.loss.name}'"
    if value not in analysis.ancestors:
        return Why(name, False, f"'{name}' gets no gradient: {loss} does not depend on it.", [], [])
    route = analysis.routes.path(value)
    path = [_hop(route[0])] + [_hop(new) for old, new in itertools.pairwise(route) if new.var is not old.var]
    if not value.is_float:
        return Why(name, False, f"'{name}' gets no gradient: it is {value.var.dtype or 'not a tensor'}.", path, [])
    if value not in analysis.nonzero:
        connected = value in reach.reached
        cuts = frontier([value], analysis.ancestors, analysis.stopped, zero=value in reach.intended)
        hops = [_hop(cut.value, str(cut)) for cut in cuts]
        what = "a gradient that is always zero" if connected else "no gradient"
        return Why(name, connected, f"'{name}' gets {what}: every path to {loss} is cut.", path, hops)
    if value not in reach.reached:
        ahead = reach.downstream([value], [*GradState]) & reach.intended
        hops = [
            _hop(result, f"{words.short_type(node.op)} has no grad maker")
            for node in reach.missing[::-1]
            if not ahead.isdisjoint(node.grad_inputs)
            for result in node.grad_outputs[:1]
        ]
        return Why(
            name, False, f"'{name}' gets no gradient: every path to {loss} needs a missing grad maker.", path, hops
        )
    if value not in reach.active:
        answer = f"'{name}' has an open path to {loss}, but nothing before it needs a gradient, so none is computed:"
        return Why(name, False, answer, path, [])
    return Why(name, True, f"'{name}' gets a gradient from {loss}, along this path:", path, [])


def _hop(value: Value, reason: str = "") -> Hop:
    node = value.producer
    op: Operator | None = (
        node.op if node and (reason or node.info is not MERGE or value.var.block is node.op.block) else None
    )
    return Hop(value.name, op.type if op else None, op.place if op else "", reason)

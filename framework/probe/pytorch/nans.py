"""Find where a NaN began in an iteration that was not traced, from autograd's own graph.

A traced iteration leaves a pattern: the line of each node. A later graph of the same shape borrows those lines.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .. import private
from ..origins import Suspect, is_risky
from ..tape import Operation
from .recorder import TAG
from .tensors import node_name, nodes_behind, read, summary, unseen

_MOST_HOOKS, _LONGEST_WALK = 32, 300
_SINGULAR = (
    "Sqrt", "Rsqrt", "Log", "Div", "Pow", "Acos", "Asin", "Atan", "LinalgVectorNorm", "Norm", "Std", "Recip", "Exp",
    "Cdist", "Xlogy", "LinalgSvd", "LinalgEigh", "Angle",
)  # fmt: skip


@dataclass(frozen=True)
class Place:
    name: str
    site: int | None
    data: str | None  # the name of an input that depends on no weight, if it has one


Hooked = list[tuple[Place, list[Any]]]


class Pattern:
    def __init__(self, nodes: list[Any]) -> None:
        self._types = [*map(type, nodes)]
        ops: list[Operation | None] = [node.metadata.get(TAG) for node in nodes]
        self._places = [_place(op) if op else None for op in ops]
        # The way to each node from the root, as the node before it and the edge from there.
        position = {node: number for number, node in enumerate(nodes)}
        ways: dict[int, tuple[int, int]] = {}
        for number, node in enumerate(nodes):
            for edge, (following, _) in enumerate(node.next_functions):
                if following is not None:
                    ways.setdefault(position[following], (number, edge))
        self._walk: dict[int, tuple[int, int]] = {}
        self._risky: list[int] = []
        for number, op in enumerate(ops):
            if op and is_risky(op) and not op.guarded and node_name(nodes[number]).startswith(_SINGULAR):
                way, at = {}, number
                while at in ways and at not in self._walk:
                    way[at], at = ways[at], ways[at][0]
                if (
                    len(self._risky) < _MOST_HOOKS
                    and len(self._walk) + len(way) <= _LONGEST_WALK
                    and not (at and at not in self._walk)
                ):
                    self._walk |= reversed(way.items())
                    self._risky.append(number)

    def hook(self, root: Any) -> Hooked:
        """Have the nodes that can make a NaN note the sums of what they are given and what they pass on."""
        hooked: Hooked = []
        nodes = {0: root}
        for number, (earlier, edge) in self._walk.items():
            edges = nodes[earlier].next_functions if earlier in nodes else ()
            if edge < len(edges) and type(edges[edge][0]) is self._types[number]:
                nodes[number] = edges[edge][0]
        for number in self._risky:
            if type(nodes.get(number)) is self._types[number] and (place := self._places[number]):
                nodes[number].register_hook(_noting(place, hooked))
        return hooked

    def places(self, nodes: list[Any]) -> list[Place | None]:
        if [*map(type, nodes)] == self._types:
            return self._places
        counts = Counter(self._types)
        only = {kind: place for kind, place in zip(self._types, self._places, strict=True) if counts[kind] == 1}
        again = Counter(map(type, nodes))
        return [only.get(type(node)) if again[type(node)] == 1 else None for node in nodes]


def in_loss(loss: Tensor, pattern: Pattern | None) -> Suspect:
    """Before the backward call, while the nodes still hold what they saved."""
    nodes = nodes_behind([loss.grad_fn])
    places = pattern.places(nodes) if pattern else [None] * len(nodes)
    inner = [pair for pair in zip(nodes, places, strict=True) if not hasattr(pair[0], "variable")]
    for node, place in sorted(inner, key=lambda pair: private.sequence_nr(pair[0])):
        if found := _examine(node, place):
            if found[0] == "unknown" and "NaN" in found[1] and (entry := _data_entry(node, dict(inner))):
                return Suspect("data", entry.name, entry.site, f"NaN is first seen just after {entry.name} reads it")
            return Suspect(
                found[0], place.name if place else node_name(node).lower(), place.site if place else None, found[1]
            )
    return Suspect("unknown")


def _data_entry(node: Any, places: dict[Any, Place | None]) -> Place | None:
    """Sums and views save nothing, and make no NaN. One of them just before `node` may have let it in."""
    pending = {following: None for following, _ in node.next_functions}
    while pending:
        node, _ = pending.popitem()
        if node in places and not any(isinstance(each, Tensor) for _, each in private.saved_by(node)):
            if (place := places.pop(node)) and place.data is not None:
                return place
            pending |= {following: None for following, _ in node.next_functions}
    return None


def in_gradient(hooked: Hooked) -> Suspect:
    sums = iter(read([each for _, pair in hooked for each in pair]))
    for place, _ in hooked:
        given, passed = next(sums), next(sums)
        if math.isfinite(given) and not math.isfinite(passed):
            return Suspect("derivative", place.name, place.site)
    return Suspect("unknown")


def _noting(place: Place, hooked: Hooked) -> Any:
    def note(passed: Any, given: Any) -> None:
        ends = [[each for each in side if type(each) is Tensor and not each.is_sparse] for side in (given, passed)]
        if all(ends):
            hooked.append((place, [sum((each * 0).sum().real for each in side) for side in ends]))

    return lambda passed, given: unseen(note, (passed, given))


def _place(op: Operation) -> Place:
    data = next((value for value in op.reads if not value.tracked and "float" in value.seen.dtype), None)
    return Place(op.name, op.site, data.seen.name if data else None)


def _examine(node: Any, place: Place | None) -> tuple[str, str] | None:
    """The cause and the evidence, if the trouble is at this node or has reached it."""
    name = node_name(node)
    tensors = {
        key: each for key, each in private.saved_by(node) if isinstance(each, Tensor) and each.is_floating_point()
    }
    ranges = {key: read(stats[1:]) for key, each in tensors.items() if (stats := summary(each))}
    if name == "Mean" and private.reduced_nothing(node):
        return "empty", "its input has no elements"
    if name.startswith("NllLoss") and ranges.get("total_weight") == [0, 0]:
        return "empty", "every label is its ignore_index"
    bad = [key for key, (low, high) in ranges.items() if math.isnan(low) or high == math.inf]
    if inputs := [key for key in bad if not key.startswith("result")]:
        what = "NaN" if math.isnan(ranges[inputs[0]][0]) else "Inf"
        if place and place.data is not None and not tensors[inputs[0]].requires_grad:
            return "data", f"{repr(place.data) if place.data else 'an input'} holds {what} before {place.name} reads it"
        return "half" if what == "Inf" and tensors[
            inputs[0]
        ].element_size() == 2 else "unknown", f"{what} has reached its input"
    low, high = ranges.get("other" if name == "Div" else "self", (math.nan, math.nan))
    if name == "Div" and low == high == 0:
        return "empty" if ranges.get("self", [0, 0]) == [0, 0] else "domain", "it divides by 0"
    outside = {"Log": low <= 0, "Log2": low <= 0, "Log10": low <= 0, "Log1P": low <= -1, "Div": low == 0 or high == 0}
    if outside.get(name) or (name in ("Acos", "Asin") and max(-low, high) > 1):
        return "domain", f"its {'divisor' if name == 'Div' else 'input'} is in [{low:.3g}, {high:.3g}]"
    if bad:
        return "domain" if name.startswith(_SINGULAR) else "unknown", "its result is not finite"
    return None

"""The forward passes before a backward call. A run records the first as a call; its graphs hold the others."""

from __future__ import annotations

from framework.measure.watched import Tables
from framework.probe.records import Event, SeenGraph

ForwardPass = tuple[str, int | None]  # the module that the loop called, and the site of an op inside it


class Forwards:
    def __init__(self, tables: Tables) -> None:
        self._graphs = tables.graphs
        self._found: dict[tuple[int, int | None], list[ForwardPass]] = {}

    def between(self, first: Event, backward: Event) -> list[ForwardPass]:
        """In the graph that was last traced at this backward call. Empty if there is none that has `first`."""
        graphs = self._graphs
        traced = [key for key in graphs if graphs[key].site == backward.site and graphs[key].step <= backward.step]
        if not traced:
            return []
        key = max(traced, key=lambda key: graphs[key].step)
        if (key, first.site) not in self._found:
            self._found[key, first.site] = _passes(graphs[key], first.site)
        return self._found[key, first.site]


def _passes(graph: SeenGraph, first: int | None) -> list[ForwardPass]:
    """From the op at `first` on: what comes before was computed for an earlier backward call."""
    outermost: list[int] = []
    for number, call in enumerate(graph.calls):
        outermost.append(number if call.caller is None else outermost[call.caller])
    start = next((at for at, op in enumerate(graph.ops) if op.site == first), len(graph.ops))
    sites: dict[int, int | None] = {}
    for op in graph.ops[start:]:
        if op.call is not None and any(graph.values[each].weight is not None for each in op.inputs):
            sites.setdefault(outermost[op.call], op.site)
    return [(graph.calls[call].module, site) for call, site in sites.items()]

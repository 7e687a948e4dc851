"""Walks over the graph that autograd itself has built."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import Tensor

AutogradNode = Any


def nodes_behind(tensors: Iterable[Any], inputs: Iterable[Any] = ()) -> list[AutogradNode]:
    """Each node after those that it leads to. With `inputs`, only the nodes that a backward call for them runs."""
    ordered: list[AutogradNode] = []
    seen: set[AutogradNode] = set()
    pending = [(tensor.grad_fn, False) for tensor in tensors if isinstance(tensor, Tensor)]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            ordered.append(node)
        elif node is not None and node not in seen:
            seen.add(node)
            pending += [(node, True), *((following, False) for following, _ in node.next_functions)]
    wanted = {tensor for tensor in inputs if isinstance(tensor, Tensor)}
    if not wanted:
        return ordered
    ends = {tensor.grad_fn for tensor in wanted if tensor.grad_fn}
    ends |= {node for node in ordered if getattr(node, "variable", None) in wanted}
    return leading_to(ordered, ends)


def leading_to(nodes: list[AutogradNode], ends: set[AutogradNode]) -> list[AutogradNode]:
    """Those of `nodes`, which are in the order of `nodes_behind`, from which a gradient goes on to one of `ends`."""
    found: dict[AutogradNode, None] = {}
    for node in nodes:
        if any(following in ends or following in found for following, _ in node.next_functions):
            found[node] = None
    return [*found]


def leaves_behind(tensor: Tensor) -> list[Tensor]:
    return [node.variable for node in nodes_behind([tensor]) if hasattr(node, "variable")]

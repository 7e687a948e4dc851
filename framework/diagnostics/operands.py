"""Which input of an op is which, in any dialect, and what made it."""

from __future__ import annotations

from framework.backward.values import Node, Value
from framework.ops.meaning import Meaning


def first_input(node: Node) -> Value | None:
    """As its kernel or its framework declares them: a file may list the slots in any order."""
    binding = node.info.binding
    wanted = binding.definition.inputs[0].name if binding and binding.definition.inputs else None
    named = (values[0] for slot, values in node.reads.items() if values and binding and binding.ours(slot) == wanted)
    return next(named, None) or next(iter(node.data), None)


def before_rearranging(value: Value) -> Value:
    while (node := value.producer) and node.info.means(Meaning.REARRANGES) and (earlier := first_input(node)):
        value = earlier
    return value

"""What a graph is made of: values, and the nodes that read and write them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from framework.ir import Block, Operator, Variable
from framework.ir.dtypes import carries_gradient
from framework.ops.info import OpInfo

if TYPE_CHECKING:
    from framework.backward.control import FlowNode


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """One version of a variable. It has no producer when it comes from outside: a feed or a parameter."""

    var: Variable
    producer: Node | None = None
    version: int = 0  # how many times the program has written the name, this write included
    consumers: list[Node] = field(default_factory=list)
    overwriter: Operator | None = None  # the op that next writes the same variable

    @property
    def name(self) -> str:
        return self.var.name

    @property
    def key(self) -> str:
        """The same in every graph of the program, and in every process."""
        return f"{self.var.name}#{self.version}"

    @property
    def order(self) -> int:
        """When it is written; before everything, if it comes from outside."""
        return self.producer.order if self.producer else -1

    @property
    def is_float(self) -> bool:
        return self.var.kind != "other" and carries_gradient(self.var.dtype)

    def __repr__(self) -> str:
        return f"Value({self.name})"


ValueSlots = dict[str, list[Value | None]]


@dataclass(eq=False, slots=True, repr=False)
class Node:
    op: Operator
    info: OpInfo
    order: int
    reads: ValueSlots = field(default_factory=dict)
    writes: ValueSlots = field(default_factory=dict)
    data: list[Value] = field(default_factory=list)  # the inputs whose contents matter
    grad_inputs: list[Value] = field(default_factory=list)  # those of them that a gradient can reach
    outputs: list[Value] = field(default_factory=list)
    grad_outputs: list[Value] = field(default_factory=list)  # the outputs whose gradient the op takes
    implied: Operator | None = None  # the op that this node stands for, when `op` only implies it

    @property
    def inputs(self) -> list[Value]:
        return [value for values in self.reads.values() for value in values if value]

    def __repr__(self) -> str:
        return f"Node({self.op.place})"


@dataclass(eq=False)
class Body:
    """One block's part of the graph."""

    block: Block
    nodes: list[Node | FlowNode] = field(default_factory=list)
    current: dict[str, Value] = field(default_factory=dict)  # the last version of each name

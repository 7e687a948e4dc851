"""What a graph is made of: values, and the nodes that read and write them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from framework.ir import EMPTY, Block, GradState, Operator, Slots, Variable
from framework.ir.dtypes import carries_gradient
from framework.ops.info import OpInfo, inputs_of

if TYPE_CHECKING:
    from framework.backward.control import FlowNode


class Value:
    """One version of a variable. It has no producer when it comes from outside: a feed or a parameter."""

    __slots__ = ("consumers", "is_float", "overwriter", "producer", "var", "version")

    def __init__(self, var: Variable, producer: Node | None = None, version: int = 0) -> None:
        self.var, self.producer = var, producer
        self.version = version  # how many times the program has written the name, this write included
        self.is_float = var.kind != "other" and carries_gradient(var.dtype)
        self.consumers: list[Node] = []
        self.overwriter: Operator | None = None  # the op that next writes the same variable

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

    def __repr__(self) -> str:
        return f"Value({self.name})"


ValueSlots = dict[str, list[Value | None]]
MERGE = OpInfo(GradState.HAS_GRAD_MAKER, kind="assign")  # of a node at which control flow joins values


class Node:
    __slots__ = ("data", "grad_inputs", "grad_outputs", "implied", "info", "inputs", "op", "order", "outputs")

    def __init__(self, op: Operator, info: OpInfo, order: int) -> None:
        self.op, self.info, self.order = op, info, order
        self.inputs: list[Value] = []
        self.data: list[Value] = []  # the inputs whose contents matter
        self.grad_inputs: list[Value] = []  # those of them that a gradient can reach
        self.outputs: list[Value] = []
        self.grad_outputs: list[Value] = []  # the outputs whose gradient the op takes
        self.implied: Operator | None = None  # the op that this node stands for, when `op` only implies it

    @property
    def reads(self) -> ValueSlots:
        """The inputs by slot. Few nodes are ever asked, so none keeps them."""
        if self.info is MERGE:
            return {"X": [*self.inputs]}
        slots = inputs_of(self.implied or self.op, self.info)
        return _by_slot({slot: names for slot, names in slots.items() if names}, self.inputs)

    @property
    def writes(self) -> ValueSlots:
        return {} if self.info is MERGE else _by_slot((self.implied or self.op).outputs, self.outputs)

    def __repr__(self) -> str:
        return f"Node({self.op.place})"


def _by_slot(slots: Slots, values: list[Value]) -> ValueSlots:
    rest = iter(values)
    return {slot: [None if name == EMPTY else next(rest) for name in names] for slot, names in slots.items()}


@dataclass(eq=False)
class Body:
    """One block's part of the graph."""

    block: Block
    nodes: list[Node | FlowNode] = field(default_factory=list)
    current: dict[str, Value] = field(default_factory=dict)  # the last version of each name

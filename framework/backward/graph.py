"""A program as a graph of values, in which each write of a variable is a new version.

Sub-blocks are part of the same graph. Where control flow joins values, a *merge* node passes gradients
through unchanged; a loop's merges close cycles. The graph does not depend on any stop_gradient flag.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from framework.ir import EMPTY, Block, NotFoundError, Operator, Program, Variable, limits
from framework.ir.dtypes import carries_gradient
from framework.ops.definition import GradState
from framework.ops.flow import Flow, flow_of
from framework.ops.info import INPUT_OPS, MARKER_OPS, OpInfo, describe, inputs_of, written_back

MERGE = OpInfo(GradState.HAS_GRAD_MAKER, kind="assign")


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """One version of a variable. It has no producer when it comes from outside: a feed or a parameter."""

    var: Variable
    producer: Node | None = None
    consumers: list[Node] = field(default_factory=list)
    overwriter: Operator | None = None  # the op that next writes the same variable

    @property
    def name(self) -> str:
        return self.var.name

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
    block: Block
    steps: list[Node | FlowNode] = field(default_factory=list)
    current: dict[str, Value] = field(default_factory=dict)  # the last version of each name
    entry: dict[str, Value] = field(default_factory=dict)  # the state, as the block first sees it
    results: dict[str, Value] = field(default_factory=dict)  # the state that it updates


@dataclass(eq=False)
class FlowNode:
    op: Operator
    flow: Flow
    initial: dict[str, Value]  # by state name
    bodies: list[Body]
    final: dict[str, Value]  # by outer name


class Graph:
    def __init__(self, program: Program) -> None:
        limits.OPS.check(sum(len(block.ops) for block in program.blocks))
        self.program = program
        self.nodes: list[Node] = []
        self.leaves: dict[str, Value] = {}
        self.top = Body(program.global_block())
        for var in program.global_block().all_parameters():
            self._read(self.top, var.name)
        self._add_block(self.top)

    def value(self, name: str) -> Value:
        """The last version of a variable of the global block, or a parameter as it is before the step."""
        var = self.program.var(name)
        if var.is_parameter and name in self.leaves:
            return self.leaves[name]
        if name in self.top.current or var.block.idx == 0:
            return self._read(self.top, name)
        for node in reversed(self.nodes):
            for value in node.outputs:
                if value.var is var:
                    return value
        raise NotFoundError(f"No op computes the variable '{name}'.")

    @property
    def parameters(self) -> list[Value]:
        return [value for value in self.leaves.values() if value.var.is_parameter]

    @cached_property
    def versions(self) -> dict[Variable | str, list[Value]]:
        """The values that ops write: by variable, and by the group of the statement that stopped them."""
        found: dict[Variable | str, list[Value]] = {}
        for value in (value for node in self.nodes for value in node.outputs):
            found.setdefault(value.var, []).append(value)
            if value.var.stopped_by and value.var.stopped_by.group:
                found.setdefault(value.var.stopped_by.group, []).append(value)
        return found

    def _add_block(self, body: Body) -> None:
        for op in body.block.ops:
            if flow := flow_of(op):
                body.steps.append(self._add_flow(body, op, flow))
            elif op.type in INPUT_OPS:
                for name in op.output_names:
                    self._read(body, name)
            elif op.type not in MARKER_OPS:
                self._add_op(body, op, op)

    def _add_op(self, body: Body, op: Operator, meant: Operator) -> None:
        info = describe(meant)
        node = self._node(op, info)
        node.implied = None if meant is op else meant
        body.steps.append(node)
        passes = info.gradient is not GradState.NON_DIFFERENTIABLE
        for slot, names in inputs_of(meant, info).items():
            if not names:
                continue
            values = node.reads[slot] = [None if name == EMPTY else self._read(body, name) for name in names]
            differentiable = passes and (info.grad_inputs is None or slot in info.grad_inputs)
            for value in filter(None, values):
                value.consumers.append(node)
                if slot not in info.shape_inputs:
                    node.data.append(value)
                    if differentiable and value.is_float:
                        node.grad_inputs.append(value)
        for slot, names in meant.outputs.items():
            values = node.writes[slot] = [None if name == EMPTY else self._write(body, name, node) for name in names]
            if passes and (info.grad_outputs is None or slot in info.grad_outputs):
                node.grad_outputs += [value for value in values if value and value.is_float]
        for new, old in written_back(op, info):
            self._add_op(body, op, Operator(op.block, "assign", {"X": [new]}, {"Out": [old]}, {}))

    def _add_flow(self, outer: Body, op: Operator, flow: Flow) -> FlowNode:
        initial = {
            state: self._read(outer, name)
            for state, name in flow.initial.items()
            if state not in flow.optional or name in outer.current
        }
        bodies = []
        for index, results in zip(flow.blocks, flow.results, strict=True):
            body = Body(self.program.blocks[index])
            merges = {state: self._node(op, MERGE) for state in initial}
            for state, merge in merges.items():
                _join(merge, initial[state])
                body.entry[state] = self._write(body, state, merge)
                merge.grad_outputs += [value for value in merge.outputs if value.is_float]
            self._add_block(body)
            body.results = {state: self._read(body, name) for state, name in results.items()}
            for state in body.results.keys() & merges.keys() if flow.loop else ():
                _join(merges[state], body.results[state])
            bodies.append(body)
        final = {}
        for name, state in flow.final.items():
            merge = self._node(op, MERGE)
            written = [body.results[state] for body in bodies if state in body.results]
            for value in written + ([initial[state]] if state in initial and len(written) < 2 else []):
                _join(merge, value)
            _join(merge, (bodies[0].entry if flow.loop else initial)[flow.condition], differentiable=False)
            final[name] = self._write(outer, name, merge)
            merge.grad_outputs += [value for value in merge.outputs if value.is_float]
        return FlowNode(op, flow, initial, bodies, final)

    def _node(self, op: Operator, info: OpInfo) -> Node:
        self.nodes.append(Node(op, info, len(self.nodes)))
        return self.nodes[-1]

    def _read(self, body: Body, name: str) -> Value:
        value = body.current.get(name)
        if value is None:
            value = body.current[name] = Value(_variable(body.block, name))
            self.leaves.setdefault(name, value)
        return value

    def _write(self, body: Body, name: str, node: Node) -> Value:
        if name in body.current:
            body.current[name].overwriter = node.op
        value = body.current[name] = Value(_variable(body.block, name), node)
        node.outputs.append(value)
        return value


def _variable(block: Block, name: str) -> Variable:
    """A name that was never declared gets a stand-in, so that the rest can still be analysed."""
    return block.find_var(name) or Variable(block, name)


def _join(merge: Node, value: Value, differentiable: bool = True) -> None:
    merge.reads.setdefault("X", []).append(value)
    merge.data.append(value)
    value.consumers.append(merge)
    if differentiable and value.is_float:
        merge.grad_inputs.append(value)

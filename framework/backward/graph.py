"""A program as a graph of values, in which each write of a variable is a new version. No flag changes it."""

from __future__ import annotations

from functools import cached_property

from framework.backward import control
from framework.backward.values import Body, Node, Value
from framework.ir import EMPTY, Block, GradState, NotFoundError, Operator, Program, Variable, limits
from framework.ops.describe import describe
from framework.ops.flow import flow_of
from framework.ops.info import INPUT_OPS, MARKER_OPS, OpInfo, inputs_of, written_back
from framework.ops.meaning import Meaning


class Graph:
    def __init__(self, program: Program) -> None:
        limits.OPS.check(sum(len(block.ops) for block in program.blocks))
        self.program = program
        self.nodes: list[Node] = []
        self.leaves: dict[str, Value] = {}
        self.last_ancestors: tuple[list[Value], set[Value]] = [], set()  # kept for `Reach`, with their targets
        self._writes: dict[str, int] = {}
        self.top = Body(program.global_block())
        for var in program.global_block().all_parameters():
            self.read(self.top, var.name)
        self.add_block(self.top)

    def value(self, name: str) -> Value:
        """The last version of a variable of the global block, or a parameter as it is before the step."""
        var = self.program.var(name)
        if var.is_parameter and name in self.leaves:
            return self.leaves[name]
        if name in self.top.current or var.block.idx == 0:
            return self.read(self.top, name)
        for node in reversed(self.nodes):
            for value in node.outputs:
                if value.var is var:
                    return value
        raise NotFoundError(f"No op computes the variable '{name}'.")

    @cached_property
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

    @cached_property
    def infos(self) -> set[OpInfo]:
        """One for each type of op, so far fewer than the nodes."""
        return {node.info for node in self.nodes}

    def meaning(self, *meanings: Meaning) -> list[Node]:
        """The nodes whose op does any of these, in order."""
        infos = {info for info in self.infos if info.means(*meanings)}
        return [node for node in self.nodes if node.info in infos] if infos else []

    def has(self, state: GradState) -> bool:
        return any(info.gradient is state for info in self.infos)

    def add_block(self, body: Body) -> None:
        for op in body.block.ops:
            if op.blocks and (flow := flow_of(op)):
                body.nodes.append(control.add_flow(self, body, op, flow))
            elif op.type in INPUT_OPS:
                for name in op.output_names:
                    # A weight that each pass assigns is declared like any other, and has no value until then.
                    if op.type != "builtin.parameter" or _variable(op.block, name).persistable:
                        self.read(body, name)
            elif op.type not in MARKER_OPS:
                self._add_op(body, op, op)

    def _add_op(self, body: Body, op: Operator, meant: Operator) -> None:
        info = describe(meant)
        node = self.new_node(op, info)
        node.implied = None if meant is op else meant
        body.nodes.append(node)
        passes = info.gradient is not GradState.NON_DIFFERENTIABLE
        for slot, names in inputs_of(meant, info).items():
            for name in names:
                if name != EMPTY:
                    value = body.current.get(name) or self.read(body, name)
                    value.consumers.append(node)
                    node.inputs.append(value)
                    if slot not in info.shape_inputs:
                        node.data.append(value)
                        if passes and value.is_float and (info.grad_inputs is None or slot in info.grad_inputs):
                            node.grad_inputs.append(value)
        for slot, names in meant.outputs.items():
            for name in names:
                if name != EMPTY:
                    value = self.write(body, name, node)
                    if passes and value.is_float and (info.grad_outputs is None or slot in info.grad_outputs):
                        node.grad_outputs.append(value)
        for new, old in written_back(op, info):
            self._add_op(body, op, Operator(op.block, "assign", {"X": [new]}, {"Out": [old]}, {}))

    def new_node(self, op: Operator, info: OpInfo) -> Node:
        self.nodes.append(Node(op, info, len(self.nodes)))
        return self.nodes[-1]

    def read(self, body: Body, name: str) -> Value:
        value = body.current.get(name)
        if value is None:
            value = body.current[name] = Value(_variable(body.block, name))
            self.leaves.setdefault(name, value)
        return value

    def write(self, body: Body, name: str, node: Node) -> Value:
        if name in body.current:
            body.current[name].overwriter = node.op
        version = self._writes[name] = self._writes.get(name, 0) + 1
        value = body.current[name] = Value(_variable(body.block, name), node, version)
        node.outputs.append(value)
        return value


def _variable(block: Block, name: str) -> Variable:
    """A name that was never declared gets a stand-in, so that the rest can still be analysed."""
    return block.vars.get(name) or block.find_var(name) or Variable(block, name)

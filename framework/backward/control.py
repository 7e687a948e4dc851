"""Conditionals and loops, in the graph and in the backward pass. A program without sub-blocks never comes here.

Sub-blocks are part of the one graph. Where control flow joins values, a *merge* node passes gradients through
unchanged; a loop's merges close cycles. The grad op holds a grad block for each branch or body.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from framework.backward.values import MERGE, Body, Node, Value
from framework.ir import Block, Operator, grad_var_name
from framework.ops.binding import GRAD
from framework.ops.flow import Flow
from framework.ops.grad_maker import OpDesc

if TYPE_CHECKING:
    from framework.backward.graph import Graph
    from framework.backward.plan import BackwardPlan


@dataclass(eq=False)
class Branch(Body):
    """A branch of a conditional, or a loop's body."""

    entry: dict[str, Value] = field(default_factory=dict)  # the state, as the block first sees it
    results: dict[str, Value] = field(default_factory=dict)  # the state that it updates


@dataclass(eq=False)
class FlowNode:
    op: Operator
    flow: Flow
    initial: dict[str, Value]  # by state name
    bodies: list[Branch]
    final: dict[str, Value]  # by outer name

    @property
    def grad_inputs(self) -> list[Value]:
        return [*self.initial.values()]

    @property
    def grad_outputs(self) -> list[Value]:
        return [*self.final.values()]


def add_flow(graph: Graph, outer: Body, op: Operator, flow: Flow) -> FlowNode:
    initial = {
        state: graph.read(outer, name)
        for state, name in flow.initial.items()
        if state not in flow.optional or name in outer.current
    }
    bodies = []
    for index, results in zip(flow.blocks, flow.results, strict=True):
        body = Branch(graph.program.blocks[index])
        merges = {state: graph.new_node(op, MERGE) for state in initial}
        for state, merge in merges.items():
            _join(merge, initial[state])
            body.entry[state] = _merged(graph, body, state, merge)
        graph.add_block(body)
        body.results = {state: graph.read(body, name) for state, name in results.items()}
        for state in body.results.keys() & merges.keys() if flow.loop else ():
            _join(merges[state], body.results[state])
        bodies.append(body)
    final = {}
    for name, state in flow.final.items():
        merge = graph.new_node(op, MERGE)
        written = [body.results[state] for body in bodies if state in body.results]
        for value in written + ([initial[state]] if state in initial and len(written) < 2 else []):
            _join(merge, value)
        _join(merge, (bodies[0].entry if flow.loop else initial)[flow.condition], differentiable=False)
        final[name] = _merged(graph, outer, name, merge)
    return FlowNode(op, flow, initial, bodies, final)


def differentiate_flow(plan: BackwardPlan, node: FlowNode) -> None:
    upstream = {node.flow.final[name]: plan.gradients[v] for name, v in node.final.items() if v in plan.gradients}
    wanted = {state: value for state, value in node.initial.items() if value in plan.active}
    branches = [_grad_block(plan, body) for body in node.bodies]
    flow = {
        "forward": asdict(node.flow),
        "branches": branches,
        "inputs": [*node.initial],
        "upstream": [*upstream],
        "outputs": [*wanted],
    }
    inputs = {"Input": plan.readable(node.grad_inputs), "Upstream": [*upstream.values()]}
    outputs = {"Out": plan.contribute([*wanted.values()])}
    op = plan.emit(OpDesc(node.op.type + GRAD, inputs, outputs, {"flow": flow}), node.op)
    op.blocks = tuple(branch["block"] for branch in branches)


def _grad_block(plan: BackwardPlan, body: Branch) -> dict[str, Any]:
    """From the gradients of the block's results to those of its entry state."""
    block = Block(plan.program, len(plan.program.blocks) + len(plan.blocks), body.block.idx)
    plan.blocks.append(block)
    outside, plan.block = plan.block, block
    updated = {state: value for state, value in body.results.items() if value in plan.active}
    seeds = {state: plan.declare(grad_var_name(value.name) + "@IN", value) for state, value in updated.items()}
    block.args = [*seeds.values()]
    plan.reverse(body, [(value, seeds[state]) for state, value in updated.items()], [*body.entry.values()])
    plan.block = outside
    results = {state: plan.gradients[value] for state, value in body.entry.items() if value in plan.gradients}
    return {"block": block.idx, "seeds": seeds, "results": results}


def _join(merge: Node, value: Value, differentiable: bool = True) -> None:
    merge.inputs.append(value)
    merge.data.append(value)
    value.consumers.append(merge)
    if differentiable and value.is_float:
        merge.grad_inputs.append(value)


def _merged(graph: Graph, body: Body, name: str, merge: Node) -> Value:
    value = graph.write(body, name, merge)
    if value.is_float:
        merge.grad_outputs.append(value)
    return value

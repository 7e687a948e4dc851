"""Work out the grad ops of a backward pass without touching the program."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import asdict
from typing import Any

from framework.backward.graph import Body, FlowNode, Node, Value
from framework.backward.reach import Reach
from framework.ir import EMPTY, Block, Operator, Slots, Variable, grad_var_name
from framework.ops.binding import GRAD
from framework.ops.grad_maker import grad_layout

# A partial gradient is a place in some op's output slot. It is named once we know whether it has siblings.
Partial = tuple[list[str], int]


class BackwardPlan:
    """`ops` are the grad ops of the global block, in order; `gradients` names each value's gradient."""

    def __init__(self, reach: Reach, seeds: dict[Value, str] | None = None) -> None:
        self.program = reach.graph.program
        self.ops: list[Operator] = []
        self.blocks: list[Block] = []
        self.variables: list[Variable] = []
        self.snapshots: dict[Operator, list[Operator]] = defaultdict(list)
        self.extra_outputs: list[tuple[Operator, str, str]] = []  # (forward op, slot, variable)
        self.gradients: dict[Value, str] = {}
        self._active = reach.active
        self._partials: dict[Value, list[Partial]] = defaultdict(list)
        self._taken = {var.name for var in self.program.list_vars()}
        self._uses: Counter[str] = Counter()
        self._kept: dict[Value, str] = {}
        self._block, self._ops = self.program.global_block(), self.ops
        # The gradients that the caller asked for get the plain names.
        self._reserved = {v: self._fresh(grad_var_name(v.name)) for v in reach.wanted if v in self._active}
        for target in reach.targets:
            if target in self._active:
                self._seed(target, (seeds or {}).get(target))
        self._reverse(reach.graph.top)
        for source in reach.wanted:
            self._gradient(source)

    def commit(self) -> None:
        """Put the planned ops into the program."""
        self.program.blocks += self.blocks
        for var in self.variables:
            var.block.vars[var.name] = var
        for op, slot, name in self.extra_outputs:
            op.outputs[slot] = [name]
        for block in {op.block for op in self.snapshots}:
            block.ops[:] = [each for op in block.ops for each in (*self.snapshots.get(op, ()), op)]
        self.program.global_block().ops += self.ops

    def _reverse(self, body: Body) -> None:
        for step in reversed(body.steps):
            if isinstance(step, FlowNode):
                self._differentiate_flow(step)
            elif any(value in self._partials for value in step.grad_outputs) and not self._active.isdisjoint(
                step.grad_inputs
            ):
                self._differentiate(step)
            else:
                for value in step.grad_outputs if isinstance(step, Node) else ():
                    self._gradient(value)

    def _differentiate(self, node: Node) -> None:
        op = node.implied or node.op
        layout = grad_layout(op, node.info)
        inputs = {slot: self._readable(node.reads[slot]) for slot in layout.inputs}
        inputs |= {slot: self._readable(node.writes[slot]) for slot in layout.outputs}
        inputs |= {slot: self._extra_output(op, slot) for slot in layout.unnamed}
        for slot, output in layout.upstream.items():
            names = [self._gradient(value) for value in node.writes[output]]
            if any(name != EMPTY for name in names):
                inputs[slot] = names
        outputs = {slot: self._contribute(node.reads[source]) for slot, source in layout.gradients.items()}
        self._emit(op.type + GRAD, inputs, outputs, dict(op.attrs), node.op)

    def _differentiate_flow(self, step: FlowNode) -> None:
        upstream = {step.flow.final[name]: self._gradient(v) for name, v in step.final.items() if v in self._partials}
        wanted = {state: value for state, value in step.initial.items() if value in self._active}
        if not upstream or not wanted:
            return
        branches = [self._grad_block(body) for body in step.bodies]
        flow = {
            "forward": asdict(step.flow),
            "branches": branches,
            "inputs": [*step.initial],
            "upstream": [*upstream],
            "outputs": [*wanted],
        }
        inputs = {"Input": self._readable([*step.initial.values()]), "Upstream": [*upstream.values()]}
        outputs = {"Out": self._contribute([*wanted.values()])}
        op = self._emit(step.op.type + GRAD, inputs, outputs, {"flow": flow}, step.op)
        op.blocks = tuple(branch["block"] for branch in branches)

    def _grad_block(self, body: Body) -> dict[str, Any]:
        """The grad block of one branch or loop body: from its results' gradients to its entry state's."""
        outside = self._block, self._ops
        block = Block(self.program, len(self.program.blocks) + len(self.blocks), body.block.idx)
        self.blocks.append(block)
        self._block, self._ops = block, block.ops
        seeds = {}
        for state, value in body.results.items():
            if value in self._active:
                seeds[state] = self._declare(self._fresh(grad_var_name(value.name) + "@IN"), value)
                self._seed(value, seeds[state])
        block.args = [*seeds.values()]
        self._reverse(body)
        results = {state: self._gradient(value) for state, value in body.entry.items() if value in self._partials}
        self._block, self._ops = outside
        return {"block": block.idx, "seeds": seeds, "results": results}

    def _seed(self, value: Value, given: str | None) -> None:
        outputs, var = {"Out": self._contribute([value])}, value.var
        if given is not None:
            self._emit("assign", {"X": [given]}, outputs, {})
        elif var.is_scalar and var.dtype and _is_reduced(value):
            self._emit("fill_constant", {}, outputs, {"shape": [*(var.shape or ())], "value": 1.0, "dtype": var.dtype})
        else:
            self._emit("fill_any_like", {"X": self._readable([value])}, outputs, {"value": 1.0})

    def _contribute(self, values: list[Value | None]) -> list[str]:
        """An output slot with a partial gradient for each value that needs one."""
        slot = [EMPTY] * len(values)
        wanted = [(position, value) for position, value in enumerate(values) if value and value in self._active]
        for position, value in wanted:
            self._partials[value].append((slot, position))
        return slot if wanted else []

    def _gradient(self, value: Value | None) -> str:
        """The name of a value's whole gradient, summing its partial gradients if there are several."""
        if value is None or value not in self._partials:
            return EMPTY
        if value not in self.gradients:
            name = self._declare(self._reserved.get(value) or self._fresh(grad_var_name(value.name)), value)
            self.gradients[value] = name
            partials = self._partials[value]
            for number, (slot, position) in enumerate(partials):
                alone = len(partials) == 1
                slot[position] = name if alone else self._declare(self._fresh(f"{name}@RENAME@{number}"), value)
            if len(partials) > 1:
                total = self._emit("sum", {"X": [slot[position] for slot, position in partials]}, {"Out": [name]}, {})
                beside = value.producer or value.consumers[0]
                total.scope, total.source = beside.op.scope, beside.op.source
        return self.gradients[value]

    def _readable(self, values: list[Value | None]) -> list[str]:
        return [EMPTY if value is None else self._keep(value) if value.overwriter else value.name for value in values]

    def _keep(self, value: Value) -> str:
        """Save a version under another name just before it is overwritten."""
        if value not in self._kept and (before := value.overwriter):
            name = self._kept[value] = self._declare(self._fresh(value.name + "@KEPT"), value, before.block)
            copy = Operator(before.block, "assign", {"X": [value.name]}, {"Out": [name]}, {}, "backward", before.source)
            copy.scope = before.scope
            self.snapshots[before].append(copy)
        return self._kept[value]

    def _extra_output(self, op: Operator, slot: str) -> list[str]:
        name = self._fresh(f"{op.output_names[0]}@{slot}")
        self.variables.append(Variable(op.block, name, stop_gradient=True))
        self.extra_outputs.append((op, slot, name))
        return [name]

    def _emit(
        self, type: str, inputs: Slots, outputs: Slots, attrs: dict[str, Any], forward: Operator | None = None
    ) -> Operator:
        op = Operator(self._block, type, inputs, outputs, attrs, "backward", forward=forward)
        if forward is not None:
            op.source, op.scope = forward.source, forward.scope
        self._ops.append(op)
        return op

    def _declare(self, name: str, like: Value, block: Block | None = None) -> str:
        self.variables.append(Variable(block or self._block, name, like.var.dtype, like.var.shape, kind=like.var.kind))
        return name

    def _fresh(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._uses[wish] += 1
            name = f"{wish}@{self._uses[wish]}"
        self._taken.add(name)
        return name


def _is_reduced(value: Value) -> bool:
    """A declared shape can be wrong, so only a reduction's is trusted; any other loss lends its own at run time."""
    return value.producer is not None and value.producer.info.kind.startswith(("mean", "reduce_"))

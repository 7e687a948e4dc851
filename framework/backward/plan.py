"""Turn the backward pass into grad ops with named variables, without touching the program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from framework.backward import control
from framework.backward.order import Complete, backward_order, seed_type
from framework.backward.reach import Reach
from framework.backward.values import Body, Node, Value
from framework.ir import EMPTY, Block, FreshNames, Operator, Variable, grad_var_name
from framework.ops.grad_maker import OpDesc, assemble_grad_op, grad_layout

# A partial gradient is a place in some op's output slot. It is named once we know whether it has siblings.
Partial = tuple[list[str], int]


class BackwardPlan:
    """`ops` are the grad ops of the global block, in order; `gradients` names each value's gradient.

    `seeds` names the gradient of a target, which is otherwise all ones.
    """

    def __init__(self, reach: Reach, seeds: dict[Value, str] | None = None) -> None:
        self.program, self.active = reach.graph.program, reach.active
        self.block = self.program.global_block()  # the one that ops are being planned for
        self.ops: list[Operator] = []
        self.blocks: list[Block] = []
        self.variables: list[Variable] = []
        self.snapshots: dict[Operator, list[Operator]] = defaultdict(list)
        self.extra_outputs: list[tuple[Operator, str, str]] = []  # (forward op, slot, variable)
        self.gradients: dict[Value, str] = {}
        self._partials: dict[Value, list[Partial]] = defaultdict(list)
        self._names = FreshNames({var.name for var in self.program.list_vars()})
        self._kept: dict[Value, str] = {}
        # The gradients that the caller asked for get the plain names.
        self._reserved = {v: self._names.take(grad_var_name(v.name)) for v in reach.wanted if v in self.active}
        starts = [(target, (seeds or {}).get(target)) for target in reach.targets if target in self.active]
        self.reverse(reach.graph.top, starts, reach.wanted)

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

    def reverse(self, body: Body, starts: list[tuple[Value, str | None]], ends: list[Value]) -> None:
        for value, given in starts:
            self._seed(value, given)
        for each in backward_order(body, [value for value, _ in starts], ends, self.active):
            if isinstance(each, Complete):
                self._add_up(each.value)
            elif isinstance(each, Node):
                self._differentiate(each)
            else:
                control.differentiate_flow(self, each)

    def _seed(self, value: Value, given: str | None) -> None:
        outputs, var = {"Out": self.contribute([value])}, value.var
        if given is not None:
            self.emit(OpDesc("assign", {"X": [given]}, outputs, {}))
        elif (type := seed_type(value)) == "fill_constant":
            self.emit(OpDesc(type, {}, outputs, {"shape": [*(var.shape or ())], "value": 1.0, "dtype": var.dtype}))
        else:
            self.emit(OpDesc(type, {"X": self.readable([value])}, outputs, {"value": 1.0}))

    def _differentiate(self, node: Node) -> None:
        op = node.implied or node.op
        layout = grad_layout(op, node.info)

        def kept(slot: str) -> list[str]:
            if slot in layout.unnamed:
                return self._extra_output(op, slot)
            return self.readable((node.reads if slot in layout.inputs else node.writes)[slot])

        def arriving(slot: str) -> list[str]:
            return [self.gradients.get(value, EMPTY) if value else EMPTY for value in node.writes[slot]]

        desc = assemble_grad_op(op, layout, kept, arriving, leaving=lambda slot: self.contribute(node.reads[slot]))
        self.emit(desc, node.op).captured = op.captured

    def contribute(self, values: Sequence[Value | None]) -> list[str]:
        """An output slot with a partial gradient for each value that needs one."""
        slot = [EMPTY] * len(values)
        wanted = [(position, value) for position, value in enumerate(values) if value and value in self.active]
        for position, value in wanted:
            self._partials[value].append((slot, position))
        return slot if wanted else []

    def _add_up(self, value: Value) -> None:
        """Name a value's whole gradient, and sum its partial gradients if there are several."""
        name = self.gradients[value] = self.declare(grad_var_name(value.name), value, self._reserved.get(value))
        partials = self._partials[value]
        for number, (slot, position) in enumerate(partials):
            slot[position] = name if len(partials) == 1 else self.declare(f"{name}@RENAME@{number}", value)
        if len(partials) > 1:
            total = self.emit(OpDesc("sum", {"X": [slot[at] for slot, at in partials]}, {"Out": [name]}, {}))
            beside = value.producer or value.consumers[0]
            total.scope, total.source = beside.op.scope, beside.op.source

    def readable(self, values: Sequence[Value | None]) -> list[str]:
        """Names under which a grad op finds these values, also those that a later op overwrites."""
        return [EMPTY if value is None else self._keep(value) if value.overwriter else value.name for value in values]

    def _keep(self, value: Value) -> str:
        """Save a version under another name just before it is overwritten."""
        if value not in self._kept and (before := value.overwriter):
            name = self._kept[value] = self.declare(value.name + "@KEPT", value, block=before.block)
            copy = Operator(before.block, "assign", {"X": [value.name]}, {"Out": [name]}, {}, "backward", before.source)
            copy.scope = before.scope
            self.snapshots[before].append(copy)
        return self._kept[value]

    def _extra_output(self, op: Operator, slot: str) -> list[str]:
        name = self._names.take(f"{op.output_names[0]}@{slot}")
        self.variables.append(Variable(op.block, name, stop_gradient=True))
        self.extra_outputs.append((op, slot, name))
        return [name]

    def emit(self, desc: OpDesc, forward: Operator | None = None) -> Operator:
        op = Operator(self.block, desc.type, desc.inputs, desc.outputs, desc.attrs, "backward", forward=forward)
        if forward is not None:
            op.source, op.scope = forward.source, forward.scope
        (self.block.ops if self.block.idx else self.ops).append(op)
        return op

    def declare(self, wish: str, like: Value, reserved: str | None = None, block: Block | None = None) -> str:
        name, var = reserved or self._names.take(wish), like.var
        self.variables.append(Variable(block or self.block, name, var.dtype, var.shape, kind=var.kind))
        return name

"""The forward tensors that each grad op keeps alive until it runs, and those that the default grad maker would."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from framework.backward.values import MERGE, Node, Value
from framework.diagnostics.analysis import Analysis
from framework.ir import Operator
from framework.ir.dtypes import ITEM_SIZE
from framework.ops.grad_maker import grad_layout


@dataclass(frozen=True)
class Kept:
    """Bytes are None where a size is not known: nothing has run, and the program declares no full shape."""

    names: list[str]
    bytes: int | None


@dataclass(frozen=True)
class OpMemory:
    op: Operator
    own_grad_maker: bool
    kept: Kept
    by_default: Kept


@dataclass(frozen=True)
class BackwardMemory:
    """The totals count a tensor once, however many grad ops keep it. Parameters live anyway and never count."""

    ops: list[OpMemory]
    kept: Kept
    by_default: Kept


def backward_memory(analysis: Analysis) -> BackwardMemory:
    plan = analysis.plan
    differentiated = {op.forward for ops in (plan.ops, *(block.ops for block in plan.blocks)) for op in ops}
    rows: list[OpMemory] = []
    all_kept: list[Value] = []
    all_default: list[Value] = []
    for node in analysis.graph.nodes:
        if node.op not in differentiated or node.info is MERGE or node.implied:
            continue
        binding = node.info.binding
        own = binding is not None and binding.definition.own_grad is not None
        default = [*node.data, *node.outputs]
        kept = _read_by_own_grad_op(node) if own else default
        rows.append(OpMemory(node.op, own, _kept(analysis, kept), _kept(analysis, default)))
        all_kept += kept
        all_default += default
    return BackwardMemory(rows, _kept(analysis, all_kept), _kept(analysis, all_default))


def _read_by_own_grad_op(node: Node) -> list[Value]:
    layout, binding = grad_layout(node.op, node.info), node.info.binding
    assert binding is not None
    slots = {slot: node.reads[slot] for slot in layout.inputs} | {slot: node.writes[slot] for slot in layout.outputs}
    shape_only = binding.definition.grad_def.shape_only
    return [v for slot, values in slots.items() if binding.ours(slot) not in shape_only for v in values if v]


def _kept(analysis: Analysis, values: Iterable[Value]) -> Kept:
    tensors = [value for value in dict.fromkeys(values) if not value.var.persistable and value.var.kind == "tensor"]
    sizes = [_bytes(analysis, value) for value in tensors]
    return Kept([value.name for value in tensors], None if None in sizes else sum(filter(None, sizes)))


def _bytes(analysis: Analysis, value: Value) -> int | None:
    shape = value.var.shape
    if analysis.numbers:  # what a run did not record is empty, or an output that our kernel has no use for
        stats = analysis.numbers.values.get(value.name)
        shape = stats.shape if stats else (0,)
    if shape is None or any(size < 0 for size in shape):
        return None
    return math.prod(shape) * ITEM_SIZE.get(value.var.dtype or "float32", 4)

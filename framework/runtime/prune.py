"""Keep only the ops that some variables depend on."""

from __future__ import annotations

from collections.abc import Iterable

from framework.ir import Operator
from framework.ops.describe import describe
from framework.ops.flow import flow_of
from framework.ops.info import INPUT_OPS, MARKER_OPS, inputs_of, written_back


def reads_and_writes(op: Operator) -> tuple[list[str], list[str]]:
    """The names that an op reads and writes, with those of its sub-blocks and those that it only implies."""
    if op.type in INPUT_OPS:
        return op.output_names, []
    if op.type in MARKER_OPS:
        return [], []
    if flow := flow_of(op):
        return flow.reads, [*flow.final]
    info = describe(op)
    reads = [name for names in inputs_of(op, info).values() for name in names]
    return reads, op.output_names + [target for _, target in written_back(op, info)]


def needed_ops(ops: list[Operator], names: Iterable[str]) -> list[Operator]:
    """The ops, in order, that it takes to compute the last version of each of `names`."""
    needed, kept = set(names), []
    for op in reversed(ops):
        reads, writes = reads_and_writes(op)
        if not needed.isdisjoint(writes):
            kept.append(op)
            if op.blocks:  # a branch that does not run leaves the earlier value
                needed.update(writes)
            else:
                needed.difference_update(writes)
            needed.update(reads)
    return kept[::-1]

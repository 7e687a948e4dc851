"""Which ops a step runs, and what keeps it from running."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from framework.backward.reach import Reach
from framework.ir import Operator, Program, Variable
from framework.ops.flow import CONDITIONALS, LOOPS
from framework.runtime.instructions import without_kernel
from framework.runtime.prune import needed_ops, reads_and_writes


def forward_ops(reach: Reach, feed: Mapping[str, Any]) -> list[Operator]:
    """What the loss needs. A hand-written program runs all its forward ops that can, so that each is checked."""
    ops = reach.graph.program.global_block().ops
    if not reach.targets:
        return [op for op in ops if op.role == "forward"]
    needed = needed_ops(ops, [target.name for target in reach.targets])
    if reach.graph.program.dialect.hand_written:
        wanted = set(needed)
        everything = [op for op in ops if op.role == "forward" or op in wanted]
        if not without_value(reach, everything, feed):
            return everything
    return needed


def obstacles(reach: Reach, feed: Mapping[str, Any]) -> tuple[list[str], list[Operator]]:
    """What keeps the step from running: inputs without a value, and ops without a kernel."""
    # The graph answers the common case, a file without weights or feeds, with no pass over the ops.
    graph, needed = reach.graph, reach.ancestors
    if lacking := valueless(
        reach.graph.program, [value.var for value in graph.leaves.values() if value in needed], feed
    ):
        unbound = [node.op for node in graph.nodes if not node.info.binding and not needed.isdisjoint(node.outputs)]
        return lacking, without_kernel([op for op in unbound if op.type not in LOOPS | CONDITIONALS])
    ops = forward_ops(reach, feed)
    return without_value(reach, ops, feed), without_kernel(ops)


def without_value(reach: Reach, ops: list[Operator], feed: Mapping[str, Any]) -> list[str]:
    """The feeds and weights that `ops` read and nobody has given."""
    program, lacking = reach.graph.program, {}
    have = {*feed, *program.values}
    for op in ops:
        reads, writes = reads_and_writes(op)
        lacking.update(dict.fromkeys(name for name in reads if name not in have))
        have.update(writes)
    return valueless(program, filter(None, map(program.global_block().find_var, lacking)), feed)


def valueless(program: Program, variables: Iterable[Variable], feed: Mapping[str, Any]) -> list[str]:
    """The names of those without a value, feeds first."""
    initialised = program.dialect.hand_written  # the executor gives our own parameters their first values
    return [
        var.name
        for var in sorted(variables, key=lambda var: var.persistable)
        if var.kind == "tensor" and var.name not in feed and var.name not in program.values
        if not (var.is_parameter and initialised)
    ]

"""Who answers for an op: the capture that saw it run, one of Paddle's catalogs, or our registry."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from framework.ir import Dialect, GradState, Operator
from framework.ops.binding import GRAD, Binding, find_binding
from framework.ops.catalog.description import describe_by_catalog
from framework.ops.info import DETACH_OPS, OpInfo, names_op
from framework.ops.pytorch.description import describe_captured
from framework.ops.registry import registry


def describe(op: Operator) -> OpInfo:
    program = op.block.program
    if "flow" in op.attrs and op.type.endswith(GRAD):
        return _describe_flow_grad(op.type.count(GRAD), program.dialect)
    signature = op.captured and op.captured.signature
    captured = signature and describe_captured(op.type, signature, program.dialect)
    info = captured or _describe_type(op.type, program.dialect.name)
    if program.without_grad_maker and any(names_op(name, op, info) for name in program.without_grad_maker):
        return replace(info, gradient=GradState.MISSING, grad_inputs=None, grad_outputs=None, always_raises=True)
    return info


@lru_cache(maxsize=4096)
def _describe_type(op_type: str, dialect_name: str) -> OpInfo:
    dialect = Dialect.named(dialect_name)  # a name is far quicker to hash, and this is asked for every op
    binding = find_binding(op_type, dialect)
    registered = OpInfo.of(binding, dialect) if binding else None
    if registered and (dialect.hand_written or op_type in DETACH_OPS):
        return registered
    return describe_by_catalog(op_type, dialect, registered)


@lru_cache(maxsize=16)
def _describe_flow_grad(order: int, dialect: Dialect) -> OpInfo:
    binding = Binding(registry()["flow_backward"])
    for _ in range(order - 1):
        binding = binding.differentiated()
    return OpInfo.of(binding, dialect)

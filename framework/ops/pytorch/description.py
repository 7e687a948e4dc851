"""A captured op's signature, as a definition that can be differentiated and run."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from framework.ir import Dialect
from framework.ir.capture import Signature
from framework.ops.binding import GRAD, HIGHEST_ORDER, Binding
from framework.ops.definition import OpDef
from framework.ops.info import OpInfo
from framework.ops.pytorch.replay import can_replay, make_kernel


def reads_only_shape(op_type: str, slot: str) -> bool:
    """Torch's schemas do not say, but it names every such factory in one of two ways."""
    namespace, _, name = op_type.partition(".")
    return namespace == "aten" and slot == "self" and (name.endswith("_like") or name.startswith("new_"))


@lru_cache(maxsize=4096)
def describe_captured(op_type: str, signature: Signature, dialect: Dialect) -> OpInfo | None:
    """None if `op_type` is neither the signature's own nor one of its grad ops."""
    order = op_type[len(signature.type) :].count(GRAD)
    if op_type != signature.type + GRAD * order or order > HIGHEST_ORDER:
        return None
    definition = OpDef(
        type=signature.type,
        inputs=signature.inputs,
        outputs=signature.outputs,
        kernel=make_kernel(signature),
        attrs={"args": {}},
        keywords=frozenset({"args", "device"}),
        gradient=signature.gradient,
        no_grad=signature.no_grad,
        shape_only=frozenset(slot.name for slot in signature.inputs if reads_only_shape(signature.type, slot.name)),
    )
    binding = Binding(definition)
    for _ in range(order):
        binding = binding.differentiated()
    kind = signature.kind or signature.type.partition(".")[2]
    info = replace(OpInfo.of(binding, dialect), kind=kind + GRAD * order)
    return (
        info
        if can_replay(signature.type)
        else replace(info, binding=None, known=signature.type.startswith(("aten.", "torch.", "pd_op.", "paddle.")))
    )

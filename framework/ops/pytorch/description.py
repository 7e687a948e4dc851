"""What the backward pass needs to know about a captured op, read from its attributes."""

from __future__ import annotations

from functools import lru_cache

from framework.ir import Operator
from framework.ops.binding import GRAD, HIGHEST_ORDER, Binding
from framework.ops.definition import GradState, OpDef, Slot
from framework.ops.pytorch.replay import can_replay, make_kernel

_DESCRIPTIVE = ("op", "overload", "proto", "gradient", "no_grad", "kind")
_ATTRS = {**dict.fromkeys(_DESCRIPTIVE, ""), "args": {}, "inexact": "", "loses": []}


def reads_only_shape(op_type: str, slot: str) -> bool:
    name = op_type.removeprefix("aten.")
    return slot == "self" and (name.endswith("_like") or name.startswith("new_"))


def captured_binding(op: Operator) -> tuple[Binding, str, bool] | None:
    """The op's binding, its kind and whether it may be replayed; None for an op that no capture wrote."""
    facts = [op.attrs.get(name, "") for name in _DESCRIPTIVE]
    if not facts[0] or not all(isinstance(fact, str) for fact in facts):
        return None
    return _binding(op.type, *facts)


@lru_cache(maxsize=4096)
def _binding(
    op_type: str, base: str, overload: str, proto: str, gradient: str, no_grad: str, kind: str
) -> tuple[Binding, str, bool] | None:
    order = op_type[len(base) :].count(GRAD)
    if op_type != base + GRAD * order or order > HIGHEST_ORDER:
        return None
    if proto.count("->") != 1 or gradient not in GradState.__members__:
        return None
    inputs, outputs = (tuple(map(Slot.parse, side.split())) for side in proto.split("->"))
    definition = OpDef(
        type=base,
        inputs=inputs,
        outputs=outputs,
        kernel=make_kernel(base, overload, inputs),
        attrs=_ATTRS,
        keywords=frozenset({"args", "inexact", "device"}),
        gradient=GradState[gradient],
        no_grad=frozenset(no_grad.split()),
        shape_only=frozenset(slot.name for slot in inputs if reads_only_shape(base, slot.name)),
    )
    binding = Binding(definition)
    for _ in range(order):
        binding = binding.differentiated()
    return binding, (kind or base.partition(".")[2]) + GRAD * order, can_replay(base)

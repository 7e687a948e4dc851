"""Find the op at which the NaN or Inf in a loss or gradient first appears."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from framework.backward.values import Value
from framework.ir import Operator, OpRef
from framework.measure.measurements import NonFinite
from framework.measure.training_step import TrainingStep
from framework.ops.lazy import Tensor, torch
from framework.runtime.instructions import Instruction
from framework.runtime.runner import Values


@dataclass(frozen=True)
class _Blame:
    op: Operator
    var: str
    what: str  # "NaN" or "Inf"
    position: list[int]
    count: int
    inputs: str  # the values that caused it
    deliberate: bool = False  # an infinity that the program asked for, such as a mask
    brought_by: tuple[str, ...] = ()  # feeds or weights that held NaN before any op ran


def trace_non_finite(step: TrainingStep, ruined: list[Value]) -> list[NonFinite]:
    """Run the step again, and follow the loss and the gradients of `ruined` back. One entry an op at fault."""
    tracer = _Tracer()
    step(observer=tracer)
    at_loss = tracer.origins.get(step.loss or "")
    found: dict[Operator | None, NonFinite] = {}
    for value in (None, *ruined):
        # Once the loss is not finite, everything after it follows from that one cause.
        blame = at_loss or (tracer.origins.get(step.gradients[value]) if value else None)
        if blame is None:
            continue
        op = step.original(blame.op)
        if op not in found:
            found[op] = NonFinite(
                op=OpRef.of(op) if op else None,
                op_type=blame.op.type,
                backward=step.is_appended(blame.op),
                var=blame.var,
                what=blame.what,
                position=blame.position,
                count=blame.count,
                inputs=blame.inputs,
                brought_by=[*blame.brought_by],
                in_loss=at_loss is not None,
                parameters=[],
            )
        found[op].parameters.extend([value.name] if value else [])
    return [*found.values()]


class _Tracer:
    """An observer that passes the blame for each non-finite tensor along the data flow.

    It reads every tensor back from the device, so it only runs once a first run has gone wrong.
    """

    def __init__(self) -> None:
        self.origins: dict[str, _Blame] = {}

    def __call__(self, instruction: Instruction, read: Values, values: Values) -> None:
        bad = {name: tensor for name, value in read.items() if (tensor := _first_bad(value)) is not None}
        known = {name: self.origins[name] for name in bad if name in self.origins}
        # A NaN explains what follows better than an overflow does.
        causes = sorted((o for name, o in known.items() if not o.deliberate), key=lambda origin: origin.what != "NaN")
        for name in instruction.writes:
            tensor = _first_bad(values.get(name))
            if tensor is None:
                self.origins.pop(name, None)
            elif causes:
                self.origins[name] = causes[0]
            elif instruction.op.blocks:  # a control-flow op only hands on what an op in its block made
                inner = (o for o in reversed(self.origins.values()) if o.op.block.idx and not o.deliberate)
                self.origins[name] = next(inner, None) or _origin(instruction, name, tensor, read, bool(bad))
            else:
                self.origins[name] = _origin(instruction, name, tensor, read, bool(bad))


def _first_bad(value: Any) -> Tensor | None:
    for tensor in value if isinstance(value, list) else [value]:
        if (
            torch.is_tensor(tensor)
            and not tensor.is_meta
            and tensor.is_floating_point()
            and not tensor.isfinite().all()
        ):
            return tensor
    return None


def _origin(instruction: Instruction, name: str, tensor: Tensor, read: Values, given_infinity: bool) -> _Blame:
    nan = tensor.isnan()
    bad = nan if nan.any() else tensor.isinf()
    position = [int(index) for index in torch.unravel_index(bad.reshape(-1).int().argmax(), bad.shape)]
    inputs = ", ".join(
        _describe(input_name, value, tensor, position)
        for input_name, value in read.items()
        if torch.is_tensor(value) and not value.is_meta and value.numel() and not value.is_complex()
    )
    asked_for = given_infinity or not read or _has_infinity(instruction.op.attrs)
    what = "NaN" if nan.any() else "Inf"
    brought = tuple(each for each, value in read.items() if (t := _first_bad(value)) is not None and t.isnan().any())
    return _Blame(instruction.op, name, what, position, int(bad.sum()), inputs, asked_for and what == "Inf", brought)


def _describe(name: str, value: Tensor, output: Tensor, position: list[int]) -> str:
    if value.numel() == 1:
        return f"{name} = {float(value):.6g}"
    if value.shape == output.shape:
        return f"{name}{position} = {float(value[tuple(position)]):.6g}"
    if value.is_floating_point() and value.isnan().any():
        return f"{name} holds NaN"
    return f"{name} in [{float(value.min()):.6g}, {float(value.max()):.6g}]"


def _has_infinity(attribute: Any) -> bool:
    if isinstance(attribute, dict | list | tuple):
        return any(map(_has_infinity, attribute.values() if isinstance(attribute, dict) else attribute))
    return attribute in ("inf", "-inf") or (isinstance(attribute, float) and math.isinf(attribute))

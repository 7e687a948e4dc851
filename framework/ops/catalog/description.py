"""An op as Paddle's catalog describes it, which may differ from what our kernel for it could do."""

from __future__ import annotations

from dataclasses import replace

from framework.ir import GradState
from framework.ir.dialect import Dialect, Raising
from framework.ops import catalog
from framework.ops.binding import GRAD
from framework.ops.info import OpInfo

_STATES = {"maker": GradState.HAS_GRAD_MAKER, "empty": GradState.NON_DIFFERENTIABLE, "missing": GradState.MISSING}


def describe_by_catalog(op_type: str, dialect: Dialect, registered: OpInfo | None) -> OpInfo:
    """`registered` is what our kernel says, if there is one. It fills in what the catalog does not know."""
    entry = catalog.find(op_type, dialect)
    if entry is None:
        known = op_type.endswith(GRAD) and catalog.find(op_type.removesuffix(GRAD), dialect) is not None
        return registered or OpInfo(GradState.HAS_GRAD_MAKER, kind=op_type, known=known)
    gradient = _STATES[entry.gradient]
    if gradient is GradState.MISSING and dialect.raising is Raising.NEVER:
        gradient = GradState.NON_DIFFERENTIABLE
    if gradient is GradState.HAS_GRAD_MAKER and registered and registered.gradient is GradState.ZERO:
        gradient = GradState.ZERO
    info = registered or OpInfo(gradient, kind=op_type, always_raises=dialect.raising is Raising.ALWAYS)
    info = replace(info, gradient=gradient, shape_inputs=entry.shape_inputs | info.shape_inputs)
    if gradient is GradState.MISSING:
        return replace(info, grad_inputs=None, grad_outputs=None)
    grad_inputs, grad_outputs = entry.grad_inputs, entry.grad_outputs
    if info.binding:
        definition = info.binding.definition
        grad_inputs = info.grad_inputs if grad_inputs is None else grad_inputs | {*definition.updates}
        grad_outputs = info.grad_outputs if grad_outputs is None else grad_outputs
        if definition.forward and grad_inputs is not None and info.grad_inputs is not None:
            grad_inputs |= info.grad_inputs - {*entry.inputs}  # the inputs that `inputs_of` adds
        if definition.forward and grad_outputs is not None and info.grad_outputs is not None:
            grad_outputs |= info.grad_outputs - {*entry.outputs}  # as our own grad op spells them
    return replace(info, grad_inputs=grad_inputs, grad_outputs=grad_outputs)

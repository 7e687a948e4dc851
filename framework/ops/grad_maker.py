"""Turn a forward op into the description of its grad op."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from framework.ir import EMPTY, GradOpMakerNotRegistered, GradState, Operator, Slots, UnimplementedError, grad_var_name
from framework.ops.binding import GRAD
from framework.ops.describe import describe
from framework.ops.info import OpInfo, inputs_of

Namer = Callable[[str], list[str]]


@dataclass(frozen=True)
class OpDesc:
    """An op that is in no block yet. Its fields are the arguments of `Block.append_op`."""

    type: str
    inputs: Slots
    outputs: Slots
    attrs: dict[str, Any]


@dataclass(frozen=True)
class GradLayout:
    """The slots of an op's grad op. Each maps to the forward op's slot that it concerns."""

    inputs: list[str]  # forward inputs that it keeps
    outputs: list[str]  # forward outputs that it keeps
    upstream: dict[str, str]
    gradients: dict[str, str]
    unnamed: tuple[str, ...] = ()  # outputs that it needs and the forward op leaves out, as exports do


def grad_layout(op: Operator, info: OpInfo) -> GradLayout:
    inputs = tuple([slot for slot, names in inputs_of(op, info).items() if names])
    return _layout(info, inputs, tuple([slot for slot, names in op.outputs.items() if names]))


@lru_cache(maxsize=4096)
def _layout(info: OpInfo, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> GradLayout:
    grad_inputs = [slot for slot in inputs if info.grad_inputs is None or slot in info.grad_inputs]
    results = [slot for slot in outputs if info.grad_outputs is None or slot in info.grad_outputs]
    gradients = {grad_var_name(slot): slot for slot in grad_inputs if slot not in info.shape_inputs}
    upstream = {grad_var_name(slot): slot for slot in results}
    binding = info.binding
    if binding is None:  # no kernel: the default maker's layout is still right for drawing
        return GradLayout([*inputs], [slot for slot in outputs if slot not in inputs], upstream, gradients)
    definition = binding.definition.grad_def
    if definition.forward is not None and definition.forward.forward is not None:
        theirs = {binding.ours(slot): slot for slot in results}
        upstream = {name: theirs[slot] for name, slot in definition.upstream.items() if slot in theirs}
    kept = {slot.name for slot in definition.inputs if slot.name not in definition.upstream}
    needed = [slot for slot in definition.inputs if not slot.optional and not slot.many]
    named = {binding.ours(slot) for slot in outputs}
    attrs = {*definition.from_tensor, *definition.attrs}
    return GradLayout(
        [slot for slot in inputs if binding.ours(slot) in kept or binding.ours(slot) in attrs],
        [slot for slot in outputs if binding.ours(slot) in kept and slot not in inputs],
        upstream,
        gradients,
        tuple(slot.name for slot in binding.definition.outputs if slot in needed and slot.name not in named),
    )


def assemble_grad_op(op: Operator, layout: GradLayout, kept: Namer, arriving: Namer, leaving: Namer) -> OpDesc:
    """The grad op of `op`. Each function is given a slot of `op`, and names variables for it.

    `kept` names what the grad op reads of the forward pass, `arriving` the gradients of an output, and `leaving`
    those of an input. A slot in which no gradient arrives is left out.
    """
    inputs = {slot: kept(slot) for slot in (*layout.inputs, *layout.outputs, *layout.unnamed)}
    for slot, output in layout.upstream.items():
        if names := without_blanks(arriving(output)):
            inputs[slot] = names
    outputs = {slot: leaving(source) for slot, source in layout.gradients.items()}
    return OpDesc(op.type + GRAD, inputs, outputs, dict(op.attrs))


def get_grad_op_desc(op: Operator, no_grad_set: Iterable[str] = ()) -> tuple[list[OpDesc], dict[str, str]]:
    """The grad ops of `op`, and a map from each gradient that they write to its variable.

    `no_grad_set` names variables, or their gradients, for which no gradient is wanted.
    """
    info = describe(op)
    if info.gradient is GradState.MISSING:
        raise GradOpMakerNotRegistered.of(op)
    if info.gradient is GradState.NON_DIFFERENTIABLE:
        return [], {}
    if op.blocks:
        raise UnimplementedError(f"The grad op of '{op.type}' needs a block of its own; use append_backward.", op)
    unwanted = {getattr(name, "name", name) for name in no_grad_set}
    layout, inputs = grad_layout(op, info), inputs_of(op, info)
    grad_to_var = {
        grad_var_name(name): name
        for slot in layout.gradients.values()
        for name in inputs[slot]
        if not {name, grad_var_name(name)} & unwanted
    }
    if not grad_to_var:
        return [], {}

    def leaving(slot: str) -> list[str]:
        return without_blanks([name if name in grad_to_var else EMPTY for name in map(grad_var_name, inputs[slot])])

    desc = assemble_grad_op(
        op,
        replace(layout, unnamed=()),  # nothing here may add an output to the forward op
        kept=lambda slot: [*(inputs if slot in layout.inputs else op.outputs)[slot]],
        arriving=lambda slot: [*map(grad_var_name, op.outputs[slot])],
        leaving=leaving,
    )
    if op.captured:
        desc.attrs["captured"] = op.captured
    return [desc], grad_to_var


def without_blanks(names: list[str]) -> list[str]:
    """A slot that holds only placeholders is simply empty."""
    return names if any(name != EMPTY for name in names) else []

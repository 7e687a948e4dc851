"""What the backward pass needs to know about an op. None of it needs a kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

from framework.ir import Operator, Slots
from framework.ops import catalog
from framework.ops.binding import GRAD, Binding, find_binding
from framework.ops.definition import GradState
from framework.ops.pytorch.description import captured_binding
from framework.ops.registry import registry

# These only give a name to a value that comes from outside the program.
INPUT_OPS = frozenset({"feed", "read", "pd_op.data", "pd_op.feed", "builtin.parameter", "builtin.constant"})
# These do no work: the executor returns fetches itself, and a block's results are read from its scope.
MARKER_OPS = frozenset(
    {"fetch", "cf.yield", "builtin.set_parameter", "create_py_reader", "create_double_buffer_reader"}
)

# Paddle's detach(). It is read as a copy whose output is stopped, so that it can be toggled like any flag.
DETACH_OPS = frozenset({"share_data", "pd_op.share_data", "pd_op.share_data_"})

_CATALOG_STATES = {
    "maker": GradState.HAS_GRAD_MAKER,
    "empty": GradState.NON_DIFFERENTIABLE,
    "missing": GradState.MISSING,
}


@dataclass(frozen=True, eq=False)
class OpInfo:
    """Slots are named as the op names them. For `grad_inputs` and `grad_outputs`, None means all."""

    gradient: GradState
    binding: Binding | None = None
    grad_inputs: frozenset[str] | None = None
    grad_outputs: frozenset[str] | None = None
    shape_inputs: frozenset[str] = frozenset()
    kind: str = ""  # the registered op that it is, or is like, for rules that care what an op computes
    known: bool = True
    always_raises: bool = True  # a missing grad maker is an error even if no input needs a gradient


def describe(op: Operator) -> OpInfo:
    program = op.block.program
    if "flow" in op.attrs and op.type.endswith(GRAD):
        return _describe_flow_grad(op.type.count(GRAD))
    captured = captured_binding(op) if program.dialect == "torch" else None
    info = _describe_captured(*captured) if captured else _describe(op.type, program.dialect)
    if program.without_grad_maker and any(names_op(name, op, info) for name in program.without_grad_maker):
        return replace(info, gradient=GradState.MISSING, grad_inputs=None, grad_outputs=None, always_raises=True)
    return info


def names_op(name: str, op: Operator, info: OpInfo) -> bool:
    """Whether a user means this op by `name`: "range" is also Paddle 3's "pd_op.arange"."""
    return name in (op.type, op.type.rpartition(".")[2], info.kind)


def inputs_of(op: Operator, info: OpInfo) -> Slots:
    """The op's inputs, with those that it reads without saying so."""
    binding = info.binding
    if binding is None or not (binding.definition.updates or (op.forward and binding.definition.forward)):
        return op.inputs
    present = {binding.ours(slot) for slot in op.inputs}
    implied = {slot: op.outputs.get(output, []) for slot, output in binding.definition.updates.items()}
    if op.forward is not None:
        # A file's own grad op may keep other tensors than our kernel for it reads.
        kept = {slot.name for slot in binding.definition.inputs} | {*binding.definition.from_tensor}
        for slots in (op.forward.inputs, op.forward.outputs):
            implied |= {slot: names for slot, names in slots.items() if names and binding.ours(slot) in kept}
    return {**op.inputs, **{slot: names for slot, names in implied.items() if binding.ours(slot) not in present}}


def written_back(op: Operator, info: OpInfo) -> list[tuple[str, str]]:
    """(result, input) for each input that an in-place op overwrites with a result of another name."""
    slots = info.binding.writes_back.items() if info.binding else ()
    return [
        pair
        for output, target in slots
        for pair in zip(op.outputs.get(output, []), op.inputs.get(target, []), strict=False)
    ]


@lru_cache(maxsize=4096)
def _describe(op_type: str, dialect: str) -> OpInfo:
    binding = find_binding(op_type, dialect)
    own = _from_binding(binding) if binding else None
    entry = (
        None if own and (dialect in ("stopgrad", "torch") or op_type in DETACH_OPS) else catalog.find(op_type, dialect)
    )
    if entry is None:
        return own or OpInfo(GradState.HAS_GRAD_MAKER, kind=op_type, known=_is_grad_of_known(op_type, dialect))
    gradient = _CATALOG_STATES[entry.gradient]
    if gradient is GradState.MISSING and dialect == "paddle1":
        gradient = GradState.NON_DIFFERENTIABLE  # 1.8 cuts the path without a word
    if gradient is GradState.HAS_GRAD_MAKER and own and own.gradient is GradState.ZERO:
        gradient = GradState.ZERO
    info = OpInfo(gradient, binding, shape_inputs=entry.shape_inputs, kind=op_type, always_raises=dialect != "paddle3")
    if own:
        info = replace(info, kind=own.kind, shape_inputs=entry.shape_inputs | own.shape_inputs)
    if gradient is GradState.MISSING:
        return info
    grad_inputs, grad_outputs = entry.grad_inputs, entry.grad_outputs
    if own and binding:
        grad_inputs = own.grad_inputs if grad_inputs is None else grad_inputs | {*binding.definition.updates}
        grad_outputs = own.grad_outputs if grad_outputs is None else grad_outputs
        if binding.definition.forward and grad_inputs is not None and own.grad_inputs is not None:
            grad_inputs |= own.grad_inputs - {*entry.inputs}  # the inputs that `inputs_of` adds
    return replace(info, grad_inputs=grad_inputs, grad_outputs=grad_outputs)


def _from_binding(binding: Binding) -> OpInfo:
    definition = binding.definition

    def theirs(ours: set[str] | frozenset[str]) -> frozenset[str]:
        return frozenset(name for name in (*ours, *binding.names) if binding.ours(name) in ours)

    return OpInfo(
        definition.gradient,
        binding,
        theirs({slot.name for slot in definition.grad_inputs}),
        theirs({slot.name for slot in definition.grad_outputs}),
        theirs(definition.shape_only),
        definition.type,
    )


@lru_cache(maxsize=4096)
def _describe_captured(binding: Binding, kind: str, replayable: bool) -> OpInfo:
    """Torch raises only when a gradient is really asked of an op that has no derivative."""
    info = replace(_from_binding(binding), kind=kind, always_raises=False)
    return info if replayable else replace(info, binding=None, known=binding.definition.type.startswith("aten."))


@lru_cache(maxsize=16)
def _describe_flow_grad(order: int) -> OpInfo:
    binding = Binding(registry()["flow_backward"])
    for _ in range(order - 1):
        binding = binding.differentiated()
    return _from_binding(binding)


def _is_grad_of_known(op_type: str, dialect: str) -> bool:
    return op_type.endswith(GRAD) and catalog.find(op_type.removesuffix(GRAD), dialect) is not None

"""What the backward pass needs to know about an op. None of it needs a kernel."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from framework.ir import GradState, Operator, Slots
from framework.ir.dialect import Dialect, Raising
from framework.ops.binding import Binding
from framework.ops.meaning import Meaning, meanings_of

# These only give a name to a value that comes from outside the program.
INPUT_OPS = frozenset({"feed", "read", "pd_op.data", "pd_op.feed", "builtin.parameter", "builtin.constant"})
# These do no work: the executor returns fetches itself, and a block's results are read from its scope.
MARKER_OPS = frozenset(
    {"fetch", "cf.yield", "builtin.set_parameter", "create_py_reader", "create_double_buffer_reader"}
)

# Paddle's detach(). It is read as a copy whose output is stopped, so that it can be toggled like any flag.
DETACH_OPS = frozenset({"share_data", "pd_op.share_data", "pd_op.share_data_"})
# A kernel declares a bias by giving its slot the first of these names, and a capture by the second.
_BIAS_SLOTS = frozenset({"Bias", "bias"})


@dataclass(frozen=True, eq=False)
class OpInfo:
    """Slots are named as the op names them. For `grad_inputs` and `grad_outputs`, None means all."""

    gradient: GradState
    binding: Binding | None = None
    grad_inputs: frozenset[str] | None = None
    grad_outputs: frozenset[str] | None = None
    shape_inputs: frozenset[str] = frozenset()
    kind: str = ""  # the registered op that it is, or is like
    known: bool = True
    always_raises: bool = True  # a missing grad maker is an error even if no input needs a gradient
    bias_inputs: frozenset[str] = frozenset()  # the slots that the op only adds to its result

    @classmethod
    def of(cls, binding: Binding, dialect: Dialect) -> OpInfo:
        """What a kernel's own declaration says."""
        definition = binding.definition

        def theirs(ours: Set[str]) -> frozenset[str]:
            return frozenset(name for name in (*ours, *binding.names) if binding.ours(name) in ours)

        return cls(
            definition.gradient,
            binding,
            theirs({slot.name for slot in definition.grad_inputs}),
            theirs({slot.name for slot in definition.grad_outputs}),
            theirs(definition.shape_only),
            definition.type,
            always_raises=dialect.raising is Raising.ALWAYS,
            bias_inputs=theirs(_BIAS_SLOTS),
        )

    def means(self, *meanings: Meaning) -> bool:
        """Whether the op does any of these."""
        return not meanings_of(self.kind).isdisjoint(meanings)


def names_op(name: str, op: Operator, info: OpInfo) -> bool:
    """Whether a user means this op by `name`: "range" is also Paddle 3's "pd_op.arange"."""
    return name in (op.type, op.type.rpartition(".")[2], info.kind)


def inputs_of(op: Operator, info: OpInfo) -> Slots:
    """The op's inputs, with those that it reads without saying so, and without those that it only overwrites."""
    binding = info.binding
    if binding and binding.writes_back:  # a slot that the kernel does not take only says where the result goes
        targets = binding.writes_back.values()
        return {slot: names for slot, names in op.inputs.items() if slot not in targets or binding.ours(slot)}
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

"""PIR stores no roles. Grad and optimizer ops are told by their types, and the ops around them by their places."""

from __future__ import annotations

from framework.ir import Operator, Program

_INTERFACE = ("builtin.parameter", "pd_op.data", "pd_op.feed", "pd_op.fetch", "builtin.shadow_output")
# The forward ops that Paddle also uses as grad ops: `concat` for `split`, and `stack` for `unbind`.
_GRADIENT_PLUMBING = (
    "builtin.combine", "builtin.split", "pd_op.add_n", "pd_op.scale", "pd_op.cast", "pd_op.assign", "pd_op.concat",
    "pd_op.stack", "pd_op.flip", "pd_op.reverse", "pd_op.as_complex", "pd_op.as_real", "pd_op.print",
)  # fmt: skip


def mark_passes(program: Program) -> None:
    """With a gradient penalty, forward ops compute with gradients; so only the last pass is marked whole."""
    ops = [op for op in program.global_block().ops if op.type not in _INTERFACE]
    seeds = _seeds(ops)
    for seed in seeds:
        seed.role = "backward"
    if not seeds:
        return
    # An output that the loss does not use, such as an RNN's last state, gets a seed of zeros.
    zeros = {name for op in ops if op.type == "pd_op.full" and op.attrs.get("value") == 0 for name in op.output_names}
    seeds = [seed for seed in seeds if zeros.isdisjoint(seed.input_names[1:])] or seeds[-1:]
    # `to_static` seeds all of its outputs for one pass.
    earlier = max((op.index for op in ops if _is_grad_op(op) and op.index < seeds[-1].index), default=-1)
    seeds = [seed for seed in seeds if seed.index > earlier]
    start, targets = seeds[0], [program.var(seed.input_names[0]) for seed in seeds]
    last_grad_op = max(op.index for op in ops if op.role == "backward")
    last_update = max((op.index for op in ops if op.role == "optimize"), default=-1)
    later = ops[ops.index(start) :]
    derived = _computed_from(later, [op for op in later if op.role != "forward"])
    if last_update < 0 and any(op.index > last_grad_op and op.type not in _GRADIENT_PLUMBING for op in derived):
        return
    program.loss = max(targets, key=lambda var: var.is_scalar).name
    updating = False
    for op in later:
        updating = updating or (op.index > last_grad_op and op.type not in _GRADIENT_PLUMBING)
        if op.role == "forward" and (op.index < max(last_grad_op, last_update) or op in derived):
            op.role = "optimize" if updating else "backward"


def _is_grad_op(op: Operator) -> bool:
    return op.role != "forward" and op.type != "pd_op.full_like"


def _computed_from(ops: list[Operator], sources: list[Operator]) -> set[Operator]:
    names = {name for op in sources for name in op.output_names}
    found = set()
    for op in ops:
        if not names.isdisjoint(op.input_names):
            found.add(op)
            names.update(op.output_names)
    return found


def _seeds(ops: list[Operator]) -> list[Operator]:
    """The `full_like` ops whose result reaches a grad op as the gradient of an output, or an optimizer."""
    gradients: set[str] = set()
    seeds = []
    for op in reversed(ops):
        if op.role != "forward":
            slots = op.inputs.items()
            gradients.update(name for slot, names in slots if "grad" in slot.split("_") for name in names)
        elif not gradients.isdisjoint(op.output_names):
            if op.type in _GRADIENT_PLUMBING:
                gradients.update(op.input_names[:1] if op.type == "pd_op.scale" else op.input_names)
            elif op.type == "pd_op.full_like" and op.input_names:
                seeds.append(op)
    return seeds[::-1]

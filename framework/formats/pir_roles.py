"""PIR stores no roles. Grad and optimizer ops are told by their types, and the ops around them by their places."""

from __future__ import annotations

from framework.ir import Operator, Program

_INTERFACE = ("builtin.parameter", "pd_op.data", "pd_op.feed", "pd_op.fetch", "builtin.shadow_output")
_GRADIENT_PLUMBING = ("builtin.combine", "builtin.split", "pd_op.add_n", "pd_op.scale", "pd_op.cast", "pd_op.assign")


def mark_passes(program: Program) -> None:
    """With a gradient penalty, forward ops follow grad ops; so only a pass that ends the program is marked whole."""
    ops = [op for op in program.global_block().ops if op.type not in _INTERFACE]
    seeds = _seeds(ops)
    for seed in seeds:
        seed.role = "backward"
    optimizes = any(op.role == "optimize" for op in ops)
    computing = [op for op in ops if op.type not in _GRADIENT_PLUMBING]
    if not seeds or not (optimizes or computing[-1].role == "backward"):
        return
    # An output that the loss does not use, such as an RNN's last state, gets a seed of zeros.
    zeros = {name for op in ops if op.type == "pd_op.full" and op.attrs.get("value") == 0 for name in op.output_names}
    start = next((seed for seed in reversed(seeds) if zeros.isdisjoint(seed.input_names[1:])), seeds[-1])
    program.loss = start.input_names[0]
    last_grad_op = max(op.index for op in ops if op.role == "backward")
    updating = False
    for op in ops[ops.index(start) :]:
        updating = updating or (op.index > last_grad_op and op.type not in _GRADIENT_PLUMBING)
        if op.role == "forward":
            op.role = "optimize" if updating else "backward"


def _seeds(ops: list[Operator]) -> list[Operator]:
    """The `full_like` ops whose result reaches a grad op as the gradient of an output."""
    gradients: set[str] = set()
    seeds = []
    for op in reversed(ops):
        if op.role == "backward":
            gradients.update(name for slot, names in op.inputs.items() if slot.endswith("_grad") for name in names)
        elif not gradients.isdisjoint(op.output_names):
            if op.type in _GRADIENT_PLUMBING:
                gradients.update(op.input_names[:1] if op.type == "pd_op.scale" else op.input_names)
            elif op.type == "pd_op.full_like" and op.input_names:
                seeds.append(op)
    return seeds[::-1]

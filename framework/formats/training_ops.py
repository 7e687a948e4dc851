"""What Paddle's `minimize` added to a program: without it, it can be called again under other flags."""

from __future__ import annotations

from framework.ir import FormatError, Operator, Program

_REMEDY = "Set the flags in your code before the gradients are built, or save a .stopgrad file."


def unscaled_loss(program: Program) -> str | None:
    """Mixed precision differentiates the loss times a large factor, and divides the gradients by it again."""
    ops = program.global_block().ops if program.loss else []
    unscaling = (op for op in ops if "check_finite_and_unscale" in op.type)
    factors = {name for op in unscaling for name in op.inputs.get("Scale") or op.inputs.get("scale") or ()}
    for op in ops if factors else ():
        operands = op.input_names
        if program.loss in op.output_names and len(operands) == 2 and operands[1] in factors:
            return operands[0]
    return program.loss


def training_ops(program: Program) -> list[Operator]:
    """Those of the global block. Raises FormatError where the forward program cannot do without them."""
    block = program.global_block()
    found: dict[Operator, None] = {}
    derived: set[str] = set()
    for op in block.ops:
        # Clipping and some optimizers add ops that are not marked, but those read a gradient.
        if op.role != "forward" or not derived.isdisjoint(op.input_names):
            found[op] = None
            derived.update(name for name in op.output_names if not ((var := block.find_var(name)) and var.persistable))
    if _computes_with_gradients(program, found, derived):
        raise FormatError(
            "This program computes with its own gradients, as a gradient penalty does. Its grad ops were built for "
            f"the old flags and cannot be left out, so no Paddle file can carry the toggles. {_REMEDY}"
        )
    kept = [op for op in block.ops if op not in found]
    if _trains_inside(program, kept):
        raise FormatError(
            "This program trains inside a conditional or a loop. Its grad ops were built for the old flags and "
            f"cannot be left out, so no Paddle file can carry the toggles. {_REMEDY}"
        )
    # Paddle 3 has an op for each constant and for each tensor of the optimizer's state.
    spare = {name for op in found for name in op.input_names} - {name for op in kept for name in op.input_names}
    spare -= {name for inner in program.blocks[1:] for op in inner.ops for name in op.input_names}
    spare -= {var.name for var in program.all_parameters()} | {program.loss}
    return [
        *found,
        *(op for op in kept if not op.input_names and op.output_names and spare.issuperset(op.output_names)),
    ]


def _computes_with_gradients(program: Program, found: dict[Operator, None], derived: set[str]) -> bool:
    if program.loss is None and any(op.role == "forward" for op in found):
        return True
    return not derived.isdisjoint([program.loss, *program.fetches]) or any(op.forward in found for op in found)


def _trains_inside(program: Program, kept: list[Operator]) -> bool:
    pending = {idx for op in kept for idx in op.blocks}
    while pending:
        ops = program.blocks[pending.pop()].ops
        if any(op.role != "forward" for op in ops):
            return True
        pending.update(idx for op in ops for idx in op.blocks)
    return False

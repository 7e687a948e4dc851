"""Products written with indices."""

from __future__ import annotations

from framework.ops.checks import same_size
from framework.ops.examples import example, floats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op


@op(
    "einsum",
    "Operands* -> Out InnerCache*? XShape*?",
    no_grad="InnerCache XShape",
    examples=[
        example((floats(2, 2, 3), floats(3, 2)), equation="...j,jk->...k"),
        example((floats(3, 3),), equation="ii"),
    ],
)
def einsum(operands: list[Tensor], *, equation: str) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    terms = equation.partition("->")[0].split(",")
    same_size(f"The numbers of operands and of terms in '{equation}'", operands=len(operands), terms=len(terms))
    notes = [operand.new_empty(0) for operand in operands]  # Paddle's caches, which only its own grad kernel reads
    return torch.einsum(equation, *operands), notes, notes

"""Paddle's PyLayer: a block that computes the outputs, and perhaps one that the user wrote for the gradients."""

from __future__ import annotations

from dataclasses import dataclass

from framework.ir import InvalidArgumentError, Operator, grad_var_name

PYLAYERS = frozenset({"pylayer", "pd_op.pylayer"})


@dataclass(frozen=True)
class PyLayer:
    """The names are those in the blocks, in the order of the op's inputs and outputs."""

    forward: int
    backward: int | None
    inputs: list[str]
    results: list[str]

    @property
    def upstream(self) -> list[str]:
        return [*map(grad_var_name, self.results)]

    @property
    def gradients(self) -> list[str]:
        return [*map(grad_var_name, self.inputs)]


def pylayer_of(op: Operator) -> PyLayer:
    """`op` is the layer's op, or a grad op of it."""
    while op.forward is not None and op.type not in PYLAYERS:
        op = op.forward
    if op.type not in PYLAYERS or not op.blocks:
        raise InvalidArgumentError(f"Operator '{op.type}' needs the block of a PyLayer.", op)
    last = op.block.program.blocks[op.blocks[0]].ops[-1:]
    results = last[0].input_names if last and last[0].type == "cf.yield" else op.outputs.get("Out", [])
    return PyLayer(op.blocks[0], None if lacks_backward(op) else op.blocks[1], op.input_names, results)


def lacks_backward(op: Operator) -> bool:
    """An export of Paddle 2 drops that block, and Paddle 3 keeps only the number of a Python function."""
    return op.type in PYLAYERS and len(op.blocks) < 2

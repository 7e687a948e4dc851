"""Conditionals and loops of every dialect, in one form.

A control-flow op has a *state*: names that its sub-blocks read. It fills the state from its inputs, runs a
branch once or its body repeatedly, updates the state from what that block wrote, and copies the state out.
"""

from __future__ import annotations

from dataclasses import dataclass

from framework.ir import Block, InvalidArgumentError, Operator, limits
from framework.ops.describe import describe
from framework.ops.info import MARKER_OPS, inputs_of, written_back

LOOPS = frozenset({"while", "pd_op.while"})
CONDITIONALS = frozenset({"conditional_block", "conditional_block_infer", "pd_op.if"})


@dataclass(frozen=True)
class Flow:
    loop: bool
    condition: str  # a state name
    scalar_condition: bool  # False in old conditionals, which run when their input is not empty
    initial: dict[str, str]  # state name -> outer variable
    optional: list[str]  # state names that are only written, and so need no value beforehand
    blocks: list[int]  # the body, or the branch for true and perhaps the one for false
    results: list[dict[str, str]]  # for each block: state name -> the variable in it that updates the state
    final: dict[str, str]  # outer variable -> state name

    @property
    def reads(self) -> list[str]:
        """The outer variables that must have a value."""
        return [name for state, name in self.initial.items() if state not in self.optional]


def flow_of(op: Operator, depth: int = 1) -> Flow | None:
    if not op.blocks or (op.type not in LOOPS and op.type not in CONDITIONALS):
        return None
    limits.BLOCK_DEPTH.check(depth)
    blocks = [op.block.program.blocks[index] for index in op.blocks]
    reads: dict[str, str] = {}
    writes = []
    for block in blocks:
        read, written = _outer_names(block, set(op.output_names), depth)
        reads.update({name: name for name in read})
        writes.append({name: name for name in written})
    written_anywhere = {name: name for written in writes for name in written}
    condition = next((names[0] for slot, names in op.inputs.items() if slot.lower().startswith("cond") and names), "")
    if not condition:
        raise InvalidArgumentError(f"Operator '{op.type}' has no condition.", op)
    initial = {**reads, **written_anywhere, condition: condition}
    optional = [name for name in written_anywhere if name not in reads and name != condition]
    loop, scalar = op.type in LOOPS, bool(op.attrs.get("is_scalar_condition", True))
    if "." not in op.type:  # 1.x and 2.x: the block writes the outer variables themselves
        return Flow(loop, condition, scalar, initial, optional, [*op.blocks], writes, written_anywhere)
    state = op.output_names
    carried = state
    if loop:
        state = blocks[0].args
        carried = [f"{condition}@next", *state]
        initial |= _paired(op, carried, [condition, *op.inputs.get("inputs", [])])
        condition = carried[0]
    yields = [
        [name for last in block.ops[-1:] if last.type == "cf.yield" for name in last.input_names] for block in blocks
    ]
    results = [{**written, **_paired(op, carried, names)} for written, names in zip(writes, yields, strict=True)]
    final = {**written_anywhere, **_paired(op, op.output_names, state)}
    return Flow(loop, condition, True, initial, optional, [*op.blocks], results, final)


def _paired(op: Operator, keys: list[str], values: list[str]) -> dict[str, str]:
    if len(keys) != len(values):
        raise InvalidArgumentError(f"Operator '{op.type}' carries {len(keys)} values. But received {len(values)}.", op)
    return dict(zip(keys, values, strict=True))


def _outer_names(block: Block, outputs: set[str], depth: int) -> tuple[list[str], list[str]]:
    """The enclosing blocks' variables that `block` reads, and those that it writes."""
    parent = block.program.blocks[block.parent_idx]
    reads: dict[str, None] = {}
    written = dict.fromkeys(block.args)
    for op in block.ops:
        flow = flow_of(op, depth + 1)
        info = describe(op)
        if flow:
            names, results = flow.reads, [*flow.final]
        else:
            names = [name for slot in inputs_of(op, info).values() for name in slot]
            results = [] if op.type in MARKER_OPS else op.output_names
            results += [target for _, target in written_back(op, info)]
        reads.update({name: None for name in names if name not in written and parent.has_var(name)})
        written.update(dict.fromkeys(results))
    return [*reads], [name for name in written if parent.has_var(name) and (name not in block.vars or name in outputs)]

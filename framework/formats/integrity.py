"""Checks that a program which was read holds together, so that no later step loops or trips on it."""

from __future__ import annotations

from collections.abc import Set

from framework.ir import EMPTY, Block, FormatError, Program, Variable, limits

_REMEDY = "The file is damaged; save the program again."


def check_blocks(program: Program) -> list[Block]:
    """Blocks must form a tree, both by their parents and by the ops that run them. Returns those that run."""
    blocks = program.blocks
    depths = {-1: 0}
    for block in blocks:
        chain: dict[int, None] = {}
        idx = block.idx
        while idx not in depths:
            if idx in chain:
                raise FormatError(f"The blocks are cyclic: block {idx} is its own ancestor. {_REMEDY}")
            if not 0 <= idx < len(blocks):
                raise FormatError(f"Block {block.idx} lies inside block {idx}, which does not exist. {_REMEDY}")
            chain[idx] = None
            idx = blocks[idx].parent_idx
        depths.update(zip(reversed(chain), range(depths[idx] + 1, depths[idx] + 1 + len(chain)), strict=True))
    limits.BLOCK_DEPTH.check(max(depths.values()) - 1)

    # A grad op may run its forward op's block again, so a block can have several users.
    inner = [{idx for op in block.ops for idx in op.blocks} for block in blocks]
    users = [0] * len(blocks)
    for outer, used in enumerate(inner):
        for idx in used:
            if not 0 <= idx < len(blocks):
                raise FormatError(f"An op of block {outer} runs block {idx}, which does not exist. {_REMEDY}")
            users[idx] += 1
    order = [idx for idx, count in enumerate(users) if not count]
    nesting = {0: 0}
    for outer in order:
        for idx in inner[outer]:
            if outer in nesting:
                nesting[idx] = max(nesting.get(idx, 0), nesting[outer] + 1)
            users[idx] -= 1
            if not users[idx]:
                order.append(idx)
    if len(order) < len(blocks) or order[0] != 0:
        raise FormatError(f"The blocks are cyclic: an op runs a block that it is itself inside. {_REMEDY}")
    limits.BLOCK_DEPTH.check(max(nesting.values()))
    return [blocks[idx] for idx in sorted(nesting)]


def check_names(blocks: list[Block]) -> None:
    """What a forward op reads must be declared. Paddle leaves some unused outputs and gradients undeclared."""
    declared = {name: var for block in blocks for name, var in block.vars.items()}
    for block in blocks:
        local = block.vars
        for op in block.ops:
            for slots in (op.inputs, op.outputs):
                for names in slots.values():
                    for name in names:
                        if name in local or name == EMPTY or block.has_var(name):
                            continue
                        known = declared.get(name)
                        if known:  # a gradient block also sees the variables of its forward block
                            local[name] = Variable(block, name, known.dtype, known.shape, kind=known.kind)
                        elif isinstance(name, str) and (op.role != "forward" or slots is op.outputs):
                            local[name] = Variable(block, name)
                        else:
                            raise FormatError(f"{op.place} uses {name!r}, which is never declared. {_REMEDY}")


def check_acyclic(block: Block, feeds: Set[str]) -> None:
    """No temporary may be computed from itself. Only what is fed or persistable has a value to start from."""
    written: set[str] = set()
    early: dict[str, None] = {}
    for op in block.ops:
        if op.role == "forward" and not op.blocks:
            for names in op.inputs.values():
                for name in names:
                    if name not in written:
                        early[name] = None
        for names in op.outputs.values():
            written.update(names)
    suspects = [name for name in early if name in written and name not in feeds and name != EMPTY]
    suspects = [name for name in suspects if block.vars[name].kind == "tensor" and not block.vars[name].persistable]
    if not suspects:
        return

    own_bit = {name: 1 << position for position, name in enumerate(suspects[:1024])}
    depends_on = dict(own_bit)
    for op in block.ops:
        inputs, mask = op.input_names, 0
        for name in inputs:
            mask |= depends_on.get(name, 0)
        for name in op.output_names:
            # A file that marks no feeds may be updating one in place.
            in_place = op.blocks or (not feeds and (name in inputs or op.type == "assign"))
            if mask & own_bit.pop(name, 0) and not in_place:
                raise FormatError(f"The program is cyclic: {op.place} computes {name!r} from itself. {_REMEDY}")
            depends_on[name] = mask


def check_calls(program: Program) -> None:
    """A module's call is listed after its caller's, so following the callers always ends."""
    named = [(call.caller, number) for number, call in enumerate(program.calls)]
    named += [(op.call, len(program.calls)) for op in program.all_ops()]
    if any(number is not None and not 0 <= number < end for number, end in named):
        raise FormatError("This file names a call of a module that it does not list. Save it again.")

"""How a frozen weight is written in a ProgramDesc, so that Paddle 2 both loads it and leaves it frozen.

Paddle makes whatever is marked `is_parameter` trainable as it reads a program. In an export a frozen weight simply
loses that mark. But `paddle.static.load` looks for an unmarked one among the optimizer's state, so anywhere else it
keeps the mark, and the ops read a stopped copy of it. Reading such a file takes the copies out again.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

_COPY = "@FROZEN"


def mark(var: Any, is_export: bool) -> None:
    is_unmarked = var.stop_gradient and is_export
    if (var.is_parameter, var.is_frozen_parameter) != (not is_unmarked, is_unmarked):
        var.is_parameter, var.is_frozen_parameter = not is_unmarked, is_unmarked


def wrap(desc: Any, names: Iterable[str]) -> None:
    """Running statistics are left alone: an op writes them, and gives them no gradient."""
    top, ops = desc.blocks[0], [op for block in desc.blocks for op in block.ops]
    read = {name for op in ops for slot in op.inputs for name in slot.arguments}
    written = {name for op in ops for slot in op.outputs for name in slot.arguments}
    wanted = read.intersection(names) - written
    weights = [var for var in top.vars if var.name in wanted]
    _rename_inputs(desc, {var.name: var.name + _COPY for var in weights})
    for var in weights:
        var.is_frozen_parameter = True
        copy = top.vars.add(name=var.name + _COPY, type=var.type, stop_gradient=True)
        op = type(ops[0])(type="assign")
        op.inputs.add(parameter="X", arguments=[var.name])
        op.outputs.add(parameter="Out", arguments=[copy.name])
        top.ops.insert(0, op)


def unwrap(desc: Any) -> None:
    top = desc.blocks[0]
    weights = {var.name + _COPY: var.name for var in top.vars if var.is_frozen_parameter and var.is_parameter}
    weights = {var.name: weights[var.name] for var in (top.vars if weights else ()) if var.name in weights}
    if not weights:
        return
    frozen = {*weights.values()}
    for var in top.vars:
        if var.name in frozen:
            var.stop_gradient = True  # Paddle has cleared it, if it has loaded and saved the file since
    for index in reversed(range(len(top.ops))):
        if any(name in weights for slot in top.ops[index].outputs for name in slot.arguments):
            del top.ops[index]
    for index in reversed(range(len(top.vars))):
        if top.vars[index].name in weights:
            del top.vars[index]
    _rename_inputs(desc, weights)


def _rename_inputs(desc: Any, names: Mapping[str, str]) -> None:
    for slot in (slot for block in desc.blocks for op in block.ops for slot in op.inputs):
        if not names.keys().isdisjoint(slot.arguments):
            slot.arguments[:] = [names.get(name, name) for name in slot.arguments]

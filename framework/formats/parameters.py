"""Which variables of a Paddle file are parameters, and which flags to believe."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache

from framework.ir import Block, Dialect, Program, Stop, Variable, words
from framework.ir.dtypes import carries_gradient
from framework.ops import catalog
from framework.ops.info import DETACH_OPS, INPUT_OPS
from framework.runtime.prune import reads_and_writes

FEED_OPS = ("feed", "read", "pd_op.data", "pd_op.feed")
_COPIES = ("assign", "pd_op.assign_out_")
_PLAIN_TENSORS = ("eager_tmp_", "generated_tensor_")  # Paddle names no parameter so, but Paddle 3 saves them as such
_QUANTISATION_STATE = {"scale", "scales", "inscale", "inscales", "zeropoint", "inaccum", "instate", "iter"}


@dataclass
class Stored:
    """What a program's file, and the files that came with it, say for themselves."""

    flags: bool = False  # it stores stop_gradient
    parameters: bool = False  # it tells parameters from other persistable variables
    export: bool = False  # it was saved for inference
    deliberate: bool = False  # stopgrad wrote its flags
    not_parameters: set[str] = field(default_factory=set)  # optimizer state and buffers
    frozen: set[str] = field(default_factory=set)


def settle_parameters(program: Program, stored: Stored) -> None:
    """Fill in what the file does not say, and note each assumption."""
    weights = {var.name: var for var in program.list_vars() if var.persistable and var.kind == "tensor"}
    recomputed = _recomputed(program, weights)
    if names := [var.name for var in recomputed if var.is_parameter]:
        program.notes.append(
            f"What each pass assigns before use is not counted as a parameter: {words.listing(names)}."
        )
    for var, results in recomputed.items():
        del weights[var.name]
        program.values.pop(var.name, None)
        var.persistable = var.is_parameter = False
        if not stored.deliberate:
            # An export has the flag of the last call before it. Paddle 3 heeds the target's flag, not the result's.
            stop = var.stop_gradient and not stored.export
            for each in (var, *results):
                each.stop_gradient = stop
    learned, statistics, machinery = _uses(program, weights)
    machinery |= _flat_buffers(program, [var for name, var in weights.items() if name not in learned])
    for name, var in weights.items():
        unused = name not in learned and name not in statistics
        is_buffer = var.stop_gradient and name.startswith(_PLAIN_TENSORS)
        if is_buffer or (unused and (name in machinery or name.startswith("learning_rate"))):
            var.is_parameter = False
        elif not stored.parameters:
            leftover = unused and stored.export
            var.is_parameter = carries_gradient(var.dtype) and name not in stored.not_parameters and not leftover
    parameters = [var for var in weights.values() if var.is_parameter and var.name not in statistics]

    if not stored.flags:
        _assume_flags(program, stored, parameters)
    elif stored.export and not stored.deliberate and _clear_export_flags(program, parameters):
        program.notes.append("Exporting for inference set this file's stop_gradient flags, so they were cleared.")
    for name, var in weights.items():
        if name in statistics or not (var.is_parameter or stored.flags):
            var.stop_gradient = True
    for op in program.all_ops():
        for name in op.output_names if op.type in DETACH_OPS else ():
            var = op.block.var(name)
            var.stop_gradient, var.stopped_by = True, Stop("detach()")


def _recomputed(program: Program, weights: dict[str, Variable]) -> dict[Variable, list[Variable]]:
    """What each pass assigns and only then reads is a result, though Paddle keeps it: `weight_norm`'s weight is one.

    Each comes with the results of the ops that assign it.
    """
    results: dict[str, list[Variable]] = {}
    read: set[str] = set()
    read_first: set[str] = set()

    def scan(block: Block, assigned: set[str]) -> None:
        for op in block.ops:
            if op.role != "forward" or op.type in INPUT_OPS:
                continue
            for inner in op.blocks:  # it may not run, so what it assigns counts only inside it
                scan(program.blocks[inner], set(assigned))
            if op.blocks and not op.type.startswith("pd_op."):  # Paddle 2 lists there whatever the blocks use
                continue
            reads, writes = reads_and_writes(op) if op.type in _COPIES else (op.input_names, [])
            for name in filter(weights.__contains__, reads):
                (read if name in assigned else read_first).add(name)
            for name in filter(weights.__contains__, writes):
                assigned.add(name)
                results.setdefault(name, []).extend(map(block.var, op.output_names))

    if weights:
        scan(program.global_block(), set())
    return {weights[name]: found for name, found in results.items() if name in read - read_first}


def _flat_buffers(program: Program, unread: list[Variable]) -> set[str]:
    """A recurrent layer has one more parameter, as long as all its others together: the memory that they share."""
    layers = Counter(var.name.rpartition(".")[0] for var in unread)
    buffers = [var for var in unread if layers[var.name.removesuffix(".w_0")] == 1 and len(var.shape or ()) == 1]
    lists: dict[str, list[str]] = {}
    sizes: dict[tuple[str, ...], int] = {}
    for op in program.all_ops() if buffers else ():
        if op.type == "builtin.combine":
            lists.update(dict.fromkeys(op.output_names, op.input_names))
        elif listed := op.inputs.get("WeightList") or op.inputs.get("weight_list"):
            names = tuple(lists.get(listed[0], listed))
            sizes[names] = sum(math.prod(op.block.var(name).shape or ()) for name in names)
    return {var.name for var in buffers if math.prod(var.shape or ()) in sizes.values()}


def _uses(program: Program, weights: dict[str, Variable]) -> tuple[set[str], set[str], set[str]]:
    """The weights that forward ops compute with, those that are running statistics, and those that others use."""
    learned, statistics, rewritten, machinery = set[str](), set[str](), set[str](), set[str]()
    for op in program.all_ops():
        if op.blocks:  # such an op lists whatever its blocks use
            continue
        written = None
        for slot, names in op.inputs.items():
            for name in names:
                if name not in weights:
                    continue
                written = written or op.output_names
                if op.role != "forward":
                    (learned if slot.lower() == "param" else machinery).add(name)
                elif name in written:
                    rewritten.add(name)
                elif _holds_statistics(op.type, slot, program.dialect):
                    statistics.add(name)
                else:
                    learned.add(name)
    return learned, (statistics - learned) | rewritten, machinery


@lru_cache(maxsize=1024)
def _holds_statistics(op_type: str, slot: str, dialect: Dialect) -> bool:
    if "quant" in op_type:
        return slot.lower().replace("_", "") in _QUANTISATION_STATE
    entry = catalog.find(op_type, dialect)
    if entry is None or entry.gradient != "maker" or not entry.grad_inputs:
        return False  # a weight behind an op without gradients is a finding, not a statistic
    return slot in entry.inputs and slot not in entry.grad_inputs


def _assume_flags(program: Program, stored: Stored, parameters: list[Variable]) -> None:
    """Paddle's defaults: feeds and detached values are stopped, and weights are trainable."""
    stopping = (*FEED_OPS, *DETACH_OPS)
    computed = {name for op in program.all_ops() if op.type not in stopping for name in op.output_names}
    computed.update(name for block in program.blocks for name in block.args)
    for var in program.list_vars():
        if var.kind == "tensor" and not var.persistable and var.name not in computed:
            var.stop_gradient = True
    frozen = [var for var in parameters if var.name in stored.frozen]
    if len(frozen) == len(parameters):  # frozen for the export
        frozen = []
    for var in frozen:
        var.stop_gradient = True
    program.notes.append(
        "The file stores no stop_gradient flags, so its feeds are taken as stopped and its weights as trainable"
        + (f", except {len(frozen)} that its .pdiparams.info freezes." if frozen else ".")
    )


def _clear_export_flags(program: Program, parameters: list[Variable]) -> bool:
    """People freeze every parameter to export a model, or export it under no_grad. Says whether either was undone."""
    cleared = list(parameters) if all(var.stop_gradient for var in parameters) else []
    outputs = [var for var in map(program.var, program.fetches) if carries_gradient(var.dtype)]
    if parameters and outputs and all(var.stop_gradient for var in outputs):
        names = _fed_by(program, {var.name for var in parameters})
        if any(var.name in names for var in outputs):
            cleared += [var for var in program.list_vars() if var.name in names and not var.persistable]
    for var in cleared:
        var.stop_gradient = False
    return bool(cleared)


def _fed_by(program: Program, parameters: set[str]) -> set[str]:
    """The variables that Paddle would not have stopped by itself. Inside control flow, that is taken to be all."""
    fed = set(parameters)
    for block in program.blocks:
        fed.update(name for name in block.args if carries_gradient(block.var(name).dtype))
        for op in block.ops:
            entry = catalog.find(op.type, program.dialect)
            plumbing = op.blocks or op.type.startswith("builtin.") or op.type == "pd_op.fetch"
            cuts = op.type in DETACH_OPS or (entry and entry.gradient == "empty" and not plumbing)
            if not cuts and (op.blocks or not fed.isdisjoint(op.input_names)):
                written = reads_and_writes(op)[1] or op.output_names  # with the arrays that it writes in place
                fed.update(name for name in written if carries_gradient(block.var(name).dtype))
    return fed

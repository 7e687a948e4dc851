"""Which variables of a Paddle file are parameters, and which flags to believe."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from framework.ir import Operator, Program, Variable
from framework.ir.dtypes import carries_gradient
from framework.ops import catalog

_FEED_OPS = ("feed", "read", "pd_op.data", "pd_op.feed")
_QUANTISATION_STATE = {"scale", "scales", "inscale", "inscales", "zeropoint", "inaccum", "instate", "iter"}


@dataclass
class Stored:
    """What a program file says for itself."""

    flags: bool = False  # it stores stop_gradient
    parameters: bool = False  # it tells parameters from other persistable variables
    export: bool = False  # it was saved for inference
    deliberate: bool = False  # stopgrad wrote its flags


def settle_parameters(program: Program, stored: Stored, optimizer_state: Set[str] = frozenset()) -> None:
    """Fill in what the file does not say, and note each assumption."""
    weights = {var.name: var for var in program.list_vars() if var.persistable and var.kind == "tensor"}
    learned, statistics, machinery = _uses(program, weights)
    if not stored.parameters:
        for name, var in weights.items():
            unused = name not in learned and name not in statistics
            not_a_weight = stored.export or name in machinery or name.startswith("learning_rate")
            var.is_parameter = (
                carries_gradient(var.dtype) and name not in optimizer_state and not (unused and not_a_weight)
            )
    parameters = [var for var in weights.values() if var.is_parameter and var.name not in statistics]

    if not stored.flags:
        _stop_feeds(program)
        program.notes.append(
            "The file stores no stop_gradient flags, so its feeds are taken as stopped and its weights as trainable."
        )
    elif flags_come_from_exporting(program, stored, parameters):
        _clear_export_flags(program, parameters)
    for name, var in weights.items():
        if name in statistics or not (var.is_parameter or stored.flags):
            var.stop_gradient = True


def _uses(program: Program, weights: dict[str, Variable]) -> tuple[set[str], set[str], set[str]]:
    """The weights that forward ops compute with, those that are running statistics, and those that others use."""
    learned, statistics, rewritten, machinery = set(), set(), set(), set()
    for op in program.all_ops():
        if op.blocks:  # such an op lists whatever its blocks use
            continue
        for slot, names in op.inputs.items():
            for name in names:
                if name not in weights:
                    continue
                if op.role != "forward":
                    machinery.add(name)
                elif name in op.output_names:
                    rewritten.add(name)
                elif _holds_statistics(op, slot, program):
                    statistics.add(name)
                else:
                    learned.add(name)
    return learned, (statistics - learned) | rewritten, machinery


def _holds_statistics(op: Operator, slot: str, program: Program) -> bool:
    if "quant" in op.type:
        return slot.lower().replace("_", "") in _QUANTISATION_STATE
    entry = catalog.find(op.type, program.dialect)
    if entry is None or entry.gradient != "maker" or not entry.grad_inputs:
        return False  # a weight behind an op without gradients is a finding, not a statistic
    return slot in entry.inputs and slot not in entry.grad_inputs


def _stop_feeds(program: Program) -> None:
    computed = {name for op in program.all_ops() if op.type not in _FEED_OPS for name in op.output_names}
    computed.update(name for block in program.blocks for name in block.args)
    for var in program.list_vars():
        if var.kind == "tensor" and not var.persistable and var.name not in computed:
            var.stop_gradient = True


def flags_come_from_exporting(program: Program, stored: Stored, parameters: list[Variable]) -> bool:
    if not stored.export or stored.deliberate or not parameters:
        return False
    outputs = [var for var in map(program.var, program.fetches) if carries_gradient(var.dtype)]
    return all(var.stop_gradient for var in parameters) or bool(outputs and all(var.stop_gradient for var in outputs))


def _clear_export_flags(program: Program, parameters: list[Variable]) -> None:
    for var in program.list_vars():
        if not var.persistable:
            var.stop_gradient = False
    if all(var.stop_gradient for var in parameters):
        for var in parameters:
            var.stop_gradient = False
    _stop_feeds(program)
    program.notes.append("Exporting for inference set this file's stop_gradient flags, so they were cleared.")

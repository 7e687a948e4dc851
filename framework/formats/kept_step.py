"""A Paddle step that the probe has kept with its tensors, as a Program.

It is run once here. An op whose kernel does not give what Paddle gave keeps its structure alone, so that no finding
rests on numbers that the script never had.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from framework.formats.kept_ops import KeptReader
from framework.formats.run_graph import source_of
from framework.ir import EnforceNotMet, FreshNames, Program, Variable
from framework.ir.capture import Capture, Overwrite, Skipped
from framework.measure.watched import Tables, reader
from framework.ops import catalog
from framework.ops.binding import GRAD
from framework.ops.describe import describe
from framework.probe.records import KeptStep
from framework.runtime.executor import Executor, Scope

_MOST_ATTEMPTS = 20
_TOLERANCE, _HALF_TOLERANCE = 2e-3, 5e-2


def read_kept(tables: Tables, path: Path) -> Program:
    with np.load(path) as file:
        arrays = dict(file)
    return kept_program(tables, reader(KeptStep)(json.loads(arrays.pop("step").tobytes())), arrays)


def kept_program(tables: Tables, step: KeptStep, arrays: Mapping[str, np.ndarray]) -> Program:
    refused: set[int] = set()
    while True:
        kept = KeptReader(tables, step.ops, step.layers, arrays, refused)
        program = kept.read().program
        kept.give_inputs()
        _add_weights(kept, step, arrays)
        if (wrong := _first_difference(kept)) is None:
            break
        refused |= {wrong} if len(refused) < _MOST_ATTEMPTS and wrong not in refused else {*range(len(kept.ops))}
    loss = program.var(kept.names[kept.graph.loss])
    if math.prod(loss.shape or ()) > 1:  # Paddle seeds every element with 1
        program.loss = FreshNames(loss.block.vars).take("loss_sum")
        kept.emit("reduce_sum", {"X": [loss.name]}, replace(loss, shape=()), program.loss, reduce_all=True)
    unlike = (kept.ops[number] for number in sorted(refused)[:1] if not describe(kept.ops[number]).binding)
    differing = [Skipped("the numbers", f"our kernel does not give Paddle's result for {op.place}") for op in unlike]
    capture = program.capture or Capture()
    program.capture = replace(capture, skipped=(*capture.skipped, *_mark_overwrites(kept, step), *differing))
    program.sources = dict(program.sources)
    return program


def _add_weights(kept: KeptReader, step: KeptStep, arrays: Mapping[str, np.ndarray]) -> None:
    """Also those that the step has not used. Another model's, such as a teacher's, are inputs."""
    block, own = kept.block, {kept.weights[number]: number for number in step.weights}
    for var in block.all_parameters():
        var.is_parameter = var.name in own
    for name, number in own.items():
        weight = kept.tables.weights[number]
        if name not in block.vars:
            var = block.vars[name] = Variable(block, name, weight.dtype, tuple(weight.shape))
            var.is_parameter, var.persistable, var.stop_gradient = True, True, not weight.trainable
        kept.give(block.var(name), arrays[step.weights[number]])
    if step.optimized is not None:
        kept.program.optimized = {kept.weights[number] for number in step.optimized}


def _first_difference(kept: KeptReader) -> int | None:
    """The first op whose kernel fails, or gives other numbers than Paddle did."""
    if not kept.ops or not all(describe(op).binding for op in kept.ops):
        return None  # nothing is run then
    results = [(number, name, stats[0]) for number, name in kept.results if (stats := kept.values[name].stats)]
    try:
        found = Executor().run(kept.program, {}, [name for _, name, _ in results], Scope(kept.program.values))
    except EnforceNotMet as error:
        return next((n for n, op in enumerate(kept.ops) if error.op is not None and op.index >= error.op.index), 0)
    tolerance = _HALF_TOLERANCE if any("float16" in each.dtype for each in kept.graph.values) else _TOLERANCE
    has_nan = False  # Paddle's relu and maximum drop a NaN that ours pass on, and its gradients keep it too
    for (number, name, theirs), numbers in zip(results, found, strict=True):
        ours = np.linalg.norm(np.abs(numbers).astype(np.float64).ravel())
        differs = math.isfinite(theirs) and not math.isclose(ours, theirs, rel_tol=tolerance, abs_tol=1e-4)
        has_nan |= math.isnan(theirs)
        if (differs and not (has_nan and math.isnan(ours))) or [*numbers.shape] != kept.values[name].shape:
            return number
    return None


def _mark_overwrites(kept: KeptReader, step: KeptStep) -> Iterator[Skipped]:
    """The catalog says what an op saves: the inputs of its grad op. Yields the writes that are no op of the step."""
    for write in step.writes:
        op, name = kept.ops[write.op], kept.names.get(write.value, "")
        entry = catalog.find(op.type.removesuffix("_") + GRAD, kept.program.dialect)
        saved = {*entry.inputs} - entry.shape_inputs if entry else set()
        if op.captured is None or not any(name in (op.inputs | op.outputs).get(slot, ()) for slot in saved):
            continue
        if write.by is None:
            place = source_of(kept.tables, write.site)
            yield Skipped("overwritten-variable", f"{place} writes into '{name}', which {op.place} has saved")
        else:
            lost = Overwrite(name, tuple(op.input_names), kept.ops[write.by].output_names[0])
            op.captured = replace(op.captured, overwrites=(*op.captured.overwrites, lost))

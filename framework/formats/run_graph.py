"""One traced backward call of a run, as a Program with its Measurements."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from framework.formats import saved
from framework.formats.integrity import check_calls
from framework.formats.run_moments import Moment, first_moment, updates_at
from framework.ir import FreshNames, GradState, Operator, Program, Slot, Source, Stop, Variable
from framework.ir.capture import Capture, CapturedOp, EarlierBackward, Signature, Skipped
from framework.ir.dtypes import ITEM_SIZE
from framework.ir.operator import ModuleCall
from framework.measure.measurements import Measurements, Stats
from framework.measure.watched import RankRun, Tables, WatchedRun
from framework.ops import eager
from framework.probe.records import SeenGraph, SeenOp, SeenValue

_STATES = {"flat": GradState.ZERO, "discrete": GradState.NON_DIFFERENTIABLE}
_OPERATOR = re.compile(r"^__(?:[ir](?=add|mul|matmul)|i(?=sub|pow|div|truediv))?(\w+?)__$")


@dataclass(frozen=True, eq=False)
class TracedProgram:
    seen: SeenGraph  # its ops are the program's, in the same order
    program: Program
    numbers: Measurements
    values: dict[str, SeenValue]


def source_of(tables: Tables, site: int | None) -> Source | None:
    """The user's innermost line, or a library's if they have none."""
    if site is None or site < 0:
        return None
    place = tables.sites[site]
    lines = [Source(**vars(line)) for line in place.lines or filter(None, [place.library])]
    return Source(lines[0].file, lines[0].line, lines[0].code, lines[0].function, tuple(lines[:0:-1]))


def weight_names(tables: Tables) -> dict[int, str]:
    """No two alike."""
    fresh = FreshNames(set(), "#")
    return {number: fresh.take(weight.name) for number, weight in tables.weights.items()}


def op_name(name: str) -> str:
    """As the user would say it: `add` for __radd__, `data` for its getter."""
    return _OPERATOR.sub(r"\1", name).removeprefix("get ").removeprefix("_")


def run_program(run: WatchedRun, moment: Moment | None = None) -> Program:
    """One step of the run, which stands for the whole where a single program is shown."""
    moment = moment or first_moment(run)
    tables = run.ranks[moment.rank].tables
    if moment.has_tensors and run.step is not None:
        program = saved.read_saved(run.step)
    elif moment.graph in tables.graphs:
        program = traced_program(tables, tables.graphs[moment.graph]).program
    else:
        program = Program(tables.dialect)
    numbers = "" if moment.has_tensors else ", by its structure, since it has no tensors (--tensors keeps the first's)"
    alone = Skipped("the rest of the run", f"with changed flags, one step is judged alone{numbers}")
    capture = program.capture or Capture()
    program.capture = replace(capture, skipped=(*capture.skipped, alone))
    program.run, program.run_moment = run, moment
    program.run_flags = frozenset(var.name for var in program.list_vars() if var.stop_gradient)
    return program


_traced_numbers: WeakKeyDictionary[RankRun, dict[int | None, Measurements]] = WeakKeyDictionary()  # by graph


def numbers_at(run: WatchedRun, moment: Moment, program: Program) -> Measurements:
    """What was measured in exactly that step: its weights' gradients, and if it was traced, everything else."""
    rank, variables = run.ranks[moment.rank], program.global_block().vars
    graph, updates = rank.tables.graphs.get(moment.graph or -1), updates_at(rank, moment.step)
    if graph and graph.step == moment.step and not moment.has_tensors:
        kept = _traced_numbers.setdefault(rank, {})
        if moment.graph not in kept:
            kept[moment.graph] = traced_program(rank.tables, graph).numbers
        return kept[moment.graph]
    names, gradients = weight_names(rank.tables), {}
    for each in updates:
        for weight, norm in zip(rank.tables.layouts[each.update.layout], each.gradient.tolist(), strict=True):
            if names[weight] in variables and not norm < 0:
                gradients[f"{names[weight]}#0"] = Stats(tuple(rank.tables.weights[weight].shape), norm, -norm, norm, ())
    return Measurements({}, gradients, updates[0].update.loss if updates else None)


def traced_program(tables: Tables, graph: SeenGraph) -> TracedProgram:
    return GraphReader(tables, graph).read()


class GraphReader:
    def __init__(self, tables: Tables, graph: SeenGraph) -> None:
        self.tables, self.graph, self.weights = tables, graph, weight_names(tables)
        self.program = Program(tables.dialect)
        self.block = self.program.global_block()
        self.names: dict[int, str] = {}
        self.values: dict[str, SeenValue] = {}
        self._fresh = FreshNames({*self.weights.values()}, "_", first=0)
        self._read = {graph.loss, *(number for op in graph.ops for number in (*op.inputs, *op.barred))}
        self._sources = {site: source_of(tables, site) for site in (None, *tables.sites)}

    def read(self) -> TracedProgram:
        graph, program = self.graph, self.program
        for op in graph.ops:
            self.append(op)
        program.calls = [ModuleCall(call.module.replace(".", "/"), call.caller) for call in graph.calls]
        check_calls(program)
        program.loss = self._name(graph.loss)
        reason = "a Python number joins the loss at {}, and it may have been a tensor"
        skipped = tuple(Skipped("dead-loss-term", reason.format(self._sources[site])) for site in graph.unfollowed)
        program.capture = Capture(self._sources[graph.site], skipped=skipped)
        program.sources = self.tables.sources
        values = {name: _stats(seen, seen.stats) for name, seen in self.values.items() if seen.stats}
        made = {name for op in self.block.ops for name in op.output_names}
        gradients = {
            f"{name}#{int(name in made)}": _stats(seen, seen.gradient)
            for name, seen in self.values.items()
            if seen.gradient
        }
        loss = values[program.loss].low if program.loss in values else None
        return TracedProgram(graph, program, Measurements(values, gradients, loss), self.values)

    def append(self, seen: SeenOp) -> None:
        name, inputs = op_name(seen.name), [*map(self._name, seen.inputs)]
        bias = [each for each in inputs[1:] if each.endswith("bias") and len(self.values[each].shape) == 1][:1]
        rest = [each for each in inputs[1:] if each not in bias]
        barred = [*map(self._name, seen.barred)]
        slots = {
            key: held
            for key, held in {"self": inputs[:1], "other": rest, "bias": bias, "barred": barred}.items()
            if held
        }
        stem = self._fresh.numbered(name.rstrip("_"))
        dialect, results, outputs = self.program.dialect, self._shown(seen), dict[str, list[str]]()
        is_mixed = len({"float" in self.graph.values[number].dtype for number in results}) > 1
        for number in results:
            position = seen.outputs.index(number)
            wish = "loss" if number == self.graph.loss else f"{stem}.{position}" if results[1:] else ""
            slot = "indices" if is_mixed and "float" not in self.graph.values[number].dtype else "out"
            outputs.setdefault(slot, []).append(self._declare(number, self._fresh.take(wish) if wish else stem).name)
        attrs = {"args": seen.args} if seen.args else {}
        op = Operator(self.block, eager.type_of(name, dialect), slots, outputs, attrs, source=self._sources[seen.site])
        result = self.values[outputs["out"][0]]
        kind = eager.kind_of(name, dialect, len(inputs), math.prod(result.shape), seen.args)
        signature = Signature(
            op.type,
            tuple(Slot(key, False, key in ("other", "barred")) for key in slots),
            tuple(Slot(key, True, True) for key in outputs),
            _STATES.get(seen.state) or eager.has_gradient(name, dialect),
            frozenset({"barred", "indices"} & {*slots, *outputs}),
            kind="cast" if "float" not in result.dtype and name in ("to", "long", "int", "bool") else kind,
        )
        earlier = None if seen.earlier is None else EarlierBackward(self._sources.get(seen.earlier), seen.freed)
        op.captured, op._index = CapturedOp(signature, (), earlier), len(self.block.ops)
        op.scope, op.call = seen.module.replace(".", "/"), seen.call
        self.block.ops.append(op)

    def _shown(self, seen: SeenOp) -> list[int]:
        """Paddle's ops also return what only their own gradient reads, such as a mask."""
        read = [number for number in seen.outputs if number in self._read]
        has_float = any("float" in self.graph.values[number].dtype for number in read)
        return read if has_float and self.program.dialect.catalogs else seen.outputs

    def _name(self, number: int) -> str:
        """Of a value that an op reads. One that no op has made is a weight or an input."""
        if number not in self.names:
            seen = self.graph.values[number]
            if seen.weight is None:
                var = self._declare(number, self._fresh.take(seen.name) if seen.name else self._fresh.numbered("input"))
            else:
                var = self._declare(number, self.weights[seen.weight])
                var.is_parameter = var.persistable = True
                var.source = self._sources[self.tables.weights[seen.weight].frozen_at]
            var.stop_gradient, var.stopped_by = not seen.live, None
        return self.names[number]

    def _declare(self, number: int, name: str) -> Variable:
        seen = self.graph.values[number]
        dtype, source = seen.dtype if seen.dtype in ITEM_SIZE else None, self._sources[seen.site]
        var = self.block.vars.setdefault(name, Variable(self.block, name, dtype, tuple(seen.shape), source=source))
        if seen.stop:
            var.stop_gradient, var.stopped_by = True, Stop(seen.stop, f"{seen.stop} at {source}")
        self.names[number] = name
        self.values.setdefault(name, seen)
        return var


def _stats(seen: SeenValue, numbers: list[float]) -> Stats:
    norm, low, high = numbers
    return Stats(tuple(seen.shape), norm, low, high, (low,) if low == high else ())

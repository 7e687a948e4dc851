"""Changing stop_gradient flags the way a user means it."""

from __future__ import annotations

from collections.abc import Iterable, Set

from framework.backward.graph import Graph
from framework.backward.reach import stopped_variables, walk
from framework.backward.values import MERGE, Value
from framework.ir import Program, Variable


def with_inherited(graph: Graph, origins: Iterable[Variable], stopped: Set[Variable]) -> list[Variable]:
    """`origins`, the flags that the same statement set, and those that Paddle carried downstream from them.

    A flag is inherited when all its op's inputs are stopped. One that the user set, by a toggle or in a hand-written
    program, was neither inherited nor passed on.
    """
    cleared = dict.fromkeys(origins)
    from_file = [var for var in cleared if not var.is_toggled]
    groups = {var.stopped_by.group for var in from_file if var.stopped_by and var.stopped_by.group}
    keys: list[Variable | str] = [*from_file, *groups]
    starts = [value for key in keys for value in graph.versions.get(key, ())]
    starts += [graph.leaves[var.name] for var in from_file if var.name in graph.leaves]

    def is_stopped_in_file(var: Variable) -> bool:
        return var in stopped and not var.is_toggled

    def passes_it_on(value: Value) -> bool:
        """Paddle 3 gives a loop variable the flag of its first value, and does not store that."""
        while value.producer and value.name in value.var.block.args:
            value = value.producer.data[0]
        return is_stopped_in_file(value.var)

    def heirs(value: Value) -> Iterable[Value]:
        for node in () if graph.program.dialect.hand_written else value.consumers:
            inputs = node.grad_inputs if node.info is MERGE else node.inputs
            if any(each.name in each.var.block.args for each in node.outputs):
                inputs = node.data[:1] if value is node.data[0] else inputs
            if value in node.grad_inputs and all(map(passes_it_on, inputs)):
                yield from filter(passes_it_on, node.grad_outputs)

    found = walk([value for value in starts if value.var in stopped], heirs)
    found = {value for value in found if value.var in stopped}
    return [*cleared | dict.fromkeys(value.var for value in sorted(found, key=lambda value: (value.order, value.name)))]


def unbroken_runs(graph: Graph, stopped: Set[Variable]) -> dict[Variable, Variable]:
    """For each flag that was set, and not inherited, the first of those to which only stopped values join it.

    A file of Paddle 3 keeps a no_grad block as such a run, with nothing else to say that it was one statement.
    """
    earlier: dict[Variable, Variable] = {}
    behind: dict[Value, set[Variable]] = {}  # the flags that were set, and lead here without a break

    def first(var: Variable) -> Variable:
        while earlier[var] is not var:
            var = earlier[var]
        return var

    for node in () if graph.program.dialect.hand_written or graph.program.capture else graph.nodes:
        for value in (each for each in node.outputs if each.var in stopped and not each.var.is_toggled):
            runs = {first(var) for each in node.data for var in behind.get(each, ())}
            if not value.var.stopped_by and any(each.var not in stopped for each in node.grad_inputs):
                earlier.setdefault(value.var, value.var)
                joined = {*runs, first(value.var)}
                runs = {min(joined, key=lambda var: graph.versions[var][0].order)}
                earlier |= dict.fromkeys(joined, *runs)
            behind[value] = runs
    return {var: first(var) for var in earlier}


def set_flags(
    program: Program, stop: Iterable[str] = (), unstop: Iterable[str] = (), graph: Graph | None = None
) -> dict[str, bool]:
    """Set and clear flags in place, clearing inherited ones too. Returns the new value of each that changed."""
    stopping, origins = [program.var(name) for name in stop], [program.var(name) for name in unstop]
    clearing = with_inherited(graph or Graph(program), origins, stopped_variables(program)) if origins else []
    changed = {}
    for var, flag in (dict.fromkeys(clearing, False) | dict.fromkeys(stopping, True)).items():
        if var.stop_gradient != flag:
            var.toggle_to(flag)
            changed[var.name] = flag
    return changed

"""Append a backward pass to a program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from framework.backward.graph import Graph
from framework.backward.plan import BackwardPlan
from framework.backward.reach import Reach, stopped_variables
from framework.backward.values import Value
from framework.ir import GradOpMakerNotRegistered, InvalidArgumentError, Program, Variable, forward_var_name
from framework.ir.collecting import fewer_full_collections

Names = Iterable[Variable | str]


@fewer_full_collections()
def append_backward(
    loss: Variable, parameter_list: Names | None = None, no_grad_set: Names | None = None
) -> list[tuple[Variable, Variable]]:
    """Append the grad ops of `loss` to its program, and return (parameter, gradient) for each one reached.

    Variables in `no_grad_set` count as stopped. If this raises, the program is as it was.
    """
    graph = Graph(_program_of([loss]))
    wanted = graph.parameters if parameter_list is None else [graph.value(_name(p)) for p in parameter_list]
    found = _append(graph, [loss], None if parameter_list is None else wanted, no_grad_set, {})
    graph.program.loss = graph.program.loss or loss.name
    return [(value.var, found[value]) for value in wanted if value in found]


def gradients(
    targets: Variable | Sequence[Variable],
    inputs: Variable | Sequence[Variable],
    target_gradients: Variable | Sequence[Variable | None] | None = None,
    no_grad_set: Names | None = None,
) -> list[Variable | None]:
    """Append the gradient of the summed `targets` for each of `inputs`; None for one that is not reached.

    The results are ordinary variables: a loss built from them has a second-order backward pass.
    """
    targets, inputs = ([given] if isinstance(given, Variable) else [*given] for given in (targets, inputs))
    seeds = [target_gradients] if isinstance(target_gradients, Variable) else target_gradients or [None] * len(targets)
    if len(seeds) != len(targets):
        raise InvalidArgumentError(f"There are {len(targets)} targets, but {len(seeds)} target_gradients.")
    graph = Graph(_program_of([*targets, *inputs]))
    wanted = [graph.value(var.name) for var in inputs]
    given = {graph.value(target.name): seed.name for target, seed in zip(targets, seeds, strict=True) if seed}
    found = _append(graph, targets, wanted, no_grad_set, given)
    return [found.get(value) for value in wanted]


def _append(
    graph: Graph, targets: list[Variable], wanted: list[Value] | None, no_grad: Names | None, seeds: dict[Value, str]
) -> dict[Value, Variable]:
    program = graph.program
    stopped = stopped_variables(program) | {_stopped(program, _name(each)) for each in no_grad or ()}
    reach = Reach(graph, [graph.value(target.name) for target in targets], stopped, wanted)
    if reach.missing:
        raise GradOpMakerNotRegistered.of(reach.missing[0].op)
    plan = BackwardPlan(reach, seeds)
    plan.commit()
    block = program.global_block()
    return {value: block.var(plan.gradients[value]) for value in reach.wanted if value in plan.gradients}


def _program_of(variables: list[Variable]) -> Program:
    for var in variables:
        if not isinstance(var, Variable):
            raise InvalidArgumentError(f"Expected a Variable, such as block.var(name). But received {var!r}.")
        if var.block is not variables[0].block.program.global_block():
            raise InvalidArgumentError(f"'{var.name}' must be in the global block of the loss's program.")
    if not variables:
        raise InvalidArgumentError("There is nothing to differentiate: no target was given.")
    return variables[0].block.program


def _stopped(program: Program, name: str) -> Variable:
    """Paddle's callers name either the variable or its gradient."""
    return program.var(name if program.global_block().has_var(name) else forward_var_name(name) or name)


def _name(var: Variable | str) -> str:
    return var if isinstance(var, str) else var.name

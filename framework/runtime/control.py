"""Run conditionals and loops, forward and backward. `framework.ops.flow` describes their common form."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from framework.ir import NotFoundError, limits
from framework.ops.checks import require
from framework.ops.flow import Flow
from framework.ops.kernels.control import add_gradients, zeros_for

if TYPE_CHECKING:
    from framework.runtime.runner import Runner, Values


def run_forward(runner: Runner, flow: Flow, values: Values) -> None:
    state = {name: values[outer] for name, outer in flow.initial.items() if outer in values}
    for _ in _passes(runner, flow, state):
        pass
    values.update({outer: state[name] for outer, name in flow.final.items() if name in state})


def run_backward(runner: Runner, description: dict[str, Any], inputs: list[Any], upstream: list[Any]) -> list[Any]:
    """Replay the forward passes to get each one's variables, then run a grad block for each, last first."""
    flow = Flow(**description["forward"])
    initial = {name: value for name, value in zip(description["inputs"], inputs, strict=True) if value is not None}
    tape = list(_passes(runner, flow, dict(initial)))
    gradients = dict(zip(description["upstream"], upstream, strict=True))
    while tape:
        branch, scope = tape.pop()
        grad = description["branches"][branch]
        # What a pass overwrote has no gradient of its own before that pass.
        arriving = {name: gradients.pop(name, None) for name in flow.results[branch]}
        for name, seed in grad["seeds"].items():
            result = scope.get(flow.results[branch][name])
            scope[seed] = zeros_for(result, runner.device) if arriving[name] is None else arriving[name]
        runner.run_block(grad["block"], scope)
        for name, variable in grad["results"].items():
            gradients[name] = add_gradients(gradients.get(name), scope.get(variable))
    return [
        zeros_for(initial.get(name, []), runner.device) if gradients.get(name) is None else gradients[name]
        for name in description["outputs"]
    ]


def _passes(runner: Runner, flow: Flow, state: Values) -> Iterator[tuple[int, Values]]:
    """Run each pass, updating `state`, and yield which block ran with the variables that it left."""
    outside, count = runner.position, 0
    while flow.loop or count == 0:
        branch = 0 if _holds(flow, state) else 1
        if branch >= len(flow.blocks):
            break
        count += 1
        runner.iterations += flow.loop
        limits.LOOP_ITERATIONS.check(runner.iterations)
        runner.position, scope = (*outside, count), dict(state)
        runner.run_block(flow.blocks[branch], scope)
        runner.position = outside
        state.update({name: scope[inner] for name, inner in flow.results[branch].items() if inner in scope})
        yield branch, scope


def _holds(flow: Flow, state: Values) -> bool:
    if flow.condition not in state:
        raise NotFoundError(f"The condition '{flow.initial[flow.condition]}' has no value.")
    condition = state[flow.condition]
    if not flow.scalar_condition:
        return condition.numel() > 0
    require(condition.numel() == 1, f"The condition must be one value. But received shape {list(condition.shape)}.")
    return bool(condition)

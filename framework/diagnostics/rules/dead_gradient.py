from __future__ import annotations

from collections.abc import Iterator

from framework.backward.graph import MERGE, Node, Value
from framework.diagnostics import words
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.depth import is_bias
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.numbers import LiveNumbers
from framework.diagnostics.rule import Rule
from framework.ir import UnimplementedError

RULE = Rule(
    "dead-gradient",
    "warning",
    "A parameter's gradient is exactly zero on this batch, and stays so after a trial update.",
    example="""
        x = data(shape=[3, 4], init="normal")
        encoder = parameter(shape=[4, 4])
        head = parameter(shape=[4, 2])
        loss = mean((relu(x @ encoder - 50.0) + 1.0) @ head)
    """,
    paddle="For a dead relu or clip, rescale the input or use leaky_relu. Of two factors, start only one at zero.",
    pytorch="For a dead ReLU or clamp, rescale the input or use LeakyReLU. Of two factors, start only one at zero.",
    needs_numbers=True,
)

UNDERFLOW = 1e-30  # a gradient that was this small before it became zero has vanished
MOST_UPDATES = 3
UPDATE_SIZE = 0.01


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    numbers = analysis.live
    if numbers is None or not numbers.finite:
        analysis.skip(RULE.code, "the gradients are not finite")
        return
    zero = {value for value, stats in numbers.gradient_of.items() if stats.norm == 0 and value in analysis.nonzero}
    suspects = [value for value in numbers.step.parameters if value in zero]
    if not suspects:
        return
    blame = _where_it_dies(analysis, numbers, zero)
    if idle := [value.name for value in suspects if value not in blame]:
        analysis.skip(RULE.code, f"no branch or loop pass that ran on this batch leads to {words.listing(idle)}")
    by_node: dict[Node, list[str]] = {}
    try:
        dead = _still_zero(numbers, [value for value in suspects if blame.get(value)])
    except UnimplementedError as error:  # other weights may route a captured step's rows another way
        analysis.skip(RULE.code, f"the trial update failed: {error.message}")
        return
    for value in dead:
        if node := blame[value]:
            by_node.setdefault(node, []).append(value.name)
    for node, names in by_node.items():
        yield RULE.finding(
            words.subject(names, "gets", "get") + " a gradient of exactly zero",
            node.op,
            detail=f"a gradient arrives at {words.short_type(node.op)} and none leaves it, also after a trial update; "
            + ", ".join(
                f"{value.name} is in [{stats.low:.3g}, {stats.high:.3g}]"
                for value in node.data[:3]
                if (stats := numbers.values.get(value.name))
            ),
            help="No toggle helps. Move the op's input out of its flat range, or start a zero factor at another value.",
            vars=[value.name for value in node.grad_outputs],
            parameters=names,
        )


def _where_it_dies(analysis: Analysis, numbers: LiveNumbers, zero: set[Value]) -> dict[Value, Node | None]:
    """The op at which each zero gradient became zero; None where that is harmless or another rule's business."""
    blame: dict[Value, Node | None] = {}
    for node in reversed(analysis.graph.nodes):
        arriving = max((numbers.gradient_of[v].norm for v in node.grad_outputs if v in numbers.gradient_of), default=0)
        inherited = [blame[value] for value in node.grad_outputs if value in blame]
        for value in (value for value in node.grad_inputs if value in zero and not blame.get(value)):
            if arriving and node.info is not MERGE:  # a merge only hands on what the ops in the blocks gave
                blame[value] = None if is_bias(value, node) or arriving < UNDERFLOW else node
            elif inherited:
                blame[value] = next(filter(None, inherited), None)
    return blame


def _still_zero(numbers: LiveNumbers, dead: list[Value]) -> list[Value]:
    """Update a copy of the weights, and again while that revives parameters: zero-initialised layers wake in turn."""
    step, results = numbers.step, numbers.tensors
    for _ in range(MOST_UPDATES if dead else 0):
        weights = {}
        for value in step.parameters:
            gradient = results[step.gradients[value]]
            size = gradient.abs().max().clamp(min=UNDERFLOW) if gradient.numel() else 1
            weights[value.name] = step.run.inputs[value.name] - UPDATE_SIZE * (gradient / size).nan_to_num()
        results = step(weights, observer=numbers.heartbeat)
        before, dead = dead, [value for value in dead if not results[step.gradients[value]].any()]
        if not dead or dead == before:
            break
    return dead

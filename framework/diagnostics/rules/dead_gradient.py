from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from framework.backward.reach import walk
from framework.backward.values import MERGE, Node, Value
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.depth import is_bias
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.operands import first_input
from framework.diagnostics.rates import dead_layers
from framework.diagnostics.rule import Rule
from framework.diagnostics.rules import ignored_targets
from framework.ir import UnimplementedError, words
from framework.ops.meaning import Meaning

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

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
SMALLEST_NORMAL_HALF = 2**-14
ONE_CLASS = "A softmax over one class is always 1. Use two outputs, or a sigmoid with a binary loss."
_FLAT = "Move the op's input out of its flat range, or start a zero factor at another value."
_UNDERFLOWS = "The gradient is too small for float16: scale the loss with a GradScaler, or use bfloat16."


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    numbers = analysis.numbers
    if numbers is None or not analysis.finite:
        analysis.skip(RULE.code, "the gradients are not finite")
        return
    zero = {value for value, stats in analysis.gradient_of.items() if stats.norm == 0 and value in analysis.nonzero}
    suspects = [value for value in analysis.graph.parameters if value in zero]
    if not suspects or any(map(ignored_targets.leaves_nothing, ignored_targets.check(analysis))):
        return
    blame = _where_it_dies(analysis, zero)
    if idle := [value.name for value in suspects if value not in blame]:
        analysis.skip(RULE.code, f"no branch or loop pass that ran on this batch leads to {words.listing(idle)}")
    by_node: dict[Node, list[str]] = {}
    dead = _confirmed(analysis, [value.name for value in suspects if blame.get(value)])
    for value in suspects:
        if value.name in dead and (node := blame[value]):
            by_node.setdefault(node, []).append(value.name)
    for node in [*by_node]:
        if origin := _origin_of_zeros(analysis, node, by_node.keys()):
            by_node[origin] += by_node.pop(node)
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
            help=f"No toggle helps. {_advice(analysis, node)}",
            vars=[value.name for value in node.grad_outputs],
            parameters=names,
        )


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    if run.tables.nans or run.has("ignored-targets", "learning-rate-too-high", "gradient-discarded"):
        return
    dead = {
        each
        for each in run.meant_to_learn - run.explained
        if (tally := run.tally[each]).gradients and run.is_long(zeros := tally.last_gradient - tally.last_nonzero, 5)
        if 2 * zeros >= run.header.steps and not run.has_converged(each)
    }
    for iteration in reversed(run.iterations.values()) if dead else ():
        analysis = iteration.analysis()
        analysis.rerun = _Observed({run.names[each] for each in dead})
        for found in check(analysis):
            weights = {run.numbers[name] for name in found.parameters}
            since = max(run.tally[each].last_nonzero for each in weights) + 1
            message = run.subject(weights, "gets", "get") + " a gradient of exactly zero"
            detail = found.detail.replace("also after a trial update", f"in every step from {since} on")
            found = replace(found, message=message, detail=detail, help=found.help + run.advice_on_inputs)
            # While the rest learns, a saturated gate or an idle expert is no fault.
            yield replace(run.lift(found, iteration), step=since, severity="note" if run.learns(weights) else "warning")
            return
    if run.is_long(run.header.steps, 20) and not run.learns(run.meant_to_learn):
        for name, site, share, step in dead_layers(run)[:1]:
            yield run.finding(
                RULE,
                f"{share:.0%} of the units of {name} are dead",
                site,
                step,
                detail="they are zero on the whole batch, and the loss has not halved",
                help=f"Use LeakyReLU or GELU, a lower rate, or a bias that starts at zero.{run.advice_on_inputs}",
            )


@dataclass
class _Observed:
    """The run itself has made the trial updates."""

    dead: set[str]

    def still_zero(self, parameters: list[str]) -> list[str]:
        return [name for name in parameters if name in self.dead]


def _confirmed(analysis: Analysis, names: list[str]) -> set[str]:
    """A zero-initialised layer has a zero gradient too, for one step. Only running again tells the two apart."""
    if analysis.rerun is None:
        if names:
            analysis.skip(
                RULE.code, f"the gradient of {words.listing(names)} is zero, and the step cannot be run again"
            )
        return set()
    try:
        return {*analysis.rerun.still_zero(names)}
    except UnimplementedError as error:  # other weights may route a captured step's rows another way
        analysis.skip(RULE.code, f"the trial update failed: {error.message}")
        return set()


def _origin_of_zeros(analysis: Analysis, node: Node, blamed: Set[Node]) -> Node | None:
    """A dead relu gives the next layer only zeros, which leave that layer's weight without a gradient too."""

    def zeros(reader: Node | None) -> list[Value]:
        data = reader.data if reader else []
        return [value for value in data if (stats := analysis.stats_of(value)) and not stats.norm]

    makers = {value.producer for value in walk(zeros(node), lambda value: zeros(value.producer))}
    dead = (each for each in blamed if each in makers and each.info.means(Meaning.RECTIFIES))
    return min(dead, key=lambda each: each.order, default=None)


def _advice(analysis: Analysis, node: Node) -> str:
    if _underflows(analysis, node):
        return _UNDERFLOWS
    if node.info.means(Meaning.SOFTMAX, Meaning.PICKS_CLASS, Meaning.WANTS_LOGITS):
        scores = first_input(node)
        if scores and (analysis.shape_of(scores) or ())[-1:] == (1,):
            return ONE_CLASS
    if node.info.means(Meaning.RECTIFIES):
        return "Its input is never positive. Use leaky_relu or gelu, or none at all after the last layer."
    if node.info.means(Meaning.AFFINE) and any(
        (stats := analysis.stats_of(each)) and not stats.norm for each in node.data
    ):
        return "One of its factors is zero. Start the weights at random values, not at zero."
    readers = [
        [reader for reader in each.consumers if reader.outputs[0] in analysis.gradient_of] for each in node.grad_inputs
    ]
    if any(len(each) > 1 and len({reader.info.kind for reader in each}) == 1 for each in readers):
        return "It is computed twice, and the two gradients may cancel. Cut the one that is meant as a fixed value."
    return _FLAT


def _underflows(analysis: Analysis, node: Node) -> bool:
    """What arrives at the op is so small that float16 rounds it, or a small part of it, to zero."""
    arriving = [stats for value in node.grad_outputs if (stats := analysis.gradient_of.get(value))]
    is_half = any(value.var.dtype == "float16" for value in node.grad_inputs)
    return is_half and all(max(-stats.low, stats.high) < SMALLEST_NORMAL_HALF for stats in arriving)


def _where_it_dies(analysis: Analysis, zero: set[Value]) -> dict[Value, Node | None]:
    """The op at which each zero gradient became zero; None where that is harmless or another rule's business."""
    blame: dict[Value, Node | None] = {}
    for node in reversed(analysis.graph.nodes):
        arriving = max(
            (analysis.gradient_of[v].norm for v in node.grad_outputs if v in analysis.gradient_of), default=0
        )
        inherited = [blame[value] for value in node.grad_outputs if value in blame]
        for value in (value for value in node.grad_inputs if value in zero and not blame.get(value)):
            if arriving and node.info is not MERGE:  # a merge only hands on what the ops in the blocks gave
                blame[value] = None if is_bias(value, node) or arriving < UNDERFLOW else node
            elif inherited:
                blame[value] = next(filter(None, inherited), None)
    return blame

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.backward.reach import NONZERO, Reach
from framework.backward.values import Node, Value
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.merging import line_of
from framework.diagnostics.repair import try_stopping
from framework.diagnostics.rule import Rule
from framework.ir import GradState, words
from framework.ops.meaning import Meaning

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "missing-grad-maker",
    "error",
    "The backward pass has to go through an op for which no gradient was ever written.",
    example="""
        positions = range(0.0, 4.0, 1.0)
        w = parameter(shape=[4])
        loss = mean(sin(positions) * w)
    """,
    paddle="If nothing trainable comes before the op, set stop_gradient=True on its output. If something does, "
    "that flag silently freezes it: replace the op, or wrap it in a straight-through estimator.",
    pytorch="The error reads 'derivative for ... is not implemented'. Detach the result if nothing should learn "
    "through it. Else use another op: torch.div(a, b, rounding_mode='floor') for //, or the math backend of "
    "scaled_dot_product_attention for a second derivative.",
)


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    by_cause: dict[Hashable, list[Node]] = {}
    for node in reversed(analysis.reach.missing):
        kind = Meaning.QUANTISES if node.info.means(Meaning.QUANTISES) else node.op.type
        by_cause.setdefault(kind if analysis.is_export else line_of(node.op) or node, []).append(node)
    for nodes in by_cause.values():
        yield _finding(analysis, nodes)


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    if failure := run.failure(RULE):
        yield run.finding(
            RULE,
            f"The derivative of {failure.op or 'an op'} is not implemented, so backward() raises",
            failure.site if failure.op_site is None else failure.op_site,
            failure.step,
            [(failure.site, "the backward call")],
            detail=failure.headline,
            help="Use an op that has one, or detach() the result if nothing should learn through it.",
        )


def _finding(analysis: Analysis, nodes: list[Node]) -> Diagnostic:
    op, name = nodes[0].op, words.short_type(nodes[0].op)
    outputs = [value for node in nodes for value in node.outputs]
    outputs = [value for value in outputs if value in analysis.ancestors and value.var not in analysis.stopped]
    fix = try_stopping(analysis, outputs, lambda trial: {*nodes}.isdisjoint(trial.reach.missing))
    fix = fix and replace(fix, weakens=_trained_through(analysis, outputs, fix.loses))
    wording = analysis.program.dialect.wording
    stopping = wording.stopping
    instead = f"Replace {name} with an op that has a gradient, or use {words.straight_through(outputs[0].var)}."
    if op.forward is not None:
        instead = (
            f"This is a second derivative of {words.short_type(op.forward)}: use an op that has one, such as tanh."
        )
    if fix is None:
        advice = instead
    elif fix.loses:
        advice = f"{stopping} hides the error, but silently freezes {words.listing(fix.loses)}. {instead}"
    elif fix.weakens:
        advice = f"{stopping} hides the error, but drops the gradient that runs through {name}. {instead}"
    elif fix.harmful:
        advice = instead
    elif not analysis.reach.needed.isdisjoint(value for node in nodes for value in node.grad_inputs):
        advice = f"{stopping} drops the part of the gradient that runs through {name}; no parameter loses all of it."
    else:
        advice = f"{stopping} is harmless here: nothing before {name} needs a gradient."
    return RULE.finding(
        wording.missing_grad_maker(op),
        op,
        detail=str(op) + (f", and {words.count(len(nodes) - 1, 'more op')} like it" if nodes[1:] else ""),
        help=advice,
        vars=[*dict.fromkeys([*(value.name for value in outputs), *op.input_names, *op.output_names])],
        parameters=fix.loses if fix else [],
        fix=fix,
        path=[value.name for value in analysis.routes.path(outputs[0])] if fix else [],
    )


def _trained_through(analysis: Analysis, outputs: list[Value], but: list[str]) -> list[str]:
    """Weight decay or a second path keeps such a parameter's gradient alive, but it is not the one that was meant."""
    carrying = [value for value in outputs if value in analysis.nonzero]
    reached = Reach(analysis.graph, carrying, analysis.stopped).upstream((*NONZERO, GradState.MISSING))
    lost = {*but}
    return [value.name for value in analysis.learners if value in reached and value.name not in lost]

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from framework.backward.values import Node
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.operands import first_input
from framework.diagnostics.rule import Rule
from framework.ir import words
from framework.ops.meaning import Meaning

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "ignored-targets",
    "warning",
    "The loss's ignore_index, or a mask, leaves no target or only a single class.",
    example="""
        x = data(shape=[3, 4], init="normal")
        label = data(value=[[0], [1], [1]])
        w = parameter(shape=[4, 2])
        loss = mean(cross_entropy(softmax(x @ w), label, ignore_index=0))
    """,
    paddle="Keep ignore_index apart from the real classes, and look at what truncation leaves of the labels.",
    pytorch="Leave ignore_index at -100 unless that class is padding. If every label is -100, the answer has usually "
    "been cut off by max_length, or the collator did not find its template.",
)

_NOTHING = "nothing is left to learn from"


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    for node in analysis.graph.meaning(Meaning.PICKS_CLASS):
        if not analysis.reach.intended.isdisjoint(node.outputs):
            yield from _labels(analysis, node)
    yield from _masks(analysis)


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    """One empty batch is not this fault: it must be so in every traced step, and in the updates too."""
    updates = run.history.updates
    learned = sum(bool((each.gradient > 0).any()) for each in updates) > len(updates) / 10
    for found in run.in_graphs(check):
        line = str(found.source)
        there = [
            each
            for each in run.iterations.values()
            if any(str(op.source) == line for op in each.graph.program.all_ops())
        ]
        always = all(any(other.source == found.source for other in each.findings(check)) for each in there)
        if not leaves_nothing(found) or (always and (not learned or len(there) > 2)):
            yield found


def leaves_nothing(found: Diagnostic) -> bool:
    return found.detail.endswith(_NOTHING)


def _labels(analysis: Analysis, node: Node) -> Iterator[Diagnostic]:
    ignored = node.op.attrs.get("args", node.op.attrs).get("ignore_index", -100)
    scores, label = first_input(node), next((each for each in node.data if not each.is_float), None)
    if scores is None or label is None or not isinstance(ignored, int):
        return
    stats, shape, name = analysis.stats_of(label), analysis.shape_of(scores) or (), words.short_type(node.op)
    if stats and stats.low == stats.high == ignored:
        yield RULE.finding(
            f"Every label is {ignored}, which {name} ignores",
            node.op,
            detail=f"its ignore_index is {ignored}, so {_NOTHING}",
            help="Print a batch's labels. Often the maximum length has cut off the answer, or the mask covers it.",
            vars=[label.name],
        )
    elif len(shape) >= 2 and ignored in (0, 1) and shape[analysis.program.dialect.class_axis] == 2:
        yield RULE.finding(
            f"ignore_index={ignored} hides one of the two classes of {name}",
            node.op,
            detail=f"only class {1 - ignored} is ever a target, so the model learns to answer that alone",
            help="Leave ignore_index at its default, -100, for this loss.",
            vars=[label.name],
        )


def _masks(analysis: Analysis) -> Iterator[Diagnostic]:
    """The loss is a total of per-target losses, all multiplied by a mask of zeros."""
    value = analysis.loss.value if analysis.loss else None
    while (
        value
        and (node := value.producer)
        and node.info.means(Meaning.TOTALS, Meaning.SCALES, Meaning.DIVIDES, Meaning.MULTIPLIES)
    ):
        masks = [
            each
            for each in node.data
            if (stats := analysis.stats_of(each))
            and stats.norm == 0
            and stats.shape
            and each not in analysis.reach.needed
        ]
        if masks and node.info.means(Meaning.MULTIPLIES):
            yield RULE.finding(
                f"The mask '{masks[0].name}' is zero everywhere",
                node.op,
                detail=f"the whole loss is multiplied by it, so {_NOTHING}",
                help="Print a batch's mask. It may be inverted, or the targets may have been cut off.",
                vars=[masks[0].name],
            )
            return
        value = next((each for each in node.data if each in analysis.reach.needed), None)

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from framework.backward.reach import walk
from framework.backward.values import Node, Value
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic, Related
from framework.diagnostics.operands import before_rearranging, first_input
from framework.diagnostics.rule import Rule
from framework.diagnostics.rules.dead_gradient import ONE_CLASS
from framework.ir import words
from framework.measure.measurements import Stats
from framework.ops.meaning import Meaning
from framework.patching.remedies.losses import Normalise, OverClasses, Unsquash

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "wrong-loss-input",
    "warning",
    "Probabilities go into a loss that wants logits, or logits into one that wants probabilities or their logarithms.",
    example="""
        scores = parameter(value=[[2.0, 1.0, 0.5], [0.5, 3.0, 1.0]])
        label = data(value=[0, 1])
        loss = mean(cross_entropy(scores, label))
    """,
    paddle="F.cross_entropy applies softmax itself, unless use_softmax=False. The op cross_entropy does not.",
    pytorch="cross_entropy and BCEWithLogitsLoss take logits, so leave the softmax or sigmoid out. nll_loss and "
    "kl_div take the result of log_softmax.",
)

_SLACK = 0.02  # for rounding in half precision, and for an epsilon that was added


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    seen = set()
    wants = (Meaning.WANTS_LOGITS, Meaning.WANTS_LOG_PROBABILITIES, Meaning.WANTS_PROBABILITIES)
    for node in analysis.graph.meaning(*wants):
        if not analysis.reach.intended.isdisjoint(node.outputs):
            scores = first_input(node)
            found = _judge(analysis, node, scores) if scores and scores in analysis.reach.needed else None
            if found and (found.source or found.op) not in seen:
                seen.add(found.source or found.op)
                yield found


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    return run.in_graphs(check)


def _judge(analysis: Analysis, loss: Node, scores: Value) -> Diagnostic | None:
    maker, name, stats = before_rearranging(scores).producer, words.short_type(loss.op), analysis.stats_of(scores)
    span = f"its input is in [{stats.low:.3g}, {stats.high:.3g}]; " if stats else ""
    applies_it = loss.info.means(Meaning.WANTS_LOGITS) and loss.op.attrs.get("use_softmax", True)
    wants_logs = loss.info.means(Meaning.WANTS_LOG_PROBABILITIES)
    if applies_it and _has_one_class(analysis, loss, scores):
        message = f"{name} is given a single logit, so the loss is 0 whatever the model does"
        return RULE.finding(message, loss.op, help=ONE_CLASS, vars=[scores.name])
    if maker and maker.info.means(Meaning.SOFTMAX, Meaning.SQUASHES) and (applies_it or wants_logs):
        squash, place = words.short_type(maker.op), loss.op.source
        is_built_in = maker.op.scope and maker.op.source == place  # as under Model.fit, where no line shows it
        removal = f"Remove the {squash}{f' in {maker.op.scope!r}' if is_built_in else ''}: the loss applies its own."
        return RULE.finding(
            f"{name} wants {'logits' if applies_it else 'log-probabilities'}, and is given the result of {squash}",
            maker.op,
            detail=span
            + ("squashed twice, the loss can hardly fall" if applies_it else "the loss is then no likelihood"),
            help=removal if applies_it else "Use log_softmax instead.",
            vars=[scores.name],
            related=[Related(place.file, place.line, "the loss")] if place and place != maker.op.source else [],
            remedies=(Unsquash(maker.op.source, squash, not applies_it, place, _has_other_use(maker, loss)),),
        )
    if (
        maker
        and maker is scores.producer
        and maker.info.means(Meaning.LOG_SOFTMAX)
        and loss.info.means(Meaning.PICKS_CLASS)
    ):
        given = maker.op.attrs.get("args", maker.op.attrs)
        if given.get("dim", given.get("axis")) in (0, -2) and len(analysis.shape_of(scores) or ()) == 2:
            message = f"{words.short_type(maker.op)} normalises over the batch, and {name} wants it over the classes"
            remedies = (OverClasses(maker.op.source),)
            return RULE.finding(message, maker.op, help="Take it over axis 1.", vars=[scores.name], remedies=remedies)
    is_raw = _is_affine(maker) or (maker is None and before_rearranging(scores).var.is_parameter and stats is not None)
    if applies_it or not (_are_logits(loss, stats, is_raw, wants_logs) if stats else is_raw):
        return None
    missing = "log_softmax" if wants_logs else "softmax" if loss.info.means(Meaning.PICKS_CLASS) else "sigmoid"
    axis = analysis.program.dialect.class_axis if loss.info.means(Meaning.PICKS_CLASS) else -1
    return RULE.finding(
        f"{name} wants {'log-probabilities' if wants_logs else 'probabilities'}, and is given logits",
        loss.op,
        detail=f"{span}nothing normalises it, so the loss can fall without limit",
        help=f"Apply {missing} first, or use the loss that takes logits.",
        vars=[scores.name],
        remedies=(Normalise(loss.op.source, missing, None if missing == "sigmoid" else axis),),
    )


def _has_other_use(squash: Node, loss: Node) -> bool:
    def copies(value: Value) -> Iterator[Value]:
        return (out for node in value.consumers if node.info.means(Meaning.REARRANGES) for out in node.outputs)

    readers = (node for value in walk(squash.outputs, copies) for node in value.consumers)
    others = (node for node in readers if not node.info.means(Meaning.REARRANGES, Meaning.CHOOSES))
    return any(node.op.source != loss.op.source and node.op.role == "forward" for node in others)


def _has_one_class(analysis: Analysis, loss: Node, scores: Value) -> bool:
    """With soft labels Paddle gives that loss a gradient all the same. Where there is none, it is dead-gradient's."""
    gradient, results = analysis.gradient_of.get(scores), filter(None, map(analysis.stats_of, loss.outputs))
    is_single = loss.info.means(Meaning.PICKS_CLASS) and (analysis.shape_of(scores) or ())[-1:] == (1,)
    return is_single and gradient is not None and gradient.norm > 0 and any(each.norm == 0 for each in results)


def _are_logits(loss: Node, stats: Stats, is_raw: bool, wants_logs: bool) -> bool:
    """`is_raw` says that they are a layer's output or a weight, which nothing keeps in range."""
    if wants_logs:
        return is_raw and stats.high > 0
    if stats.low < -_SLACK or stats.high > 1 + _SLACK:
        return True
    # Small logits can lie in [0, 1] by chance, but their first row hardly sums to one.
    classes = stats.shape[-1] if stats.shape and loss.info.means(Meaning.PICKS_CLASS) else 0
    is_not_normalised = classes > 1 and (
        stats.low * classes > 1 + _SLACK
        or stats.high * classes < 1 - _SLACK
        or (classes <= len(stats.sample) and abs(sum(stats.sample[:classes]) - 1) > _SLACK)
    )
    return is_raw and (stats.low < 0 or stats.high > 1 or is_not_normalised)


def _is_affine(node: Node | None) -> bool:
    """A layer's product, with or without its bias."""
    if (
        node
        and node.info.means(Meaning.ADDS)
        and len(node.data) == 2
        and any(each.var.is_parameter for each in node.data)
    ):
        return any(
            each.producer and each.producer.info.means(Meaning.AFFINE) for each in map(before_rearranging, node.data)
        )
    return (
        node is not None
        and node.info.means(Meaning.AFFINE)
        and any(before_rearranging(each).var.is_parameter for each in node.data)
    )

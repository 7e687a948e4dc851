from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.cuts import Cut, CutKind
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.heads import is_statistic
from framework.diagnostics.rule import Rule
from framework.ir import words

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "frozen-parameter",
    "note",
    "Weights that the loss depends on are frozen. That is often meant, so it is only a note.",
    example="""
        x = data(shape=[3, 4])
        encoder = parameter(shape=[4, 4])
        encoder.stop_gradient = True
        head = parameter(shape=[4, 2])
        loss = mean(tanh(x @ encoder) @ head)
    """,
    paddle="Set stop_gradient=False on those that should learn. A frozen batch norm's statistics move in train mode.",
    pytorch="Call requires_grad_(True) on those that should learn, and give them to the optimizer. A frozen "
    "BatchNorm's running statistics move unless it is in eval mode.",
)


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    frozen = [value for value in analysis.graph.parameters if value.var in analysis.stopped and value.is_float]
    if not frozen or analysis.nothing_learns:
        return
    frozen = [each for each in frozen if not (is_statistic(each) or Cut(CutKind.FLAG, each).quantises)]
    # A fixed teacher has a cut on its way.
    frozen = [each for each in frozen if each in analysis.routes and analysis.routes.cost(each) < CutKind.FLAG.value]
    if names := [value.name for value in frozen]:
        summary = words.by_module(names, [value.name for value in analysis.graph.parameters])
        yield RULE.finding(
            f"{summary} {'are' if names[1:] else 'is'} frozen", source=frozen[0].var.source, parameters=names
        )


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    used = {value.weight for each in run.distinct for value in each.seen.values}
    by_site: dict[int | None, list[int]] = {}
    for number, weight in run.tables.weights.items():
        if number in used and number not in run.trainable and number not in run.changed and weight.model is not None:
            by_site.setdefault(weight.frozen_at, []).append(number)
    for site, weights in (
        by_site.items() if run.is_long(run.header.backward_calls, 1) and not run.has("loss-has-no-gradient") else ()
    ):
        moving = [each for each in weights if run.tables.weights[each].statistics_move]
        detail = f"{run.say.frozen_flag} holds throughout the run"
        if moving:
            detail += (
                f"; the running statistics beside {run.summary(moving)} still move, since the layer is in train mode"
            )
        advice = f"If they should learn, {run.say.unfreeze.format('them')}, and give them to the optimizer."
        advice = "" if run.via(site).startswith("peft.") else advice  # that is what an adapter is for
        yield run.finding(
            RULE, run.subject(weights, "is frozen", "are frozen"), site, 1, weights=weights, detail=detail, help=advice
        )
    yield from _plain_attributes(run)


def _plain_attributes(run: RunAnalysis) -> Iterator[Diagnostic]:
    """A tensor that is filled with one number looks like a weight's starting value, and not like a table."""
    found = {
        value.name: op.site
        for each in run.distinct[:2]
        for op in each.seen.ops
        for value in (each.seen.values[number] for number in op.inputs)
        if value.attribute
        and not value.live
        and value.shape
        and "float" in value.dtype
        and each.seen.values[op.outputs[0]].live
        if value.stats
        and value.stats[1] == value.stats[2]
        and all(
            other.stats == value.stats
            for later in run.iterations.values()
            for other in later.seen.values
            if other.name == value.name
        )
    }
    if found and len(run.iterations) > 1:
        yield run.finding(
            RULE,
            words.subject([*found], "is a plain tensor", "are plain tensors") + ", and cannot learn",
            next(iter(found.values())),
            1,
            related=[(value.site, "it is made here") for value in run.distinct[0].seen.values if value.name in found],
            help=f"If it should learn, {run.say.make_parameter}.",
        )

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.cuts import CutKind
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.heads import is_statistic
from framework.diagnostics.repair import try_clearing
from framework.diagnostics.rule import Rule, cut_findings
from framework.diagnostics.run_cuts import cut_off
from framework.ir import words

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "loss-has-no-gradient",
    "error",
    "The backward pass reaches no trainable parameter at all.",
    example="""
        x = data(shape=[3, 4])
        w = parameter(shape=[4, 2])
        prediction = stop_gradient(x @ w)
        loss = mean(square(prediction))
    """,
    paddle="Look for a stop_gradient=True, a paddle.no_grad() or a discrete op between the model and the loss.",
    pytorch="The error reads 'element 0 of tensors does not require grad'. Calling requires_grad_() on the loss "
    "only hides it: remove the no_grad, detach() or round trip through numpy that is blamed.",
)


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    if not analysis.nothing_learns:
        return
    nothing = "no gradient, and no other parameter does"
    yield from cut_findings(RULE, analysis, analysis.cut_off, f"gets {nothing}", f"get {nothing}")
    if analysis.cut_off:
        return
    if analysis.loss and analysis.loss_is_constant:
        names, producer = [value.name for value in analysis.learners], analysis.loss.value.producer
        yield RULE.finding(
            words.subject(names, f"gets {nothing}", f"get {nothing}"),
            producer.op if producer else None,
            detail="the loss is not computed from any trainable parameter",
            help="No toggle helps. Compute the loss from the model's output, with torch's own ops.",
            parameters=names,
        )
        return
    weights = [value for value in analysis.graph.parameters if value in analysis.ancestors and not is_statistic(value)]
    frozen = [value for value in weights if value.var in analysis.stopped]
    if frozen:
        # Unfreezing the one nearest the loss is the smallest change, if it has an open route.
        nearest = min(
            frozen,
            key=lambda v: (
                analysis.routes.cost(v) >= CutKind.NON_DIFFERENTIABLE.value,
                -v.consumers[-1].order if v.consumers else 0,
            ),
        )
        flags = [cut.value for cut in analysis.routes.cuts(nearest) if cut.kind is CutKind.FLAG]
        fix, advice = try_clearing(analysis, flags, lambda trial: not trial.nothing_learns)
        yield RULE.finding(
            "No parameter gets a gradient: every one that the loss depends on is frozen",
            detail=words.flag_phrase(nearest.var) + (f", like the other {len(frozen) - 1}" if frozen[1:] else ""),
            help=advice,
            source=nearest.var.source,
            vars=[value.name for value in frozen],
            fix=fix,
        )


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    failure = run.failure("does not require grad")
    nothing = "no gradient, and no other parameter does"
    if failure is None:
        if not run.had_gradient:
            yield from cut_off(run, check, run.starved, f"gets {nothing}", f"get {nothing}")
        elif run.is_over:  # another backward call trains something else
            yield from cut_off(run, check, run.starved, "never gets a gradient", "never get a gradient")
        return
    iteration, raised = run.iterations.get(failure.graph or -1), [(failure.site, "backward() raises here")]
    used = {each.weight for each in iteration.seen.values if each.weight is not None} if iteration else set()
    if iteration and used and used.isdisjoint(run.trainable):
        site = run.tables.weights[max(used)].frozen_at
        is_adapter = run.via(site) in ("peft.from_pretrained", "peft.load_adapter")
        yield run.finding(
            RULE,
            "backward() raises, because every parameter that the loss depends on is frozen",
            failure.site if site is None else site,
            failure.step,
            raised,
            used,
            detail=f"{run.subject(used, 'has', 'have')} requires_grad=False",
            help="Pass is_trainable=True: peft loads an adapter for inference otherwise."
            if is_adapter
            else "Call requires_grad_(True) on those that should learn.",
        )
    elif iteration and (
        found := [*cut_off(run, check, used & run.trainable, f"gets {nothing}", f"get {nothing}", iteration)]
    ):
        yield from found[:1]
    else:
        advice = "Compute the loss from the model's output with torch's own ops, and outside no_grad."
        advice += "" if iteration else f" To see the cut, run: {run.command_to_trace(failure.step)}"
        yield run.finding(
            RULE,
            "backward() raises, because the loss depends on no trainable parameter",
            failure.site,
            failure.step,
            help=advice,
        )

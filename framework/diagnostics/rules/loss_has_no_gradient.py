from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.cuts import CutKind
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.heads import is_statistic
from framework.diagnostics.repair import try_clearing
from framework.diagnostics.rule import Rule, cut_findings
from framework.diagnostics.run_cuts import cut_off
from framework.ir import words
from framework.patching.remedies.cuts import Unfreeze
from framework.probe.records import CRASH

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import Iteration, RunAnalysis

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

_NOTHING = "no gradient, so nothing learns"
_FEWEST_IDLE = 5  # steps


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    if not analysis.nothing_learns:
        return
    yield from cut_findings(RULE, analysis, analysis.cut_off, f"gets {_NOTHING}", f"get {_NOTHING}")
    if analysis.cut_off:
        return
    if analysis.loss and analysis.loss_is_constant:
        names, producer = [value.name for value in analysis.learners], analysis.loss.value.producer
        library = analysis.program.dialect.wording.terms.library
        yield RULE.finding(
            words.subject(names, f"gets {_NOTHING}", f"get {_NOTHING}"),
            producer.op if producer else None,
            detail="the loss is not computed from any trainable parameter",
            help=f"No toggle helps. Compute the loss from the model's output, with {library}'s own ops.",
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
    if failure := run.failure(RULE):
        iteration = run.iterations.get(failure.graph or -1)
        yield _explained(run, iteration, "backward() raises", failure.site, failure.step)
        return
    if not run.had_gradient:
        found = [*cut_off(run, check, run.starved, f"gets {_NOTHING}", f"get {_NOTHING}")]
    else:  # another backward call trains something else
        found = [
            *cut_off(run, check, run.starved if run.is_over else set(), "never gets a gradient", "never get a gradient")
        ]
    yield from found
    crash = next((each for each in run.tables.failures if each.type == CRASH), None)
    if not found and crash and (iteration := run.iterations.get(crash.graph or -1)):
        for each in cut_off(run, check, run.trainable, f"gets {_NOTHING}", f"get {_NOTHING}", iteration):
            yield replace(each, detail=f"{each.detail}; backward() crashes there: {crash.message}")
    elif not found and (iteration := _in_vain(run)):
        yield _explained(run, iteration, "backward() does nothing", iteration.seen.site, iteration.step)


def _in_vain(run: RunAnalysis) -> Iteration | None:
    """Paddle takes a loss that has no history without a word. Now and then that is meant, as for an empty batch."""
    idle = [each for each in run.iterations.values() if not each.seen.values[each.seen.loss].live]
    last = run.history.updates[-_FEWEST_IDLE:]
    has_stopped = len(last) == _FEWEST_IDLE and not any((each.gradient > 0).any() for each in last)
    if run.had_gradient:
        return idle[0] if idle and run.is_over and has_stopped else None
    return idle[0] if idle and run.is_long(run.header.backward_calls, 1) else None


def _explained(run: RunAnalysis, iteration: Iteration | None, what: str, site: int | None, step: int) -> Diagnostic:
    used = {each.weight for each in iteration.seen.values if each.weight is not None} if iteration else set()
    if iteration and used and not any(each.live for each in iteration.seen.values if each.weight is not None):
        frozen_at = run.tables.weights[max(used)].frozen_at
        is_adapter = run.via(frozen_at) in ("peft.from_pretrained", "peft.load_adapter")
        return run.finding(
            RULE,
            f"{what}, because every parameter that the loss depends on is frozen",
            site if frozen_at is None else frozen_at,
            step,
            [(site, f"{what} here")],
            used,
            detail=f"{run.subject(used, 'has', 'have')} {run.say.frozen_flag}",
            help="Pass is_trainable=True: peft loads an adapter for inference otherwise."
            if is_adapter
            else f"If some should learn, {run.say.unfreeze.format('them')}.",
            remedies=(Unfreeze(run.source(frozen_at), is_adapter),),
        )
    for found in (
        cut_off(run, check, used & run.trainable, f"gets {_NOTHING}", f"get {_NOTHING}", iteration) if iteration else ()
    ):
        return found
    advice = f"Compute the loss from the model's output with {run.say.library}'s own ops, and outside no_grad."
    advice += "" if iteration else f" To see the cut, run: {run.command_to_trace(step)}"
    return run.finding(RULE, f"{what}, because the loss depends on no trainable parameter", site, step, help=advice)

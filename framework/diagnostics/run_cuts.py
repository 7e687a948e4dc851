"""Explain the weights of a run that never get a gradient, with the rules for one step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import Iteration, RunAnalysis


def cut_off(
    run: RunAnalysis,
    check: Callable[[Analysis], Iterable[Diagnostic]],
    weights: set[int],
    one: str,
    several: str,
    only: Iteration | None = None,
) -> Iterator[Diagnostic]:
    """A weight is looked up first in the backward call that its optimizer's step follows: in a GAN, the other
    call cuts it off on purpose."""
    for iteration in [only] if only else _by_relevance(run, weights):
        waiting = weights - run.explained
        names = frozenset(run.names[each] for each in waiting)
        read = {value.weight for value in iteration.seen.values}
        for found in iteration.findings(check, names) if not waiting.isdisjoint(read) else ():
            if hit := weights.intersection(run.numbers[name] for name in found.parameters if name in names):
                weights = weights - hit
                yield _reworded(run, iteration, found, hit, run.subject(hit, one, several))
        weights = weights - _judged_in(run, iteration, weights)


def _judged_in(run: RunAnalysis, iteration: Iteration, weights: set[int]) -> set[int]:
    """Those that this call's loss depends on. Whatever the reason there is, it is the one that counts."""
    names = {value.name for value in iteration.analysis().ancestors}
    return {each for each in weights if run.names[each] in names}


def _by_relevance(run: RunAnalysis, weights: set[int]) -> list[Iteration]:
    optimizers = {run.holders.get(each) for each in weights}
    own = set()
    for look in run.tables.events.values() if weights else ():
        last = None  # a look may begin with a step whose backward call it did not see
        for event in look:
            last = event.site if event.kind in ("backward", "grad") else last
            if event.kind == "step" and event.optimizer in optimizers:
                own.add(last)
    return sorted(run.distinct, key=lambda each: each.seen.site not in own) if weights else []


def _reworded(run: RunAnalysis, iteration: Iteration, found: Diagnostic, weights: set[int], message: str) -> Diagnostic:
    seen = iteration.traced.values.get(found.vars[0]) if found.vars else None
    detail, related = found.detail.partition(", and every path")[0], []
    if seen and seen.stop:
        detail, related = f"{seen.stop} cuts every path from there to the loss", [(seen.site, f"{seen.stop} is here")]
    others = (each for each in run.distinct if each.seen.site != iteration.seen.site)
    if (
        seen
        and seen.stop == "detach()"
        and any(v.stop and v.site == seen.site for each in others for v in each.seen.values)
    ):
        found = replace(found, help="Another loss uses this tensor too. Move the .detach() to where that one reads it.")
    related.append((iteration.seen.site, "the backward call"))
    names = [run.names[each] for each in sorted(weights)]
    return run.lift(replace(found, message=message, detail=detail, parameters=names), iteration, related)

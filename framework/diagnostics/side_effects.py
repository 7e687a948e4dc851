"""The findings that a change of flags would bring, which are not there now."""

from __future__ import annotations

import math
from collections.abc import Hashable
from contextlib import suppress

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import NO_GRADIENT, Diagnostic
from framework.ir import EnforceNotMet
from framework.measure.replay import Replay

# Each repair has every rule look at the whole graph again. These bound the ops of all the repairs together.
MOST_JUDGED_OPS = 50_000
MOST_RUN_OPS = 2_000
MOST_RUN_ELEMENTS = 2_000_000  # in one step; a larger one is not run a second time unasked


def new_findings(before: Analysis, after: Analysis) -> dict[str, str] | None:
    """The first message of each code that is new under `after`'s flags. None if that costs too much to find out."""
    ops = before.trials * len(before.graph.nodes)
    if before.trials > 1 and ops > MOST_JUDGED_OPS:
        return None
    after.numbers = before.numbers  # no flag changes the forward values
    may_run = not before.reach.missing and ops <= MOST_RUN_OPS and _is_small(before)
    rerun = before.rerun if may_run and isinstance(before.rerun, Replay) else None
    if rerun:
        with suppress(EnforceNotMet):  # a grad op that only the repair needs may have no kernel
            after.rerun = rerun.along(after.reach)
            after.numbers = after.rerun.measurements
    found = _findings(after)
    if found and before.known is None:
        unchanged = before.with_flags([], [])
        unchanged.numbers, unchanged.rerun = before.numbers, rerun
        before.known = {subject for each in _findings(unchanged) for subject in _subjects(each)}
    new: dict[str, str] = {}
    for each in found:
        if not _subjects(each) <= (before.known or set()):
            new.setdefault(each.code, each.message)
    return new


def _is_small(analysis: Analysis) -> bool:
    tensors = analysis.numbers.values.values() if analysis.numbers else ()
    return sum(math.prod(stats.shape) for stats in tensors) <= MOST_RUN_ELEMENTS


def _findings(trial: Analysis) -> list[Diagnostic]:
    from framework.diagnostics.rule import rules  # the rules import this module, through their repairs

    trial.is_trial = True
    return [
        each
        for rule, check in rules().values()
        if rule.severity != "note" and not rule.runs_only and (trial.rerun or not rule.needs_numbers)
        for each in check(trial)
        if each.severity != "note"
    ]


def _subjects(finding: Diagnostic) -> set[Hashable]:
    """A parameter that goes on without a gradient is no news, whichever cut and code it is listed under next."""
    kind = NO_GRADIENT if finding.code in NO_GRADIENT else finding.code
    return {(kind, name) for name in finding.parameters} or {(kind, finding.op)}

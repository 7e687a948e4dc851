"""Whether a run with a patch is better than the run without it."""

from __future__ import annotations

import math
import statistics
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.run_analysis import last_part
from framework.fixing.trials import Trial
from framework.ir import words

_SLACK = 0.1  # the part of its fall that a loss may give back
_LEAST_FALL = 0.02  # the part of its start by which a loss must fall under a new rate
_FEWEST = 10  # steps from which a loss has a course


class Objection(NamedTuple):
    reason: str
    may_be_another_fault: bool = False  # which the first one hid, and a further patch may cure


@dataclass(frozen=True)
class Course:
    """One optimizer's loss. `start` and `end` are medians, and `noise` is about twice the error of `end`."""

    first: float
    start: float
    end: float
    noise: float
    steps: int
    is_finite: bool

    @classmethod
    def of(cls, losses: list[float]) -> Course:
        finite = [each for each in losses if math.isfinite(each)] or [math.nan]
        last = last_part(finite)
        jitter = statistics.median([abs(a - b) for a, b in zip(last, last[1:], strict=False)] or [0.0])
        start = statistics.median(finite[: min(max(len(finite) // 20, 1), 5)])
        noise = 3 * jitter / math.sqrt(len(last))
        return cls(losses[0], start, statistics.median(last), noise, len(losses), all(map(math.isfinite, losses)))

    @property
    def fall(self) -> float:
        return max(self.first, self.start) - self.end

    def __str__(self) -> str:
        end = f"about {words.number_text(self.end, 3)}" if self.is_finite else "NaN or infinity"
        return f"from {words.number_text(self.first, 3)} to {end}"


def courses(trial: Trial) -> dict[frozenset[str], Course]:
    """By the names of the optimizer's weights, which tell it from the others in every run."""
    run, found = trial.analysis, {}
    for number, series in run.series.items():
        if losses := run.losses(number):
            weights = run.tables.layouts[series[-1].update.layout]
            found[frozenset(run.names[each] for each in weights)] = Course.of(losses)
    return found


def objection(
    before: Trial, after: Trial, finding: Diagnostic, changes_loss: bool, must_fall: bool
) -> Objection | None:
    """Why the patch that makes `after` is no repair for the finding."""
    cause, new = before.cause(finding), after.beyond(before)
    if after.has_failed and not new and _failure(after) != _failure(before) and cause not in after.causes:
        return Objection(f"the script fails: {_failure(after)}")
    if after.causes.count(cause) >= before.causes.count(cause):
        return Objection(f"{finding.code} stays")
    if new:
        return Objection(f"it brings {new[0].code}: {new[0].message}", True)
    if after.has_failed and (not before.has_failed or after.analysis.header.steps < before.analysis.header.steps):
        return Objection(f"the script fails: {_failure(after)}")
    if after.rank.tables.nans or not all(each.is_finite for each in courses(after).values()):
        return Objection("the loss or a gradient is not finite", True)
    return _stops_training(before, after, finding) or _is_worse(before, after, finding, changes_loss, must_fall)


def is_better(one: Trial, other: Trial, finding: Diagnostic, before: Trial) -> bool:
    """Clearly so, of two values in a search."""
    pairs = zip(_judged(one, finding, before), _judged(other, finding, before), strict=False)
    return any(
        a.end < b.end - max(a.noise + b.noise, min(_SLACK / 2 * b.fall, abs(b.end) / 2)) for (_, a), (_, b) in pairs
    )


def measured(trial: Trial) -> str:
    """The run in one line."""
    run, losses = trial.analysis, [*courses(trial).items()]
    parts = [words.count(run.header.steps, "step")]
    for names, course in losses[:3]:
        whose = words.by_module(sorted(names), [*run.names.values()]).partition(" (")[0]
        parts.append(f"loss of {whose} {course}" if losses[1:] else f"loss {course}")
    learners = (run.meant_to_learn | run.had_gradient) - run.fleeting
    parts.append(f"{len(_moving(trial))} of {words.count(len(learners), 'trainable parameter')} change")
    parts += [f"then {_failure(trial)}"] * trial.has_failed
    codes = ", ".join(each.code for each in trial.report.findings)
    return f"{', '.join(parts)}; {codes or 'no finding'}"


def _failure(trial: Trial) -> str:
    failures, header = trial.rank.tables.failures, trial.rank.tables.header
    if not trial.has_failed:
        return ""
    return (
        f"{failures[0].type}: {textwrap.shorten(failures[0].headline, 80, placeholder=' …')}"
        if failures
        else header.exit
    )


def _moving(trial: Trial) -> set[str]:
    """Not by weight decay or momentum alone."""
    run = trial.analysis
    return {run.names[each] for each in run.changed - run.fleeting if run.tally[each].nonzero}


def _stops_training(before: Trial, after: Trial, finding: Diagnostic) -> Objection | None:
    run, moving = after.analysis, _moving(after)
    # A weight may go by another name once its module is registered.
    lost = sorted(name for name in _moving(before) - moving if name in run.numbers)
    if lost or len(moving) < len(_moving(before)):
        said = words.subject(lost, "changes", "change") + " no more" if lost else "fewer parameters change"
        return Objection(f"it stops training: {said}")
    if not moving and not after.report.findings:
        return Objection("it stops training: no parameter changes")
    named = [run.numbers[name] for name in finding.parameters if name in run.numbers]
    if named and run.had_gradient.isdisjoint(named) and not after.report.findings:
        return Objection(f"it stops training: {run.subject(named, 'gets', 'get')} no gradient")
    return None


def _judged(trial: Trial, finding: Diagnostic, before: Trial) -> list[tuple[frozenset[str], Course]]:
    """Of several optimizers, those that the finding is about."""
    run, everyone = before.analysis, [*courses(trial).items()]
    named = {*finding.parameters}
    for updater in run.tables.updaters.values() if not named and finding.source else ():
        built = run.source(updater.site)
        if built and finding.source and (built.file, built.line) == (finding.source.file, finding.source.line):
            named.update(run.names[each] for each in updater.weights)
    return [pair for pair in everyone if pair[0] & named] or everyone


def _paired(
    later: dict[frozenset[str], Course], earlier: dict[frozenset[str], Course]
) -> Iterator[tuple[frozenset[str], Course, Course | None]]:
    """By the weights' names, or by order if an edit has changed those."""
    in_order = [*earlier.values()] if len(earlier) == len(later) else [None] * len(later)
    for (names, now), same_place in zip(later.items(), in_order, strict=True):
        yield names, now, next((was for held, was in earlier.items() if held & names), same_place)


def _is_worse(
    before: Trial, after: Trial, finding: Diagnostic, changes_loss: bool, must_fall: bool
) -> Objection | None:
    """A loss is held against the old one if that ran as far and measured the same, and else against its own start."""
    is_comparable = not changes_loss and (after.has_failed or not before.has_failed)
    pairs = {
        names: (now, was if was and was.is_finite and is_comparable else None)
        for names, now, was in _paired(courses(after), courses(before))
        if now.steps >= _FEWEST or must_fall
    }
    for names in (names for names, _ in _judged(after, finding, before) if names in pairs):
        (now, was), others = pairs[names], [pair for held, pair in pairs.items() if held != names]
        if any(one.end < old.end if old else one.fall > 0 for one, old in others):
            continue  # what one adversary gains, the other loses
        if must_fall and now.fall <= now.noise + _LEAST_FALL * abs(now.start):
            return Objection(f"it does not learn: the loss goes {now}")
        if was and now.end > was.end + _SLACK * abs(was.fall) + was.noise + now.noise:
            return Objection(f"the loss is worse: it goes {now}, and without it {was}")
        if changes_loss and -now.fall > _SLACK * abs(now.start) + 2 * now.noise and not after.report.findings:
            return Objection(f"the loss rises, {now}")
    return None

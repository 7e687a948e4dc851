"""Go through the findings, and keep for each the first candidate that works."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from framework.diagnostics.diagnostic import Diagnostic
from framework.fixing import verdict
from framework.fixing.trials import Cause, Trial, Trials
from framework.patching.code import Candidate
from framework.patching.offers import offers

MOST_RUNS = 40
_MOST_CANDIDATES, _MOST_HIDDEN, _MOST_OPENINGS = 6, 3, 2  # for a finding; faults behind it; patches to look behind


@dataclass(frozen=True)
class Mend:
    finding: Diagnostic
    candidate: Candidate
    after: Trial
    others: tuple[str, ...] = ()  # the titles of values that work too, but less well


@dataclass
class Search:
    """`now` is the run with all the patches that are kept. `tell` is given each line of progress."""

    trials: Trials
    tell: Callable[[str], None]
    now: Trial
    kept: list[Mend] = field(default_factory=list)
    refused: dict[Cause, dict[str, str]] = field(default_factory=dict)  # the reason, by the candidate's title

    @property
    def is_spent(self) -> bool:
        return self.trials.count >= MOST_RUNS

    def run(self) -> None:
        """Single patches come first. Only then is one looked behind, since a crash or a cut hides other faults."""
        while mends := next(filter(None, self._attempts()), None):
            self.kept += mends
            self.now = mends[-1].after

    def _attempts(self) -> Iterator[list[Mend]]:
        for depth in (0, _MOST_HIDDEN):
            yield from (self._mend(self.now, finding, depth) for finding in self.now.report.findings)

    def _mend(self, before: Trial, finding: Diagnostic, depth: int) -> list[Mend]:
        best: Mend | None = None
        openings: list[Mend] = []
        for candidate, contents in itertools.islice(self._offers(before, finding), _MOST_CANDIDATES):
            count = self.trials.count
            if (after := self._try(before, candidate, contents)) is None:
                continue
            problem = verdict.objection(before, after, finding, candidate.changes_loss, candidate.is_searched)
            is_beaten = best is not None and (problem or not verdict.is_better(after, best.after, finding, before))
            if self.trials.count > count:
                refusal = problem and f"{'not by itself' if problem.may_be_another_fault else 'no'}: {problem.reason}"
                said = refusal or ("no better" if is_beaten else "works")
                self.tell(f"   {said}" + f" ({verdict.measured(after)})" * (not problem))
            if is_beaten:
                break
            if problem is None:
                best = Mend(finding, candidate, after, (*best.others, best.candidate.title) if best else ())
                if not candidate.is_searched:
                    break
            else:
                openings += [Mend(finding, candidate, after)] * (
                    problem.may_be_another_fault and not candidate.is_searched
                )
                if before is self.now:
                    self.refused.setdefault(before.cause(finding), {})[candidate.title] = problem.reason
        chains = (self._behind(before, each, depth) for each in openings[: _MOST_OPENINGS * bool(depth)])
        return [best] if best else next(filter(None, chains), [])

    def _behind(self, before: Trial, opening: Mend, depth: int) -> list[Mend]:
        """The patch together with those for what it brings to light, if all of them together are a repair."""
        mends = [opening]
        for _ in range(_MOST_HIDDEN):
            now = mends[-1].after
            attempts = (self._mend(now, each, depth - 1) for each in now.beyond(before) or now.report.findings)
            if not (further := next(filter(None, attempts), None)):
                break
            mends += further
            changes_loss = any(each.candidate.changes_loss for each in mends)
            if (problem := verdict.objection(before, mends[-1].after, opening.finding, changes_loss, False)) is None:
                return mends
            if not problem.may_be_another_fault:
                break
        return []

    def _try(self, before: Trial, candidate: Candidate, contents: dict[str, bytes]) -> Trial | None:
        if not self.trials.has_run(before.changed | contents):
            if self.is_spent:
                return None
            self.tell(f"run {self.trials.count + 1}: {'also: ' * (before is not self.now)}{candidate.title}")
        return self.trials.run(before.changed | contents)

    def _offers(self, trial: Trial, finding: Diagnostic) -> Iterator[tuple[Candidate, dict[str, bytes]]]:
        """A fault in a step that was not traced is looked at once more, with its ops."""
        code = self.trials.code(trial)
        found = [*offers(code, finding.remedies)]
        is_traced = any(each.step == finding.step for each in trial.rank.tables.graphs.values())
        if not found and finding.severity == "error" and not is_traced and not self.is_spent:
            if not self.trials.has_run(trial.changed, finding.step):
                self.tell(f"run {self.trials.count + 1}: the same, with every op of step {finding.step} recorded")
            closer = self.trials.run(trial.changed, finding.step).report.findings
            remedies = tuple(remedy for each in closer if each.code == finding.code for remedy in each.remedies)
            found = [*offers(code, remedies)]
        return iter(found)

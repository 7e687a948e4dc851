"""Everything that the rules look at in one rank of a watched run."""

from __future__ import annotations

import math
import re
import shlex
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from framework.backward.graph import Graph
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic, Related, Thresholds
from framework.diagnostics.ledger import Ledger
from framework.formats.run_graph import TracedProgram, source_of, traced_program, weight_names
from framework.ir import Source, words
from framework.measure.history import MeasuredUpdate, Tally
from framework.measure.watched import RankRun
from framework.probe.records import BY_HAND, Event, Failure, SeenGraph

if TYPE_CHECKING:
    from framework.diagnostics.rule import Rule

MOST_RELATED = 4
LONG_ENOUGH = 50  # the steps after which "never" is said of a run that is still going

Place = tuple[int | None, str]  # a site and its label


def last_part(losses: list[float]) -> list[float]:
    """The steps by which a run's end is judged: its last fifth, and at most 50."""
    return losses[-min(max(len(losses) // 5, 1), 50) :]


class Iteration:
    """A traced backward call. It is kept while the run grows, with what the rules have made of it."""

    def __init__(self, traced: TracedProgram) -> None:
        self.traced, self.seen, self.step = traced, traced.seen, traced.seen.step
        self.graph = Graph(traced.program)
        self._found: dict[Any, list[Diagnostic]] = {}

    def analysis(self, learners: Iterable[str] | None = None, thresholds: Thresholds | None = None) -> Analysis:
        """With `learners`, those and the weights that the call reaches are all that is meant to learn."""
        analysis = Analysis.of(self.graph, None, thresholds)
        analysis.numbers, analysis.meant_to_learn = self.traced.numbers, None if learners is None else {*learners}
        return analysis

    def findings(self, check: Callable[[Analysis], Iterable[Diagnostic]], *arguments: Any) -> list[Diagnostic]:
        if (check, arguments) not in self._found:
            self._found[check, arguments] = [*check(self.analysis(*arguments))]
        return self._found[check, arguments]


class RunAnalysis:
    """`kept` carries the iterations from one judging of a growing run to the next."""

    def __init__(
        self, rank: RankRun, others: Sequence[RankRun], thresholds: Thresholds, kept: dict[int, Iteration]
    ) -> None:
        self.tables, self.history, self.header = rank.tables, rank.history, rank.tables.header
        self.others, self.thresholds, self._kept = others, thresholds, kept
        self.say = self.tables.dialect.wording.terms
        self.names = weight_names(self.tables)
        self.numbers = {name: number for number, name in self.names.items()}
        self.found: list[Diagnostic] = []  # by the rules so far, which run causes first

    @property
    def is_over(self) -> bool:
        return bool(self.header.ending)

    @property
    def is_complete(self) -> bool:
        return self.header.ending == "finished"

    def is_long(self, count: int, fewest: int = 2) -> bool:
        """Whether so many steps are enough to say "never"."""
        return count >= (
            fewest
            if self.header.ending in ("finished", "stopped")
            else max(fewest, 10 if self.is_over else LONG_ENOUGH)
        )

    def has(self, *codes: str) -> bool:
        return any(each.code in codes and each.severity != "note" for each in self.found)

    @property
    def explained(self) -> set[int]:
        """The weights that an error or a warning has named so far."""
        names = {name for each in self.found if each.severity != "note" for name in each.parameters}
        return {self.numbers[name] for name in names & self.numbers.keys()}

    # The weights

    @cached_property
    def feeding(self) -> set[int]:
        """The weights that some traced loss depends on."""
        values = (value for each in self.distinct for value in each.analysis().ancestors)
        return {self.numbers[value.name] for value in values if value.var.is_parameter}

    @cached_property
    def tally(self) -> dict[int, Tally]:
        return {number: self.history.tally(number) for number in self.names}

    @cached_property
    def holders(self) -> dict[int, int]:
        """The optimizer of each weight that has one."""
        return {weight: number for number, each in self.tables.updaters.items() for weight in each.weights}

    @cached_property
    def had_gradient(self) -> set[int]:
        seen = {weight for event in self.events for weight in event.after}
        return seen | {number for number, tally in self.tally.items() if tally.gradients}

    @cached_property
    def changed(self) -> set[int]:
        """The weights of which any bit is known to have changed."""
        digests: dict[int, set[int]] = {}
        for snapshot in self.tables.snapshots:
            for weight, digest in snapshot.digests.items():
                digests.setdefault(weight, set()).add(digest)
        return {each for each, tally in self.tally.items() if tally.moved or len(digests.get(each, ())) > 1}

    @cached_property
    def trainable(self) -> set[int]:
        known = {each for each, weight in self.tables.weights.items() if weight.trainable or self.tally[each].trainable}
        return known | self.had_gradient

    @cached_property
    def fleeting(self) -> set[int]:
        """Bare tensors that gave way to others, as when an update by hand makes a new one."""
        return {each for each, weight in self.tables.weights.items() if weight.model is None and weight.replaced}

    @cached_property
    def meant_to_learn(self) -> set[int]:
        """Those in an optimizer. Without any: the trainable ones, but for models that sit by while others move."""
        weights = self.tables.weights
        models = {weights[each].model for each in self.changed & self.had_gradient}
        by_hand = (each for each in self.trainable - self.fleeting if not models or weights[each].model in models)
        return {each for each in (self.holders or by_hand) if each in self.trainable and weights[each].size}

    @cached_property
    def starved(self) -> set[int]:
        """Meant to learn, yet never given a gradient, nor changed in another way as a teacher's average is."""
        never = self.meant_to_learn - self.had_gradient - self.changed
        calls, is_short = self.header.backward_calls, not self.history.updates
        never = {each for each in never if is_short or self.tally[each].steps + self.tally[each].turns}  # not new
        return never if self.is_long(calls, 1) else set()

    def summary(self, weights: Iterable[int]) -> str:
        return words.by_module([self.names[each] for each in sorted(weights)], [*self.names.values()])

    def subject(self, weights: Iterable[int], one: str, several: str) -> str:
        weights = [*weights]
        return f"{self.summary(weights)} {one if len(weights) == 1 else several}"

    # The steps

    @cached_property
    def events(self) -> list[Event]:
        return [event for look in self.tables.events.values() for event in look]

    @cached_property
    def series(self) -> dict[int, list[MeasuredUpdate]]:
        """By optimizer. Updates by hand count only where there is none."""
        series: dict[int, list[MeasuredUpdate]] = {}
        for each in self.history.updates:
            series.setdefault(each.update.optimizer, []).append(each)
        return {key: held for key, held in series.items() if key != BY_HAND or len(series) == 1}

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger.of(self.tables.events.values(), self.holders, self.changed - self.holders.keys())

    def losses(self, optimizer: int) -> list[float]:
        return [each.update.loss for each in self.series.get(optimizer, ()) if each.update.loss is not None]

    def progress(self, optimizer: int) -> tuple[float, float]:
        """The loss at the start, and its median towards the end."""
        losses = [each for each in self.losses(optimizer) if math.isfinite(each)] or [math.nan]
        return losses[0], statistics.median(last_part(losses))

    def learns(self, weights: Iterable[int]) -> bool:
        """Whether the loss that trains these has at least halved."""
        spans = [self.progress(each) for each in {self.holders.get(weight, BY_HAND) for weight in weights}]
        return any(last < first - abs(first) / 2 for first, last in spans)

    def is_one_trial(self, optimizer: int) -> bool:
        """Its line builds other optimizers too, as a sweep does, and one of those learns."""
        updaters = self.tables.updaters
        site = updaters[optimizer].site if optimizer in updaters else None
        siblings = (each for key, each in updaters.items() if key != optimizer and each.site == site is not None)
        return any(self.learns(each.weights[:1]) for each in siblings)

    def has_converged(self, weight: int) -> bool:
        """A loss that has come down to nothing, as a hinge does, rightly has no gradient."""
        first, last = self.progress(self.holders.get(weight, BY_HAND))
        return abs(last) < abs(first) / 100

    def last_gradient(self, weight: int) -> float:
        """The median norm in the last few updates."""
        series = self.series.get(self.holders.get(weight, BY_HAND), [])[-9:]
        layouts = [self.tables.layouts[each.update.layout] for each in series]
        norms = [
            float(each.gradient[held.index(weight)])
            for each, held in zip(series, layouts, strict=True)
            if weight in held
        ]
        return statistics.median([norm for norm in norms if norm >= 0] or [0.0])

    def source(self, site: int | None) -> Source | None:
        return source_of(self.tables, site)

    def via(self, site: int | None) -> str:
        """The library function that the line calls."""
        return "" if site is None else self.tables.sites[site].via

    # The graphs

    @cached_property
    def iterations(self) -> dict[int, Iteration]:
        for key in self._kept.keys() - self.tables.graphs.keys():
            del self._kept[key]
        for key, graph in self.tables.graphs.items():
            if key not in self._kept:
                self._kept[key] = Iteration(traced_program(self.tables, graph))
        return self._kept

    @cached_property
    def distinct(self) -> list[Iteration]:
        """The first of each shape."""

        def shape(graph: SeenGraph) -> tuple[Any, ...]:
            return graph.site, *((op.name, op.site) for op in graph.ops)

        first: dict[tuple[Any, ...], Iteration] = {}
        for each in self.iterations.values():
            first.setdefault(shape(each.seen), each)
        return [*first.values()]

    @cached_property
    def advice_on_inputs(self) -> str:
        """A sentence to append, if an input of the first step is far from the range that layers are made for."""
        for iteration in self.distinct[:1]:
            for value in iteration.graph.leaves.values():
                stats, seen = iteration.traced.numbers.values.get(value.name), iteration.traced.values[value.name]
                is_input = seen.weight is None and "float" in seen.dtype and len(seen.shape) > 1
                if is_input and stats and stats.finite and max(stats.high, -stats.low) > 100 and stats.high:
                    return f" '{value.name}' is in [{stats.low:.3g}, {stats.high:.3g}]: normalise it first."
        return ""

    def failure(self, rule: Rule) -> Failure | None:
        """The exception of a backward call that says what this rule is about."""
        phrases = self.say.errors[rule.code]
        raised = (each for each in self.tables.failures if each.phase == "backward")
        return next((each for each in raised if any(phrase in each.message for phrase in phrases)), None)

    def in_graphs(self, check: Callable[[Analysis], Iterable[Diagnostic]]) -> Iterator[Diagnostic]:
        """What a rule for one step finds in the traced ones, once for each line."""
        lines = set()
        for iteration in self.distinct:
            for found in iteration.findings(check):
                if found.source not in lines:
                    lines.add(found.source)
                    yield self.lift(found, iteration)

    # The findings

    def finding(
        self,
        rule: Rule,
        message: str,
        site: int | None,
        step: int,
        related: Iterable[Place] = (),
        weights: Iterable[int] = (),
        **fields: Any,
    ) -> Diagnostic:
        names = [self.names[each] for each in sorted(weights)]
        found = rule.finding(message, source=self.source(site), parameters=names, **fields)
        return replace(found, step=max(step, 1), related=self._related(site, [], related))

    def lift(self, found: Diagnostic, iteration: Iteration, related: Iterable[Place] = ()) -> Diagnostic:
        """A finding about one graph, as one about the run. A toggle is no advice for a script."""
        op = iteration.seen.ops[found.op.index] if found.op else None
        places = self._related(op.site if op else None, found.related, related, op.module if op else "")
        advice = found.help.removeprefix("No toggle helps. ")
        message = re.sub("^all ", "All ", found.message)
        found = replace(found, source=found.source or self.source(iteration.seen.site))
        return replace(found, message=message, step=iteration.step, fix=None, help=advice, related=places)

    def command_to_trace(self, step: int) -> str:
        if not self.header.command:
            return f"with stopgrad.watch(trace={step})"
        return f"stopgrad watch --trace {step} --steps {step} {shlex.join(self.header.command)}"

    def _related(
        self, site: int | None, given: list[Related], places: Iterable[Place], module: str = ""
    ) -> list[Related]:
        related = [*given]
        for other, label in places:
            if source := self.source(other):
                related.append(Related(source.file, source.line, label))
        place = self.tables.sites.get(-1 if site is None else site)
        if place and place.lines:
            if place.library:
                inside = f"in '{module}', " if module else ""
                related.append(Related(place.library.file, place.library.line, f"{inside}the library's own line"))
            related += [Related(line.file, line.line, "called from here") for line in place.lines[1:2]]
        unique = {(each.file, each.line): each for each in reversed(related)}
        own = place and place.lines and (place.lines[0].file, place.lines[0].line)
        return [
            each
            for each in related
            if unique[each.file, each.line] is each and ((each.file, each.line) != own or each in given)
        ][:MOST_RELATED]

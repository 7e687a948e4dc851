"""All that is shown of a run beside one step's graph, for the app and for exports alike."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import PurePath
from weakref import WeakKeyDictionary

from framework.diagnostics.diagnostic import Diagnostic, Thresholds
from framework.diagnostics.report import Report
from framework.diagnostics.run_judge import judged
from framework.diagnostics.text import printable
from framework.formats.errors import reading
from framework.formats.run_moments import Moment
from framework.measure.watched import WatchedRun
from framework.timeline.axis import TimeAxis
from framework.timeline.calls import LoopCall, StepCalls, iteration_at
from framework.timeline.comparison import Parting, came_and_went, parting
from framework.timeline.picture import Overlay, TimelinePicture
from framework.timeline.series import Series

MOST_RANKS = 4  # whose calls are shown together

_series: WeakKeyDictionary[WatchedRun, dict[int, Series]] = WeakKeyDictionary()
_alone: WeakKeyDictionary[WatchedRun, dict[int, WatchedRun]] = WeakKeyDictionary()  # a run of each rank by itself
_partings: WeakKeyDictionary[Series, WeakKeyDictionary[Series, Parting]] = WeakKeyDictionary()


def series_of(run: WatchedRun, rank: int) -> Series:
    kept, rank = _series.setdefault(run, {}), min(rank, len(run.ranks) - 1)
    if rank not in kept:
        kept[rank] = Series(run.ranks[rank])
    return kept[rank]


@dataclass(frozen=True)
class Timeline:
    """`other` is a second run and its name, to lay over this one.

    `call` is the chosen backward call, where the axis counts those.
    """

    run: WatchedRun
    moment: Moment
    thresholds: Thresholds
    measure: str = "gradient"
    other: tuple[str, WatchedRun] | None = None
    call: int = 0

    @property
    def report(self) -> Report:
        return judged(self.run, self.thresholds)

    @property
    def axis(self) -> TimeAxis:
        with reading("the run", "run"):
            return series_of(self.run, self.moment.rank).axis

    @property
    def place(self) -> int:
        """Where the moment is on the axis."""
        first, last = self.axis.place_of(self.moment.step), self.axis.end_of(self.moment.step)
        return self.call if first <= self.call <= last else first

    def picture(self, measure: str | None = None) -> TimelinePicture:
        with reading("the run", "run"):
            overlay = None
            if self.other:
                name, other = self.other
                findings, step = judged(other, self.thresholds).findings, self._parting(other).step
                overlay = Overlay(name, series_of(other, self.moment.rank), findings, step)
            series = series_of(self.run, self.moment.rank)
            ours = self._findings_of(self.moment.rank)
            elsewhere = [each for each in self.report.findings if each not in ours]
            measure = measure or self.measure
            return TimelinePicture(series, self.report.diagnostics, measure, self.place, overlay, elsewhere)

    def comparison(self) -> list[str]:
        if self.other is None:
            return []
        name, other = self.other
        came, went = came_and_went(self.report, judged(other, self.thresholds))
        said = [f"Only in this run: {', '.join(came)}."] * bool(came) + [f"Only in {name}: {', '.join(went)}."] * bool(
            went
        )
        same = "Both runs have the same findings." if self.report.findings else "Neither run has a finding."
        with reading("the run", "run"):
            return [*(said or [same]), self._parting(other).sentence]

    def about_graph(self) -> str:
        """Where the graph and its numbers come from."""
        moment, graphs = self.moment, self.run.ranks[self.moment.rank].tables.graphs
        if moment.graph not in graphs and not moment.has_tensors:
            return "No backward call has been traced, so there is no graph."
        traced = graphs[moment.graph].step if moment.graph in graphs else 1
        if self.axis.counts_calls and traced != moment.step:
            return f"The graph of an earlier backward call, with the gradients that call {self.place:,} left."
        if self.axis.counts_calls and not moment.has_tensors:
            return "The graph and its gradients are one traced call's."
        events = (each for look in self.run.ranks[moment.rank].tables.events.values() for each in look)
        calls = sum(each.step == traced and each.kind == "backward" for each in events)
        if traced == moment.step and not moment.has_tensors and calls > 1:
            return f"One of the {calls} backward calls of step {traced:,}, with the loss and gradients measured in it."
        if traced == moment.step and not moment.has_tensors:
            return f"The graph of step {traced:,}, with its measured gradients."
        return f"The graph of step {traced:,}, with the gradients that step {moment.step:,} applied."

    def about_toggles(self) -> str:
        if self.moment.has_tensors:
            return "A toggle runs the first step again on its tensors."
        if self.run.step is not None:
            return "A toggle here judges structure alone; step 1 has tensors."
        return "A toggle judges structure alone; to run it again, watch with --tensors."

    @cached_property
    def calls(self) -> list[tuple[str, StepCalls]]:
        """Each with a heading. Ranks that make the same calls share a line."""
        ranks, blamed = self.run.ranks, {each.rank for each in self.report.findings}
        places = [place for place, rank in enumerate(ranks) if rank.tables.header.rank in blamed]
        by_calls: dict[object, tuple[list[int], int, StepCalls]] = {}
        with reading("the run", "run"):
            for place in sorted({*range(len(ranks))[:MOST_RANKS], *places[:MOST_RANKS], self.moment.rank}):
                for each in iteration_at(ranks[place], self.moment.step, self._findings_of(place)):
                    held = by_calls.setdefault((*each.optimizers, *each.calls), ([], place, each))
                    held[0].append(ranks[place].tables.header.rank)
            return [(self._heading(numbers, place, each), each) for numbers, place, each in by_calls.values()]

    def strip(self) -> str:
        """The calls as HTML."""
        return "".join(
            f'<div class="calls"><span class="whose">{_escaped(heading)}</span>{"".join(_chips(each))}</div>'
            for heading, each in self.calls
        )

    def calls_as_text(self) -> list[str]:
        rows = ((heading, _grouped(each, lambda call: call.name, "({}) ×{}", ", ")) for heading, each in self.calls)
        return [f"{heading}: {', '.join(calls)}" for heading, calls in rows]

    def _findings_of(self, place: int) -> list[Diagnostic]:
        """A finding names one rank. Another has it too if that rank, judged alone, does, or if it is about them all."""
        rank, findings = self.run.ranks[place], self.report.findings
        named = (None, rank.tables.header.rank)
        if all(each.rank in named for each in findings):
            return findings
        alone = _alone.setdefault(self.run, {}).setdefault(place, WatchedRun([rank]))
        causes = {(each.code, each.source) for each in judged(alone, self.thresholds).findings}
        return [
            each
            for each in findings
            if each.rank in named or each.code == "replicas-differ" or (each.code, each.source) in causes
        ]

    def _heading(self, ranks: list[int], place: int, calls: StepCalls) -> str:
        axis = series_of(self.run, place).axis
        parts = ["Calls" if axis.counts_calls and axis.never_steps else f"Calls of step {calls.step:,}"]
        if len(self.run.ranks) > 1:
            parts.append(f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}")
        if len(self.run.ranks[place].tables.updaters) > 1:
            parts += map(series_of(self.run, place).optimizer_name, calls.optimizers[:2])
        return ", ".join(parts)

    def _parting(self, other: WatchedRun) -> Parting:
        ours, theirs = series_of(self.run, self.moment.rank), series_of(other, self.moment.rank)
        known = _partings.setdefault(ours, WeakKeyDictionary())
        if theirs not in known:
            known[theirs] = parting(ours, theirs)
        return known[theirs]


def _chips(step: StepCalls) -> list[str]:
    repeat = '<span class="repeat">{}<b>×{}</b></span>'
    unrecorded = ['<span title="Earlier calls of this step were not recorded">…</span>'] * (not step.is_whole)
    return unrecorded + _grouped(step, _chip, repeat, "")


def _grouped(step: StepCalls, spell: Callable[[LoopCall], str], repeat: str, between: str) -> list[str]:
    spelled = []
    for call in step.calls:
        spelled.append(spell(call))
        if call.times > 1:
            spelled[-call.span :] = [repeat.format(between.join(spelled[-call.span :]), call.times)]
    return spelled


def _chip(call: LoopCall) -> str:
    if not call.file:
        return f'<span class="call{" missing" * bool(call.times)}">{_escaped(call.name)}</span>'
    place = f'data-file="{_escaped(call.file)}" data-line="{call.line}"'
    title = f'title="{_escaped(PurePath(call.file).name)}:{call.line}"'
    text = f"{'▲ ' * call.is_blamed}{_escaped(call.name)} <i>{call.line}</i>"
    return f'<button class="call{" blamed" * call.is_blamed}" {place} {title}>{text}</button>'


def _escaped(text: str) -> str:
    return escape(printable(text))

"""Everything that the rules look at, each part worked out once and only if some rule asks."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from framework.backward.graph import Graph
from framework.backward.plan import BackwardPlan
from framework.backward.reach import NONZERO, Reach, stopped_variables
from framework.backward.values import Value
from framework.diagnostics.cuts import Cut, CutKind, Routes
from framework.diagnostics.diagnostic import Thresholds
from framework.diagnostics.flags import unbroken_runs
from framework.diagnostics.loss import Loss, choose_loss
from framework.diagnostics.merging import line_of
from framework.diagnostics.several_losses import left_to_other_losses
from framework.ir import EnforceNotMet, GradState, Variable
from framework.ir.capture import Skipped
from framework.measure.measurements import Measurements, Rerun, Stats


@dataclass
class CutOff:
    """The parameters that one cause leaves without a useful gradient."""

    cuts: list[Cut] = field(default_factory=list)
    parameters: list[Value] = field(default_factory=list)

    @property
    def cut(self) -> Cut:
        return min(self.cuts, key=lambda cut: cut.order)

    @property
    def names(self) -> list[str]:
        return [value.name for value in self.parameters]


class Analysis:
    """One program under one set of flags. `stopped` is a copy, so trying other flags never touches the program."""

    def __init__(self, graph: Graph, loss: Loss | None, stopped: Set[Variable], thresholds: Thresholds) -> None:
        self.program, self.graph, self.loss, self.stopped = graph.program, graph, loss, stopped
        self.thresholds = thresholds
        self.reach = Reach(graph, [*(loss.heads or [loss.value])] if loss else [], stopped)
        self.numbers: Measurements | None = None  # set before any rule runs, by whoever has run the step
        self.rerun: Rerun | None = None  # if it can run the step again
        self.failures: list[EnforceNotMet] = []  # checks of ops that failed, before or during a run
        self.skipped: list[Skipped] = []
        self.trials = 0
        self.is_trial = False  # of a repair: its findings are only compared, so they need no repair and no path
        self.known: set[Hashable] | None = None  # what its findings are about, once a repair has asked
        self.meant_to_learn = self.program.optimized  # None for all

    @classmethod
    def of(cls, graph: Graph, loss: Variable | str | None = None, thresholds: Thresholds | None = None) -> Analysis:
        """Under the flags that the program has now."""
        return cls(graph, choose_loss(graph, loss), stopped_variables(graph.program), thresholds or Thresholds())

    def with_flags(self, stop: Iterable[Variable], unstop: Iterable[Variable]) -> Analysis:
        trial = Analysis(self.graph, self.loss, {*self.stopped, *stop} - {*unstop}, self.thresholds)
        trial.meant_to_learn = self.meant_to_learn
        return trial

    def skip(self, check: str, reason: str) -> None:
        if Skipped(check, reason) not in self.skipped:
            self.skipped.append(Skipped(check, reason))

    @cached_property
    def plan(self) -> BackwardPlan:
        """The grad ops, in no program. Where a grad maker is missing, those that can still be made."""
        return BackwardPlan(self.reach)

    @property
    def ancestors(self) -> set[Value]:
        return self.reach.ancestors

    @cached_property
    def is_export(self) -> bool:
        """The program was saved for inference, and the loss is ours."""
        if self.loss is None or not self.program.fetches or not (self.loss.heads or self.loss.is_stand_in):
            return False
        return all(op.role == "forward" for op in self.program.global_block().ops)

    @cached_property
    def gradient_of(self) -> dict[Value, Stats]:
        """The measured gradients; none without numbers."""
        if self.numbers is None:
            return {}
        measured = self.numbers.gradient_by_key
        values = (*self.graph.leaves.values(), *(value for node in self.graph.nodes for value in node.outputs))
        return {value: stats for value in values if (stats := measured.get(value.key))}

    def stats_of(self, value: Value) -> Stats | None:
        return self.numbers.values.get(value.name) if self.numbers else None

    def shape_of(self, value: Value) -> tuple[int, ...] | None:
        """As measured, or else as declared."""
        stats = self.stats_of(value)
        return stats.shape if stats else value.var.shape

    @cached_property
    def not_finite(self) -> list[Value]:
        """The parameters whose gradient holds a NaN or an infinity."""
        return [value for value in self.graph.parameters if (stats := self.gradient_of.get(value)) and not stats.finite]

    @property
    def finite(self) -> bool:
        """Whether the loss and every parameter's gradient were measured to be."""
        return self.numbers is not None and math.isfinite(self.numbers.loss or 0) and not self.not_finite

    @cached_property
    def trained_elsewhere(self) -> set[str]:
        """The parameters that another loss of the program trains, and this one does not reach."""
        names = left_to_other_losses(self.graph, self.loss.value) if self.loss else set()
        return names and names - {value.name for value in self.reach.intended}

    @cached_property
    def learners(self) -> list[Value]:
        """The parameters that are meant to learn. One that no optimizer holds and no gradient reaches is not."""
        held = self.meant_to_learn
        return [
            value
            for value in self.graph.parameters
            if value.var not in self.stopped
            and value.is_float
            and value.name not in self.trained_elsewhere
            and (held is None or value.name in held or value in self.reach.intended)
        ]

    @cached_property
    def nonzero(self) -> set[Value]:
        """The values that a gradient reaches without crossing an op whose derivative is zero."""
        if not self.graph.has(GradState.ZERO):
            return self.reach.intended
        return self.reach.upstream((*NONZERO, GradState.MISSING))

    @cached_property
    def routes(self) -> Routes:
        return Routes(self.reach.targets, self.stopped)

    @cached_property
    def nothing_learns(self) -> bool:
        return self.reach.intended.isdisjoint(self.learners)

    @cached_property
    def _runs_of_flags(self) -> Mapping[Any, Hashable]:
        return unbroken_runs(self.graph, self.stopped)

    @cached_property
    def cut_off(self) -> list[CutOff]:
        by_cause: dict[Hashable, CutOff] = defaultdict(CutOff)
        for value in self.learners:
            if value not in self.nonzero and value in self.ancestors and (cut := self.blamed_cut(value)):
                # An export repeats a layer's op, such as a fused one, and no source line tells the copies apart.
                by_type = self.is_export and cut.op and cut.kind is not CutKind.FLAG and not cut.quantises
                group = by_cause[cut.op.type if by_type and cut.op else self._runs_of_flags.get(cut.cause, cut.cause)]
                group.parameters.append(value)
                if cut not in group.cuts:
                    group.cuts.append(cut)
        by_line: dict[Hashable, CutOff] = defaultdict(CutOff)
        for number, group in enumerate(sorted(by_cause.values(), key=lambda group: group.cut.order)):
            joined = by_line[group.cut.kind, line_of(group.cut.op) or number]
            joined.cuts += group.cuts
            joined.parameters += group.parameters
        return [*by_line.values()]

    def blamed_cut(self, value: Value) -> Cut | None:
        """The first on its way to the loss. An export's quantisation is meant, so it hides no later cut."""
        first = self.routes.first_cut(value)
        if first is None or not (first.quantises and self.is_export):
            return first

        def is_own(cut: Cut) -> bool:
            node = cut.value.producer
            if cut.quantises or cut.kind is CutKind.ZERO:
                return False
            if cut.kind is not CutKind.FLAG or node is None or cut.value.var.stopped_by:
                return True
            return any(each.var not in self.stopped for each in node.grad_inputs)  # else it is inherited

        return next(filter(is_own, self.routes.cuts(value)), first)

    @cached_property
    def loss_is_constant(self) -> bool:
        """A captured loss that depends on no trainable parameter is one fault, and not many unused parameters."""
        return self.program.capture is not None and bool(self.learners) and self.ancestors.isdisjoint(self.learners)

    def cut_off_by(self, kind: CutKind) -> list[CutOff]:
        """One cut gets one code: when nothing at all learns, that is the finding."""
        return [] if self.nothing_learns else [group for group in self.cut_off if group.cut.kind is kind]

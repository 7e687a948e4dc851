"""The ops and flags that end a gradient which some parameter wants.

Any model is full of masks, counters and constants that take no gradient. They end none, and mark no group.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from framework.backward.reach import INTENDED, Reach
from framework.backward.values import Value
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.cuts import CutKind
from framework.ir import GradState


class Endings:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._reach = analysis, analysis.reach

    def __iter__(self) -> Iterator[tuple[Value, GradState]]:
        """Each value at which a gradient ends, and why."""
        reach, stopped = self._reach, self._analysis.stopped
        yield from ((value, GradState.MISSING) for node in reach.missing for value in node.outputs[:1])
        # A mask is made from a parameter's values too, but lies beside its way to the loss and not on it.
        for each in self._analysis.cut_off if self._flags_explain_too_little() else ():
            cuts = self._analysis.routes.cuts(each.parameters[0])
            yield from (
                (cut.value, GradState.NON_DIFFERENTIABLE) for cut in cuts if cut.kind is CutKind.NON_DIFFERENTIABLE
            )
        for node in reach.graph.nodes:
            if node.info.gradient is GradState.ZERO:
                arrived = reach.intended.intersection(node.grad_outputs)
                yield from ((value, GradState.ZERO) for value in arrived if value in self._wanting)
            for value in node.grad_outputs if node.grad_inputs else ():
                if value.var in stopped and self._leads_on(value) and value in self._wanting:
                    yield value, GradState.STOPPED

    def _flags_explain_too_little(self) -> bool:
        """Whether some parameter would get no gradient even without them. Finding the cuts costs far more than this."""
        unreached = {*self._analysis.learners} - self._reach.intended
        return bool(self._reach.targets and unreached and unreached - self._unflagged.upstream(INTENDED))

    def _leads_on(self, value: Value) -> bool:
        """Whether a gradient could come back to it. Paddle also flags scratch outputs, which none could."""
        ancestors = self._reach.ancestors
        return value in self._reach.targets or any(
            value in node.grad_inputs and not ancestors.isdisjoint(node.grad_outputs) for node in value.consumers
        )

    @cached_property
    def _unflagged(self) -> Reach:
        """With no flags at all, so that one stop does not hide what comes after it."""
        return Reach(self._analysis.graph, self._reach.targets, frozenset())

    @cached_property
    def _wanting(self) -> set[Value]:
        """What is computed from a trainable parameter, or in a program that has none, from an input."""
        analysis = self._analysis
        inputs = [value for value in self._reach.wanted if value.var not in analysis.stopped]
        return self._unflagged.downstream(analysis.learners if analysis.graph.parameters else inputs, INTENDED)

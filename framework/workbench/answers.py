"""What a panel may ask about the open program, beyond its report. Nothing here runs or changes it."""

from __future__ import annotations

from dataclasses import dataclass

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.depth import gradient_flow
from framework.diagnostics.paths import Why, explain_variable
from framework.diagnostics.repair import code_for_toggles
from framework.diagnostics.terms import Term, loss_terms
from framework.ir import NotFoundError, Operator
from framework.teaching.derivations import BackwardStep, backward_step
from framework.teaching.kept_tensors import BackwardMemory, backward_memory


@dataclass(frozen=True)
class Answers:
    _analysis: Analysis

    def why(self, name: str) -> Why:
        try:
            return explain_variable(self._analysis, name)
        except NotFoundError as error:
            return Why(name, False, error.message, [], [])

    def code_for_toggles(self) -> str:
        return code_for_toggles(self._analysis.graph, self._analysis.program.toggles())

    def first_reads(self) -> dict[str, int]:
        """For each parameter, when the program first reads it."""
        return {v.name: v.consumers[0].order if v.consumers else -1 for v in self._analysis.graph.parameters}

    def gradient_flow(self) -> list[tuple[str, int, float]]:
        return gradient_flow(self._analysis)

    def terms(self) -> list[Term]:
        return loss_terms(self._analysis)

    def kept_tensors(self) -> BackwardMemory:
        return backward_memory(self._analysis)

    def backward_step(self, index: int) -> BackwardStep:
        return backward_step(self._analysis, index)

    def differentiated_at(self, index: int) -> Operator | None:
        return self._analysis.plan.ops[index].forward

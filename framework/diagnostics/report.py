"""What `diagnose` found."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from framework.diagnostics import words
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic, Skipped
from framework.diagnostics.rule import find_rule
from framework.diagnostics.text import report_text
from framework.ir import Program

if TYPE_CHECKING:
    from framework.diagnostics.numbers import Numbers


@dataclass(frozen=True)
class ParameterState:
    """`state` is one of: learns, zero, frozen, blocked, unused, error (behind an op without a grad maker)."""

    gradient: bool
    state: str
    norm: float | None = None


@dataclass(frozen=True)
class Report:
    loss: str | None
    ops: int
    diagnostics: list[Diagnostic]
    parameters: dict[str, ParameterState]
    skipped: list[Skipped]
    notes: list[str]
    analysis: Analysis = field(repr=False, compare=False)
    ignored: list[Diagnostic] = field(default_factory=list)

    @property
    def program(self) -> Program:
        return self.analysis.program

    @property
    def numbers(self) -> Numbers | None:
        return self.analysis.numbers

    @property
    def backward_ops(self) -> list[str]:
        """What append_backward would append: nothing, if it would raise."""
        return [] if self.analysis.reach.missing else [op.type for op in self.analysis.plan.ops]

    @property
    def findings(self) -> list[Diagnostic]:
        """The errors and warnings."""
        return [each for each in self.diagnostics if each.severity != "note"]

    def fails(self, strict: bool = False) -> bool:
        return any(strict or each.severity == "error" for each in self.findings)

    def ignoring(self, patterns: Iterable[str]) -> Report:
        """Accept known findings. "CODE:NAME" accepts one by its op type or variable, or for one of its parameters."""
        accepted: dict[str, set[str]] = {}
        for pattern in patterns:
            code, _, name = pattern.partition(":")
            accepted.setdefault(find_rule(code).code, set()).add(name)
        ignored = [each for each in self.diagnostics if _is_accepted(each, accepted.get(each.code, set()))]
        kept = [each for each in self.diagnostics if each not in ignored]
        return replace(self, diagnostics=kept, ignored=self.ignored + ignored)

    def to_dict(self) -> dict[str, Any]:
        return {
            "loss": self.loss,
            "ops": self.ops,
            "backward_ops": self.backward_ops,
            "parameters": {name: _parameter_dict(state) for name, state in self.parameters.items()},
            "skipped": [asdict(each) for each in self.skipped],
            "diagnostics": [each.to_dict() for each in self.diagnostics],
            "ignored": [each.to_dict() for each in self.ignored],
            "notes": [*self.notes],
        }

    def to_text(self) -> str:
        return report_text(self)

    def _repr_html_(self) -> str:
        from framework.view import notebook_html

        return notebook_html(self)

    def __str__(self) -> str:
        return self.to_text()


def changes(before: Report, after: Report) -> list[tuple[str, str]]:
    """What a toggle did, as (kind, sentence). The kind is "good", "bad" or "neutral"."""

    def keys(report: Report) -> dict[tuple[str, str], None]:
        return {(each.code, f" at {each.op}" if each.op else ""): None for each in report.findings}

    def learning(report: Report) -> dict[str, None]:
        return {name: None for name, each in report.parameters.items() if each.gradient or each.state == "error"}

    old, new, had, has = keys(before), keys(after), learning(before), learning(after)
    lines = [("good", f"{code}{place} is cleared.") for code, place in old if (code, place) not in new]
    if lost := [name for name in had if name not in has]:
        lines.append(("bad", words.subject(lost, "now gets", "now get") + " no gradient."))
    if gained := [name for name in has if name not in had and after.parameters[name].gradient]:
        lines.append(("good", words.subject(gained, "now gets", "now get") + " a gradient."))
    lines += [("bad", f"New finding: {code}{place}.") for code, place in new if (code, place) not in old]
    if after.analysis.reach.missing:
        return [*lines, ("bad", "The backward pass cannot be built, so nothing is trained.")]
    return lines if lost or gained else [*lines, ("neutral", "No parameter gained or lost a gradient.")]


def _is_accepted(diagnostic: Diagnostic, names: set[str]) -> bool:
    """Accepting one parameter must not hide the others that the same cause hits."""
    own = {"", *diagnostic.vars}
    if diagnostic.op:
        own |= {diagnostic.op.type, diagnostic.op.type.rpartition(".")[2]}
    return bool(names & own) or (bool(diagnostic.parameters) and names.issuperset(diagnostic.parameters))


def _parameter_dict(state: ParameterState) -> dict[str, Any]:
    fields: dict[str, Any] = {"gradient": state.gradient, "state": state.state}
    if state.norm is not None:  # JSON has no NaN or Infinity
        fields["norm"] = state.norm if abs(state.norm) < float("inf") else str(state.norm)
    return fields

"""What `diagnose` found, as plain data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import matching_codes
from framework.diagnostics.text import BAD_ENDINGS, report_text
from framework.ir import InvalidArgumentError, Program, Variable, words
from framework.ir.capture import Skipped
from framework.measure.measurements import Measurements, json_number


@dataclass(frozen=True)
class ParameterState:
    """`state` is one of: learns, zero, frozen, blocked, unused, error (behind an op without a grad maker),
    statistic (a running mean or variance, or a quantisation scale).
    """

    gradient: bool
    state: str
    norm: float | None = None


@dataclass(frozen=True)
class Subject:
    """The program that was diagnosed, with the flags that it had then."""

    program: Program
    stopped: Set[Variable]


@dataclass(frozen=True, eq=False)
class Report:
    """Two reports are equal if their dicts are. `numbers` and `subject` are for drawing, and are in no dict."""

    loss: str | None
    ops: int
    diagnostics: list[Diagnostic]
    parameters: dict[str, ParameterState]
    skipped: list[Skipped]
    notes: list[str]
    backward_ops: list[str]  # what append_backward would append: nothing, if it would raise
    backward_builds: bool  # False if it would raise
    ignored: list[Diagnostic] = field(default_factory=list)
    numbers: Measurements | None = field(default=None, repr=False)
    subject: Subject | None = field(default=None, repr=False)
    ending: str = ""  # of a watched run: running, finished, stopped, interrupted, failed or killed

    @property
    def program(self) -> Program | None:
        return self.subject.program if self.subject else None

    @property
    def findings(self) -> list[Diagnostic]:
        """The errors and warnings."""
        return [each for each in self.diagnostics if each.severity != "note"]

    def fails(self, strict: bool = False) -> bool:
        return self.ending in BAD_ENDINGS or any(strict or each.severity == "error" for each in self.findings)

    def ignoring(self, patterns: Iterable[str]) -> Report:
        """Accept known findings. "CODE:NAME" accepts one by its op type, variable or parameters. Both may be globs."""
        accepted: dict[str, set[str]] = {}
        for pattern in patterns:
            code, _, name = pattern.partition(":")
            for each in matching_codes(code):
                accepted.setdefault(each, set()).add(name)
        ignored = [each for each in self.diagnostics if _is_accepted(each, accepted.get(each.code, set()))]
        kept = [each for each in self.diagnostics if each not in ignored]
        return replace(self, diagnostics=kept, ignored=self.ignored + ignored)

    def to_dict(self) -> dict[str, Any]:
        return {
            "loss": self.loss,
            "ops": self.ops,
            "backward_ops": [*self.backward_ops],
            "backward_builds": self.backward_builds,
            "parameters": {name: _parameter_dict(state) for name, state in self.parameters.items()},
            "skipped": [asdict(each) for each in self.skipped],
            "diagnostics": [each.to_dict() for each in self.diagnostics],
            "ignored": [each.to_dict() for each in self.ignored],
            "notes": [*self.notes],
        } | ({"ending": self.ending} if self.ending else {})

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Report:
        """The report that `to_dict` or `--format json` gave."""
        try:
            found, ignored = ([*map(Diagnostic.from_dict, data[key])] for key in ("diagnostics", "ignored"))
            parameters = {
                name: ParameterState(each["gradient"], each["state"], float(each["norm"]) if "norm" in each else None)
                for name, each in data["parameters"].items()
            }
            skipped = [Skipped(**each) for each in data["skipped"]]
            builds = data.get("backward_builds", all(each.code != "missing-grad-maker" for each in found + ignored))
            notes, backward_ops = [*data["notes"]], [*data["backward_ops"]]
            report = cls(data["loss"], data["ops"], found, parameters, skipped, notes, backward_ops, builds, ignored)
            return replace(report, ending=data.get("ending", ""))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            problem = f"it has no key {error}" if isinstance(error, KeyError) else error
            raise InvalidArgumentError(f"This is not the dict of a report: {problem}.") from None

    def to_text(self) -> str:
        return report_text(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and self.to_dict() == other.to_dict()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves the program and its tensors behind."""
        return vars(self) | {"subject": None}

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
    if not after.backward_builds:
        return [*lines, ("bad", "The backward pass cannot be built, so nothing is trained.")]
    return lines if lost or gained else [*lines, ("neutral", "No parameter gained or lost a gradient.")]


def _is_accepted(diagnostic: Diagnostic, names: set[str]) -> bool:
    """Accepting one parameter must not hide the others that the same cause hits."""
    own = {"", *diagnostic.vars}
    if diagnostic.op:
        own |= {diagnostic.op.type, diagnostic.op.type.rpartition(".")[2]}

    def matches(name: str) -> bool:
        return name in names or any(fnmatchcase(name, pattern) for pattern in names if name)

    return any(map(matches, own)) or (bool(diagnostic.parameters) and all(map(matches, diagnostic.parameters)))


def _parameter_dict(state: ParameterState) -> dict[str, Any]:
    fields: dict[str, Any] = {"gradient": state.gradient, "state": state.state}
    if state.norm is not None:
        fields["norm"] = json_number(state.norm)
    return fields

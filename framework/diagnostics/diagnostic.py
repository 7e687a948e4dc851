"""A finding is data. The app, the text output, JSON and SARIF all print the same one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from framework.ir import OpRef, Source, words
from framework.patching.code import Remedy
from framework.patching.patch import Patch

Severity = Literal["error", "warning", "note"]
NO_GRADIENT = ("loss-has-no-gradient", "gradient-blocked", "non-differentiable")


@dataclass(frozen=True)
class Fix:
    """Flags to change, known to clear the finding. `unstop` includes the flags inherited from `origins`."""

    stop: list[str]
    unstop: list[str]
    gains: list[str]
    loses: list[str]
    origins: list[str]
    code: str  # the lines for the user's own program
    weakens: list[str] = field(default_factory=list)  # the parameters that keep only a part of their gradient
    raises: dict[str, str] | None = None  # a message for each code that it brings; None if that was not checked

    @property
    def harmful(self) -> bool:
        return bool(self.loses or self.weakens or self.raises)

    @property
    def effect(self) -> str:
        """What happens once it is applied, as a clause."""
        parts = [words.effect(self.gains, self.loses)] if self.gains or self.loses or not self.weakens else []
        if self.weakens:
            parts.append(words.subject(self.weakens, "loses part of its gradient", "lose part of their gradients"))
        for code, message in (self.raises or {}).items():
            if not (self.loses and code in NO_GRADIENT):  # that has been said
                parts.append(f"it raises {code}: {message.rstrip('.')}")
        if self.raises is None and not self.harmful:
            parts.append("whether it raises another finding was not checked")
        return "; ".join(parts)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"harmful": self.harmful}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Fix:
        return cls(**{key: value for key, value in data.items() if key != "harmful"})


@dataclass(frozen=True)
class Related:
    """A further place that has a part in a finding."""

    file: str
    line: int
    label: str


@dataclass(frozen=True)
class Diagnostic:
    """`message` says what happened, `detail` why, and `help` what to do where a toggle is not the whole answer."""

    code: str
    severity: Severity
    message: str
    detail: str = ""
    help: str = ""
    op: OpRef | None = None
    source: Source | None = None
    vars: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    fix: Fix | None = None
    path: list[str] = field(default_factory=list)  # the variables along the path that is blocked
    related: list[Related] = field(default_factory=list)
    step: int | None = None  # in a watched run, the first at which it held
    rank: int | None = None  # and the process, if there were several
    patch: Patch | None = None  # to the user's source
    remedies: tuple[Remedy, ...] = field(default=(), compare=False, repr=False)  # what patches are made from

    @property
    def place(self) -> str:
        op = self.op if self.step is None else None  # its number is no help in a script
        parts = self.source, op, self.step and f"step {self.step}", self.rank is not None and f"rank {self.rank}"
        return ", ".join(str(part) for part in parts if part)

    def to_dict(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "severity": self.severity,
            "message": self.message,
            "detail": self.detail,
            "help": self.help,
            "op": self.op and asdict(self.op),
            "vars": [*self.vars],
            "parameters": [*self.parameters],
            "source": self.source and {"file": self.source.file, "line": self.source.line, "code": self.source.code},
            "fix": self.fix and self.fix.to_dict(),
            "path": [*self.path],
            "related": [*map(asdict, self.related)],
            "step": self.step,
            "rank": self.rank,
            "patch": self.patch and self.patch.to_dict(),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Diagnostic:
        return cls(
            **{key: data[key] for key in ("code", "severity", "message", "detail", "help")},
            op=data["op"] and OpRef(**data["op"]),
            source=data["source"] and Source(**data["source"]),
            vars=[*data["vars"]],
            parameters=[*data["parameters"]],
            fix=data["fix"] and Fix.from_dict(data["fix"]),
            path=[*data.get("path", ())],
            related=[Related(**each) for each in data.get("related", ())],
            step=data.get("step"),
            rank=data.get("rank"),
            patch=Patch.from_dict(data["patch"]) if data.get("patch") else None,
        )


@dataclass(frozen=True)
class Thresholds:
    """The useful range of a gradient's L2 norm. The loss's own gradient is 1."""

    vanishing: float = 1e-6
    exploding: float = 1e6

"""A finding is data. The app, the text output, JSON and SARIF all print the same one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from framework.ir import OpRef, Source

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Fix:
    """Flags to change, known to clear the finding. `unstop` includes the flags inherited from `origins`."""

    stop: list[str]
    unstop: list[str]
    gains: list[str]
    loses: list[str]
    origins: list[str]
    code: str  # the lines for the user's own program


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
            "fix": self.fix and asdict(self.fix),
            "path": [*self.path],
            "related": [*map(asdict, self.related)],
            "step": self.step,
            "rank": self.rank,
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Diagnostic:
        return cls(
            **{key: data[key] for key in ("code", "severity", "message", "detail", "help")},
            op=data["op"] and OpRef(**data["op"]),
            source=data["source"] and Source(**data["source"]),
            vars=[*data["vars"]],
            parameters=[*data["parameters"]],
            fix=data["fix"] and Fix(**data["fix"]),
            path=[*data.get("path", ())],
            related=[Related(**each) for each in data.get("related", ())],
            step=data.get("step"),
            rank=data.get("rank"),
        )


@dataclass(frozen=True)
class Thresholds:
    """The useful range of a gradient's L2 norm. The loss's own gradient is 1."""

    vanishing: float = 1e-6
    exploding: float = 1e6

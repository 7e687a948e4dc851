"""A finding is data. The app, the text output, JSON and SARIF all print the same one."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from framework.ir import Operator, Source

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class OpRef:
    block: int
    index: int
    type: str

    @classmethod
    def of(cls, op: Operator) -> OpRef:
        return cls(op.block.idx, op.index, op.type)

    def __str__(self) -> str:
        return (f"block {self.block}, " if self.block else "") + f"op {self.index} ({self.type})"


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

    @property
    def place(self) -> str:
        return ", ".join(str(part) for part in (self.source, self.op) if part)

    def to_dict(self) -> dict[str, Any]:
        source = self.source
        return {
            "code": self.code,
            "severity": self.severity,
            "message": self.message,
            "detail": self.detail,
            "help": self.help,
            "op": self.op and asdict(self.op),
            "vars": [*self.vars],
            "parameters": [*self.parameters],
            "source": source and {"file": source.file, "line": source.line, "code": source.code},
            "fix": self.fix and asdict(self.fix),
        }


@dataclass(frozen=True)
class Skipped:
    """A check that could not be made, so that silence is never taken for health."""

    check: str
    reason: str


@dataclass(frozen=True)
class Thresholds:
    """The useful range of a gradient's L2 norm. The loss's own gradient is 1."""

    vanishing: float = 1e-6
    exploding: float = 1e6

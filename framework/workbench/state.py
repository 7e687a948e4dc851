"""The plain records of a workbench."""

from __future__ import annotations

from dataclasses import dataclass, field

from framework.diagnostics.judge import Diagnosis
from framework.ir import Variable
from framework.measure.experiments import GradientCheck


@dataclass(frozen=True)
class Toggles:
    """`flipped` are the flags that differ from the file's, `clicked` the variables that the user named."""

    flipped: frozenset[Variable] = frozenset()
    clicked: frozenset[str] = frozenset()


@dataclass
class Outcome:
    """What is known under one set of flags and settings. A change of either starts a new one."""

    structure: Diagnosis
    measured: Diagnosis | None = None
    check: GradientCheck | None = None
    curves: dict[str, list[float] | str] = field(default_factory=dict)  # the losses, or why there are none
    curve_settings: tuple[int, float] | None = None
    failure: str = ""


@dataclass
class View:
    """Where the visitor is looking."""

    panel: str = "Findings"
    finding: int | None = None
    flights: int = 0  # counts requests to fly to a finding, so that asking again flies again
    variable: str | None = None
    step: int = 0
    revealed: bool = False

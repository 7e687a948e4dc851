"""The plain records of a workbench."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from framework.diagnostics.diagnostic import Thresholds
from framework.diagnostics.judge import Diagnosis
from framework.formats.run_moments import Moment
from framework.measure.experiments import GradientCheck
from framework.teaching.notes import Notes

PATCHED = "patched"  # in `View.compared`: the run that the file holds beside its own


@dataclass(frozen=True)
class Mistake:
    """The editor's text while it has a mistake."""

    text: str
    line: int | None
    message: str


@dataclass(frozen=True)
class WaitingToggle:
    """Its statement is gone from the text, and may come back. `place` says which of its variables was toggled."""

    statement: str
    stem: str
    place: int
    stopped: bool


@dataclass(frozen=True, eq=False)
class GivenValue:
    """It holds while its variable has the shape and dtype that it had when the value was given."""

    array: Any
    declared: tuple[tuple[int, ...] | None, str | None]
    is_random: bool = False


@dataclass(frozen=True)
class Version:
    """All that the visitor has done to a program. Undo moves between these, and `action` is what led to this one."""

    text: str | None = None  # of a hand-written program: the last one without a mistake
    draft: Mistake | None = None
    notes: Notes = Notes()
    flags: Mapping[str, bool] = field(default_factory=dict)  # those that differ from the file's or the text's
    waiting: tuple[WaitingToggle, ...] = ()
    without_grad_maker: frozenset[str] = frozenset()
    given: Mapping[str, GivenValue] = field(default_factory=dict)
    loss: str | None = None
    thresholds: Thresholds = Thresholds()
    moment: Moment | None = None  # of a watched run
    action: str = field(default="", compare=False)

    @property
    def built_from(self) -> tuple[object, ...]:
        return self.text, self.without_grad_maker, self.moment and self.moment.shows

    @property
    def trained_by(self) -> tuple[object, ...]:
        """Two versions that agree in this have one loss curve."""
        return *self.built_from, self.flags, self.given, self.loss


@dataclass(frozen=True)
class Curve:
    name: str
    changes: str  # from the program as it was opened
    losses: list[float] | str  # or why there are none


@dataclass
class Outcome:
    """What is known about one version. A change starts a new one."""

    structure: Diagnosis
    measured: Diagnosis | None = None
    check: GradientCheck | None = None
    curves: list[Curve] = field(default_factory=list)
    curve_settings: tuple[int, float] | None = None
    failure: str = ""


@dataclass
class View:
    """Where the visitor is looking."""

    panel: str
    rate: float
    steps: int = 40
    finding: int | None = None
    flights: int = 0  # counts requests to fly to a finding, so that asking again flies again
    variable: str | None = None
    step: int = 0
    revealed: bool = False
    measure: str = "gradient"  # in a run's heat map
    call: int = 0  # the chosen backward call, where a run's timeline counts those
    compared: str = ""  # the run that is laid over it: a place on the desk, or a sample's name

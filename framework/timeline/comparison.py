"""Two runs: the findings that came and went, and the first step and module at which they part."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from framework.diagnostics.report import Report
from framework.formats.run_graph import weight_names
from framework.ir import words
from framework.measure.history import MeasuredUpdate
from framework.probe.records import BY_HAND
from framework.timeline.modules import module_of
from framework.timeline.series import Series

TOLERANCE = 1e-4  # relative; the order of a sum alone moves a float32 by less


@dataclass(frozen=True)
class Parting:
    step: int | None
    sentence: str


def came_and_went(this: Report, other: Report) -> tuple[list[str], list[str]]:
    """Findings of this run alone, and of the other alone. A line is known by its text, since an edit moves it."""

    def by_cause(report: Report) -> dict[tuple[str, str], str]:
        return {
            (each.code, each.source.code if each.source else ""): f"{each.code} from step {each.step}"
            for each in report.findings
        }

    ours, theirs = by_cause(this), by_cause(other)
    return [ours[key] for key in ours if key not in theirs], [theirs[key] for key in theirs if key not in ours]


def parting(this: Series, other: Series) -> Parting:
    ours, theirs = _Steps(this), _Steps(other)
    if {*ours.names.values()}.isdisjoint(theirs.names.values()):
        return Parting(None, "The runs have no weight of the same name, so only their curves can be compared.")
    agreed, unit = 0, this.axis.unit
    for step in sorted(ours.updates.keys() & theirs.updates.keys()):
        if difference := _difference(ours, theirs, step):
            when = f"at {unit} {step:,}" if step == agreed + 1 else f"after {unit} {agreed:,} and by {unit} {step:,}"
            return Parting(step, f"They part {when}: {difference}.")
        agreed = step
    if not agreed:
        return Parting(None, "The runs have no measured step in common.")
    return Parting(None, f"They agree in every measured {unit} that both have, up to {unit} {agreed:,}.")


class _Steps:
    def __init__(self, series: Series) -> None:
        self.names, self._layouts = weight_names(series.rank.tables), series.rank.tables.layouts
        self.updates: dict[int, list[MeasuredUpdate]] = {}
        for each in sorted(series.axis.updates, key=lambda each: each.update.optimizer == BY_HAND):
            self.updates.setdefault(each.update.step, []).append(each)

    def numbers(self, step: int) -> dict[str, list[float]]:
        """Each weight's gradient norm and update size."""
        return {
            self.names[weight]: numbers
            for each in self.updates[step]
            for weight, *numbers in zip(
                self._layouts[each.update.layout], each.gradient.tolist(), each.change.tolist(), strict=True
            )
        }

    def is_same(self, other: _Steps, step: int) -> bool:
        """Most steps of two runs of one script are, and that needs no names."""
        ours, theirs = self.updates[step], other.updates[step]
        return len(ours) == len(theirs) and all(
            np.array_equal(a.gradient, b.gradient, True) and np.array_equal(a.change, b.change, True)
            for a, b in zip(ours, theirs, strict=True)
        )


def _difference(ours: _Steps, theirs: _Steps, step: int) -> str:
    """In the order in which a step makes them: the loss, the gradients, the updates."""
    loss, their_loss = (each.updates[step][0].update.loss for each in (ours, theirs))
    in_loss = ""
    if loss is not None and their_loss is not None and _apart(loss, their_loss):
        in_loss = f"the loss is {_text(loss)} here and {_text(their_loss)} there"
    if ours.is_same(theirs, step):
        return in_loss
    here, there = ours.numbers(step), theirs.numbers(step)
    for column, what in enumerate(("gradient norm", "update size")):
        gaps = {name: _apart(here[name][column], there[name][column]) for name in here if name in there}
        if differing := [name for name, gap in gaps.items() if gap]:
            name = max(differing, key=gaps.__getitem__)
            others = len({*map(module_of, differing)}) - 1
            said = f"in '{module_of(name)}', where the {what} of '{name}' is {_text(here[name][column], True)} here"
            said += f" and {_text(there[name][column], True)} there"
            said += f", and less so in {words.count(others, 'other module')}" * bool(others)
            return f"{in_loss}; most {said}" if in_loss else f"with the same loss, {said}"
    return in_loss


def _apart(one: float, other: float) -> float:
    """Zero for two numbers that agree."""
    if math.isclose(one, other, rel_tol=TOLERANCE, abs_tol=1e-12) or (math.isnan(one) and math.isnan(other)):
        return 0
    if not math.isfinite(one + other):
        return 4
    return abs(one - other) / max(abs(one), abs(other))


def _text(number: float, is_size: bool = False) -> str:
    return "absent" if is_size and number < 0 else words.number_text(number, 5)

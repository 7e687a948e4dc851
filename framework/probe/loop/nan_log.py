"""Report the first loss, gradient and update that is not finite, each with its cause."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..origins import Suspect
from ..records import BY_HAND, FirstNan
from ..sites import Send
from .autograd import Clue
from .gauge import Measured, Reading


class NanLog:
    def __init__(self, send: Send) -> None:
        self._send = send
        self.kinds: set[str] = set()  # that have been reported

    def in_loss(self, step: int, suspect: Suspect) -> None:
        """If the cause is unknown, the next bad loss is reported too, since that step may be traced."""
        kind = "untraced" if suspect.cause == "unknown" and "untraced" not in self.kinds else "loss"
        self._report(kind, FirstNan(step, "loss", suspect.cause, suspect.op, suspect.site, suspect.evidence))

    def in_gradient(self, reading: Reading, clues: Sequence[Clue], norms: dict[int, float]) -> None:
        if self.kinds:
            return
        suspects = (clue() for clue in clues)
        found, update = next((each for each in suspects if each.op), Suspect("unknown")), reading.update
        record = FirstNan(update.step, "gradient", found.cause, found.op, found.site, found.evidence)
        record.weights, record.optimizer = _not_finite([*norms], [*norms.values()]), update.optimizer
        self._report("gradient", record)

    def look_at(self, measured: Measured) -> None:
        if math.isfinite(measured.gradient.sum(dtype="float64") + measured.change.sum(dtype="float64")):
            return
        for reading, gradient, change in zip(measured.readings, measured.gradient, measured.change, strict=True):
            update, numbers = reading.update, reading.panel.numbers
            ruined = _not_finite(numbers, change.tolist())
            if _not_finite(numbers, gradient.tolist()) and (ruined or update.optimizer != BY_HAND):
                self.in_gradient(reading, reading.clues, dict(zip(numbers, gradient.tolist(), strict=True)))
            elif ruined:
                self._report(
                    "weights", FirstNan(update.step, "weights", "update", "", update.site, "", ruined, update.optimizer)
                )

    def _report(self, kind: str, record: FirstNan) -> None:
        if kind not in self.kinds:
            self.kinds.add(kind)
            self._send("nans", None, record)


def _not_finite(weights: Sequence[int], numbers: Sequence[float]) -> list[int]:
    return [weight for weight, number in zip(weights, numbers, strict=True) if not math.isfinite(number)]

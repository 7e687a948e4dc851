"""Take a GradScaler's factor off the loss, and remember it for the replay."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from framework.tracing.loss_terms import term_records
from framework.tracing.recorder import Recorder
from framework.tracing.tape import TapeValue, as_list


class Scalings:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._unscaled: dict[TapeValue, tuple[TapeValue, float]] = {}

    def note(self, scaler: Any, given: Any, scaled: Any) -> None:
        if self.recorder.off:
            return
        with self.recorder.pause():
            for before, after in zip(as_list(given), as_list(scaled), strict=False):
                if isinstance(after, Tensor) and after is not before:
                    self._unscaled[self.recorder.read(after)] = self.recorder.read(before), scaler.get_scale()

    def take_off(self, loss: TapeValue) -> tuple[TapeValue, float | None]:
        """The loss without the factor, also if it was divided or added to afterwards; and the factor, if any."""
        records = term_records(loss)
        scaled = [
            value for value in (loss, *(v for record in records for v in record.reads)) if value in self._unscaled
        ]
        originals = {value: self._unscaled[value][0] for value in scaled}
        for record in records:
            record.redirect(originals)
        for value in scaled:
            if value.producer:
                value.producer.optional = True
        return originals.get(loss, loss), self._unscaled[scaled[0]][1] if scaled else None

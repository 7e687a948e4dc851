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

    def factor(self, loss: TapeValue) -> float:
        return next((self._unscaled[value][1] for value in self._scaled_in(loss)), 1.0)

    def take_off(self, given: list[TapeValue], loss: TapeValue) -> TapeValue:
        """`loss` without the factor, also if it was divided or added to afterwards. `given` went to backward."""
        originals = {value: self._unscaled[value][0] for each in given for value in self._scaled_in(each)}
        for record in term_records(loss):
            record.redirect(originals)
        for value in originals:
            if value.producer:
                value.producer.optional = True
        return originals.get(loss, loss)

    def _scaled_in(self, loss: TapeValue) -> list[TapeValue]:
        values = (loss, *(value for record in term_records(loss) for value in record.reads))
        return [value for value in values if value in self._unscaled]

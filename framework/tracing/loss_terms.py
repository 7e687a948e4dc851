"""The last part of a loss on the tape, where its terms are put together, weighted and scaled."""

from __future__ import annotations

import math
from collections.abc import Iterator

from framework.ir.capture import Skipped
from framework.ops.meaning import Meaning, meanings_of
from framework.tracing.tape import Record, TapeValue, history

_LINEAR = {Meaning.ADDS, Meaning.SCALES, Meaning.TOTALS}


def combines_terms(record: Record) -> bool:
    """It sums, averages or scales, or it computes with single numbers alone."""
    return bool(meanings_of(record.kind) & _LINEAR) or all(math.prod(value.shape) == 1 for value in record.reads)


def term_records(loss: TapeValue) -> list[Record]:
    return history([loss], combines_terms)


def unfollowed_terms(loss: TapeValue) -> Iterator[Skipped]:
    """A term that is a Python number looks like a constant, and may yet have been computed from the weights."""
    for record in term_records(loss):
        if Meaning.ADDS not in meanings_of(record.kind):
            continue
        if stray := record.stray or next((value.stray for value in record.reads if value.stray), None):
            yield Skipped(
                "dead-loss-term",
                f"a Python number is added to the loss at {record.source}, and it cannot be told whether that comes "
                f"from what left torch by {stray.how} at {stray.source}; if it does, it trains nothing",
            )

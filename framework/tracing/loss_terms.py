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
    return bool(_meanings(record) & _LINEAR) or all(math.prod(value.shape) == 1 for value in record.reads)


def term_records(loss: TapeValue) -> list[Record]:
    return history([loss], combines_terms)


def unfollowed_terms(loss: TapeValue) -> Iterator[Skipped]:
    """The places where a term without a gradient could hide from the rule that looks for one."""
    plain = term_records(loss)
    for record in plain:
        stray = record.stray or next((value.stray for value in record.reads if value.stray), None)
        if stray and Meaning.ADDS in _meanings(record):  # it looks like a constant
            yield Skipped(
                "dead-loss-term",
                f"a Python number is added to the loss at {record.source}, and it cannot be told whether that comes "
                f"from what left torch by {stray.how} at {stray.source}; if it does, it trains nothing",
            )
    for record in history([loss], _gathers_terms):
        is_hidden = record not in plain or Meaning.ADDS not in _meanings(record)
        if is_hidden and Meaning.JOINS in _meanings(record) and any(map(_is_dead_number, record.reads)):
            yield Skipped(
                "dead-loss-term",
                f"a number without a gradient is put into a tensor at {record.source}, which the loss weights or "
                "sums; if it is meant as a term, it trains nothing",
            )


def _meanings(record: Record) -> frozenset[Meaning]:
    return meanings_of(record.kind or record.type.partition(".")[2])


def _gathers_terms(record: Record) -> bool:
    """As in `(torch.stack(terms) * weights).sum()`, or in filling a tensor term by term."""
    meanings = _meanings(record)
    is_weighted = meanings & {Meaning.MULTIPLIES, Meaning.MOVES} and sum(value.live for value in record.reads) <= 1
    return combines_terms(record) or Meaning.JOINS in meanings or bool(is_weighted)


def _is_dead_number(value: TapeValue) -> bool:
    return math.prod(value.shape) == 1 and value.is_float and not value.live and bool(value.tracked or value.stray)

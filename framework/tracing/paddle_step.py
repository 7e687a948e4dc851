"""Capture one call of a step function whose model is Paddle's. The probe records it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from framework.formats.kept_step import kept_program
from framework.ir import InvalidArgumentError, Program
from framework.measure.watched import RankRun


def is_paddles(*given: Any) -> bool:
    return any(
        kind.__module__.startswith("paddle") for each in given for part in _parts(each) for kind in type(part).__mro__
    )


def capture_paddle(model: Any, step: Callable[[], Any], optimizer: Any) -> Program:
    from framework.probe.paddlepaddle.one_step import NoLoss, record_step

    if not callable(step) or is_paddles(step):
        raise InvalidArgumentError(
            f"step must be a function that returns the loss. But received a {type(step).__name__}."
        )
    rank = RankRun()
    try:
        kept = record_step(rank.take, _parts(model), step, _parts(optimizer))
    except NoLoss as error:
        kind = type(error.args[0]).__name__
        raise InvalidArgumentError(
            f"step must return the loss as a tensor, or call backward. It returned a {kind}."
        ) from None
    return kept_program(rank.tables, kept)


def _parts(given: Any) -> list[Any]:
    if isinstance(given, Mapping | list | tuple):
        items: Iterable[Any] = given.values() if isinstance(given, Mapping) else given
        return [part for item in items for part in _parts(item)]
    return [] if given is None else [given]

"""One measured ratio, and the timing that the benchmarks share."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CORPUS = Path(os.environ.get("STOPGRAD_CORPUS", ROOT.parent / "shared" / "corpus"))


class Unavailable(Exception):
    """A benchmark cannot run here. The text says what it needs."""


@dataclass(frozen=True)
class Figure:
    """`ours` and `peer` are in `unit`. `at_most` is the target for ours / peer, or for ours if there is no peer."""

    name: str
    ours: float
    peer: float | None = None
    peer_name: str = ""
    unit: str = "s"
    at_most: float | None = None

    @property
    def ratio(self) -> float:
        return self.ours / self.peer if self.peer else self.ours

    @property
    def met(self) -> bool | None:
        return None if self.at_most is None else self.ratio <= self.at_most


def in_turn(*calls: Callable[[], object], runs: int = 5) -> list[float]:
    """The median seconds of each call. They take turns, after one round of warming up, so that drift hits all alike."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(runs + 1):
        for call, taken in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in times]


def corpus_case(name: str) -> Path:
    """The program file of a case such as "paddle2/big_resnet50"."""
    found = sorted((CORPUS / name).glob("program.*"))
    if not found:
        raise Unavailable(f"it needs the corpus case {name}; set STOPGRAD_CORPUS")
    return found[0]

"""One measured ratio, and the timing that the benchmarks share."""

from __future__ import annotations

import gc
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CORPUS = Path(os.environ.get("STOPGRAD_CORPUS", ROOT.parent / "shared" / "corpus"))
REPEATS = 3


class Unavailable(Exception):
    """A benchmark cannot run here. The text says what it needs."""


class Median(float):
    """It keeps its samples, in the order in which they were taken."""

    samples: list[float]

    def __new__(cls, samples: Iterable[float]) -> Median:
        samples = [*samples]
        median = super().__new__(cls, statistics.median(samples))
        median.samples = samples
        return median


def _repeats(value: float) -> list[float]:
    """The median of each consecutive third of the samples."""
    samples = value.samples if isinstance(value, Median) and len(value.samples) >= REPEATS else [value] * REPEATS
    ends = [len(samples) * part // REPEATS for part in range(REPEATS + 1)]
    return [statistics.median(samples[start:end]) for start, end in itertools.pairwise(ends)]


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
    def ratios(self) -> list[float]:
        """One for each repeat. They are all the same for what was measured once."""
        return [ours / peer for ours, peer in zip(_repeats(self.ours), _repeats(self.peer or 1), strict=True)]

    @property
    def verdict(self) -> str:
        if self.at_most is None:
            return ""
        met = sum(each <= self.at_most for each in self.ratios)
        return f"≤ {self.at_most:.3g}, " + (
            "met" if met == REPEATS else f"MISSED in {REPEATS - met} of {REPEATS}" if met else "MISSED"
        )


def in_turn(*calls: Callable[[], object], runs: int = 6, collect: bool = False) -> list[Median]:
    """The median seconds of each call. They take turns, after one round of warming up, so that drift hits all alike.

    With `collect`, garbage is collected before each, so that a small call does not pay for what a large one left.
    """
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(runs + 1):
        for call, taken in zip(calls, times, strict=True):
            if collect:
                gc.collect()
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return [Median(taken[1:]) for taken in times]


def corpus_case(name: str) -> Path:
    """The program file of a case such as "paddle2/big_resnet50"."""
    found = sorted((CORPUS / name).glob("program.*"))
    if not found:
        raise Unavailable(f"it needs the corpus case {name}; set STOPGRAD_CORPUS")
    return found[0]

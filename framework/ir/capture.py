"""What a capture learned from watching a step run, beyond its ops and tensors."""

from __future__ import annotations

from dataclasses import dataclass

from framework.ir.proto import GradState, Slot
from framework.ir.source import Source


@dataclass(frozen=True, slots=True)
class Signature:
    """An op as its framework ran it, which takes the place of a registry's or a catalog's entry."""

    type: str  # a grad op shares its forward op's signature, which tells it from an op whose own name ends in "_grad"
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    gradient: GradState = GradState.HAS_GRAD_MAKER
    no_grad: frozenset[str] = frozenset()  # the slots through which no gradient passes
    overload: str = ""
    kind: str = ""  # the registered op that it is like
    inexact: str = ""  # why its gradient cannot be replayed, if it cannot


@dataclass(frozen=True, slots=True)
class Overwrite:
    """A later write destroys `saved`, which the op kept for the gradients of `needed_for`. All are variable names."""

    saved: str
    needed_for: tuple[str, ...]
    by: str


@dataclass(frozen=True, slots=True)
class EarlierBackward:
    """A backward call that has been through the op already, and did not retain the graph."""

    source: Source | None  # None if the call came before the recording began
    freed: bool  # the op had saved something, which is gone now


@dataclass(frozen=True, slots=True)
class CapturedOp:
    signature: Signature | None  # None if the dialect's catalog and our kernels answer for it
    overwrites: tuple[Overwrite, ...] = ()
    earlier_backward: EarlierBackward | None = None


@dataclass(frozen=True, slots=True)
class Skipped:
    """A check that could not be made, so that silence is never taken for health."""

    check: str
    reason: str


@dataclass(frozen=True, slots=True)
class Capture:
    """A program has one if it was recorded from a running step, in whichever dialect."""

    backward: Source | None = None  # the call that the loss was given to, if it was seen
    loss_scale: float = 1.0  # what a gradient scaler multiplied the loss by; the program's loss is without it
    skipped: tuple[Skipped, ...] = ()  # what the recording could not follow

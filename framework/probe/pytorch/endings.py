"""How the run ended, and whose exception that was."""

from __future__ import annotations

import os
import traceback
from types import FrameType

from ..records import Failure
from .watcher import Enough, Watcher

_PHASES = {os.path.join("parallel", "distributed.py"): "replicas", os.path.join("amp", "grad_scaler.py"): "step"}


def note_ending(watcher: Watcher, error: BaseException | None, step: FrameType | None) -> None:
    """`step` is torch's frame around an optimizer's update, if one was running."""
    header, raised = watcher.header, watcher.failure
    if isinstance(error, Enough):
        header.ending = "stopped"
    elif isinstance(error, KeyboardInterrupt):
        header.ending, header.exit = "interrupted", "it was interrupted"
    elif error is None or (isinstance(error, SystemExit) and not error.code):
        header.ending = "finished"
    elif isinstance(error, SystemExit):
        header.ending, header.exit = "failed", f"it exited with {error.code!r}"[:200]
    else:
        header.ending, header.exit = "failed", f"it raised {type(error).__name__}"
        if raised and raised.message in _messages(error):
            watcher.send("failures", None, raised)
            return
        watcher.send("failures", None, _failure(watcher, error, step))
    # The script caught it, and may have gone on unaware. Out of memory, it is looking for a batch size.
    if raised and "out of memory" not in raised.message:
        watcher.send("failures", None, raised)


def _failure(watcher: Watcher, error: BaseException, step: FrameType | None) -> Failure:
    frames = [*traceback.walk_tb(error.__traceback__)][::-1]
    phase = next((name for file, name in _PHASES.items() if frames[0][0].f_code.co_filename.endswith(file)), "script")
    if any(frame is step for frame, _ in frames):
        phase = "step"
    failure = Failure(watcher.step, phase, type(error).__name__, Failure.message_of(error), watcher.sites.of(frames))
    failure.previous = watcher.header.backward_site
    return failure


def _messages(error: BaseException | None) -> list[str]:
    """Its own, and those of its causes."""
    found: list[str] = []
    while error is not None and len(found) < 20:
        found.append(Failure.message_of(error))
        error = error.__cause__ or error.__context__
    return found

"""How the run ended, and whose exception that was."""

from __future__ import annotations

import traceback
from types import FrameType
from typing import TYPE_CHECKING

from ..records import Failure, Header
from ..sites import Send, Sites
from .orders import Enough, Orders

if TYPE_CHECKING:
    from .watcher import Watcher


def note_ending(watcher: Watcher, error: BaseException | None, step: FrameType | None) -> None:
    """`step` is the frame around an optimizer's update, if one was running."""
    raised = watcher.failure
    if _has_raised(watcher.header, error) and error and not (raised and raised.message in _messages(error)):
        failure = _failure(watcher.sites, watcher.step, error)
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        phases = (name for file, name in watcher.backend.phases.items() if frames[-1].f_code.co_filename.endswith(file))
        failure.phase = "step" if step in frames else next(phases, failure.phase)
        failure.previous = watcher.header.backward_site
        watcher.send("failures", None, failure)
    # The script may have caught it, and gone on unaware. Out of memory, it is looking for a batch size.
    if raised and ("out of memory" not in raised.message or raised.message in _messages(error)):
        watcher.send("failures", None, raised)


def end_unattached(send: Send, header: Header, orders: Orders, error: BaseException | None) -> None:
    """The script has imported neither framework."""
    if _has_raised(header, error) and error is not None:
        send("failures", None, _failure(Sites(send, orders.own), 1, error))
    send("header", None, header)


def _has_raised(header: Header, error: BaseException | None) -> bool:
    """Also notes the ending in the header."""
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
        return True
    return False


def _failure(sites: Sites, step: int, error: BaseException) -> Failure:
    site = sites.of([*traceback.walk_tb(error.__traceback__)][::-1])
    return Failure(step, "script", type(error).__name__, Failure.message_of(error), site)


def _messages(error: BaseException | None) -> list[str]:
    """Its own, and those of its causes."""
    found: list[str] = []
    while error is not None and len(found) < 20:
        found.append(Failure.message_of(error))
        error = error.__cause__ or error.__context__
    return found

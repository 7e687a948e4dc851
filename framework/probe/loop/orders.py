"""What a watcher is asked to do, and how it ends the script."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


class Enough(BaseException):
    """Ends the script. It is no Exception, so that the script's own handlers let it pass."""


@dataclass
class Orders:
    """What the command, or the caller of watch(), has asked for."""

    own: str = ""  # an installed package that counts as the user's
    most_steps: int | None = None
    trace_step: int | None = None
    should_stop: Callable[[], bool] | None = None  # under --fail-fast: whether what has been sent holds an error
    refuse: Callable[[str], None] | None = None  # told why a framework cannot be watched, in place of raising
    most_seconds: float | None = None  # of training, after the first step
    on_import: Callable[[str], None] | None = None  # told of each framework, before the script uses it
    keep: tuple[str, int, bool] | None = None  # where to save a step's tensors, of which call, and whether to end then

"""A run in the background, so that the page stays usable and can cancel it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from framework.runtime.runner import Progress

ABANDONED_AFTER = 30  # seconds in which no page asked about a job: its visitor has left


class _Dropped(BaseException):
    """Unwinds the run. It is no Exception, so that nothing on the way takes it for the program's fault."""


class Job:
    """`work` runs in a thread from the first `wait` on. `deliver` gets its result in the page's own thread."""

    def __init__(self, label: str, work: Callable[[Progress], Any], deliver: Callable[[Any], None]) -> None:
        self.label, self.fraction, self.cancelled = label, 0.0, False
        self._work, self._deliver = work, deliver
        self._thread = threading.Thread(target=self._run, name="stopgrad job", daemon=True)
        self._asked, self._starting = time.monotonic(), threading.Lock()
        self._result: Any = None
        self._error: Exception | None = None

    @property
    def has_ended(self) -> bool:
        return self._thread.ident is not None and not self._thread.is_alive()

    def wait(self, seconds: float) -> bool:
        """Whether the job has ended."""
        self._asked = time.monotonic()
        with self._starting:  # two tabs may wait for one job
            if self._thread.ident is None:
                self._thread.start()
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def cancel(self) -> None:
        self.cancelled = True

    def finish(self) -> None:
        if self._error is not None:
            raise self._error
        if not self.cancelled:
            self._deliver(self._result)

    def _run(self) -> None:
        try:
            self._result = self._work(self._progress)
        except _Dropped:
            self.cancelled = True
        except Exception as error:
            self._error = error

    def _progress(self, done: int, total: int) -> None:
        if self.cancelled or time.monotonic() - self._asked > ABANDONED_AFTER:
            raise _Dropped
        self.fraction = min(done / total, 1.0) if total else 0.0

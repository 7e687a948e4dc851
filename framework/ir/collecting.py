"""Python's full garbage collections, while a large graph is built."""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_PER_FULL = 300  # collections of the middle generation; Python's own figure is 10
_USUAL_FIRST = 2000  # a higher first threshold is the program's own choice
_lock = threading.Lock()


@contextmanager
def fewer_full_collections() -> Iterator[None]:
    """Each walks every object, and finds nothing in a graph that is still growing: a quarter of a long step's time.

    The first thread to come sets the threshold, and puts it back.
    """
    if gc.get_threshold()[0] > _USUAL_FIRST or not _lock.acquire(blocking=False):
        yield
        return
    before = gc.get_threshold()
    try:
        gc.set_threshold(before[0], before[1], max(before[2], _YOUNG_PER_FULL))
        yield
    finally:
        gc.set_threshold(*before)
        _lock.release()

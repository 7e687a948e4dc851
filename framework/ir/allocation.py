"""Keep Python's cycle collector out of the way while a large graph is built."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def many_objects() -> Iterator[None]:
    """The collector would scan the growing graph again and again and free nothing, doubling the time."""
    if not gc.isenabled():  # an outer call, or another thread, will turn it on again
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()

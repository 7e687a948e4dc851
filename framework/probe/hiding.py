"""Keep our package from shadowing a module of the user's that is also called `framework`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

NAME = "framework"


def take_out() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in [*sys.modules] if name.partition(".")[0] == NAME}


@contextmanager
def replaced_by(modules: dict[str, ModuleType]) -> Iterator[None]:
    """For a while, the name means these. What is imported under it meanwhile is added to them."""
    before = take_out()
    sys.modules.update(modules)
    try:
        yield
    finally:
        modules.update(take_out())
        sys.modules.update(before)

"""Old and foreign op names, mapped onto shared kernels. Each module here is one table.

A Paddle 3 op needs no row when the catalog's own map to its 2.x name, slots and attributes is enough.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any


@dataclass(frozen=True)
class Alias:
    """`kernel` is a registered type. `names` maps the file's slots and attributes to the kernel's; None drops one."""

    kernel: str
    names: Mapping[str, str | None] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)  # used where the op does not set them
    writes_back: Mapping[str, str] = field(default_factory=dict)  # output slot -> input slot that it overwrites


@cache
def aliases() -> Mapping[str, Alias]:
    """The `ALIASES` of every table. A key is an op type, or "dialect:type" for one Paddle version alone."""
    found: dict[str, Alias] = {}
    for module in pkgutil.iter_modules(__path__):
        found.update(importlib.import_module(f"{__name__}.{module.name}").ALIASES)
    return found

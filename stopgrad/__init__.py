"""`import stopgrad` gives the very objects that `import framework` does."""

from typing import TYPE_CHECKING, Any

import framework
from framework import __all__ as __all__

if TYPE_CHECKING:
    from framework import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module 'stopgrad' has no attribute '{name}'")
    return getattr(framework, name)


def __dir__() -> list[str]:
    return sorted(framework.__all__)

"""Where in the user's code an op was made."""

from __future__ import annotations

import linecache
import os
import sys
from dataclasses import dataclass
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


@dataclass(frozen=True, slots=True)
class Source:
    """One line of the user's code. `callers` are the frames around it, outermost first."""

    file: str
    line: int
    code: str = ""
    function: str = ""
    callers: tuple[Source, ...] = ()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def calling_line() -> Source | None:
    """The innermost frame of the running stack that is not stopgrad's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    if frame is None:
        return None
    file, line = frame.f_code.co_filename, frame.f_lineno
    return Source(file, line, linecache.getline(file, line).strip(), frame.f_code.co_name)

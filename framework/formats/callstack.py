"""The user's source line, from the Python stack that Paddle stores with each op."""

from __future__ import annotations

import re
from collections.abc import Iterable

from framework.ir import Source

# Paddle 1 keeps a frame's place and its code in one string; Paddle 2 keeps them in two.
_FRAME = re.compile(r'^ *File "([^"\n]*)", line (\d{1,9})(?:, in (.*))?(?:\n(?! *File ")(.*))?', re.MULTILINE)
_LIBRARY = re.compile(
    r"(?:^|/)(?:(?:site|dist)-packages/|lib/python[\d.]+/|Lib/(?:runpy|threading|contextlib)\.py"
    r"|paddle/(?:fluid|base|nn|tensor|static|jit|optimizer|framework|utils|incubate|distributed|amp|autograd)/)"
    r"|^<(?:decorator-gen|frozen )|^(?:runpy|decorator)\.py$"
)


def source_of(entries: Iterable[str]) -> Source | None:
    """The innermost frame that is the user's own, with the user's other frames as its callers."""
    entries = [entry.rstrip("\r\n") for entry in entries]
    frames = [
        Source(file, int(line), code.strip(), function.strip())
        for file, line, function, code in _FRAME.findall("\n".join(entries))
        if not _LIBRARY.search(file.replace("\\", "/"))
    ]
    if not frames:
        return None
    if _innermost_first(entries):
        frames.reverse()
    last = frames.pop()
    return Source(last.file, last.line, last.code, last.function, tuple(frames))


def _innermost_first(entries: list[str]) -> bool:
    """Paddle 1 stores the stack upside down, so that it begins where the op was appended."""
    return "\n" in entries[0] and "framework.py" in entries[0].partition("\n")[0]

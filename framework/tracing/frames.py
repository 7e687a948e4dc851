"""Which line of the user's code is running."""

from __future__ import annotations

import linecache
import os
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from types import CodeType, FrameType
from typing import Any

import torch

from framework.ir import Source

_OWN = (os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep, os.path.dirname(torch.__file__) + os.sep)
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_TOOLS = tuple(f"-packages{os.sep}{name}{os.sep}" for name in ("numpy", "einops"))  # they are ops, not models
_MOST_CALLERS = 24


@cache
def is_users(file: str) -> bool:
    """A model from a library counts as the user's: that is where its lines are."""
    if file.startswith((*_OWN, "<frozen")) or any(tool in file for tool in _TOOLS):
        return False
    return not file.startswith(_STANDARD) or f"-packages{os.sep}" in file


class Frames:
    """Reads the stack from the running op out to the frame that made this object's `root`."""

    def __init__(self) -> None:
        self.root: FrameType | None = None
        self._sources: dict[tuple[tuple[int, int], ...], Source] = {}
        self._codes: dict[int, CodeType] = {}  # keeps the ids in the keys above from being used again

    def stack(self) -> Iterator[FrameType]:
        """Every frame, innermost first."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self.root:
            yield frame
            frame = frame.f_back

    def users(self) -> Iterator[FrameType]:
        return (frame for frame in self.stack() if is_users(frame.f_code.co_filename))

    def here(self) -> Source | None:
        frames = list(self.users())[: _MOST_CALLERS + 1]
        key = tuple((id(frame.f_code), frame.f_lineno) for frame in frames)
        if frames and key not in self._sources:
            self._codes.update({id(frame.f_code): frame.f_code for frame in frames})
            self._sources[key] = self._line(frames[0], tuple(map(self._line, frames[:0:-1])))
        return self._sources.get(key)

    def name_of(self, tensor: torch.Tensor) -> str:
        """What the user's code calls a tensor. The outermost name says most: `images` rather than `x`."""
        for frame in reversed(list(self.users())):
            for name, value in (*frame.f_locals.items(), *frame.f_globals.items()):
                if value is tensor and name.isidentifier() and name != "_":
                    return name
        return ""

    def is_literal(self, number: Any) -> bool:
        """Whether the running function spells out this number, as an int if it is one and else as a float."""
        frame, kind = next(self.users(), None), int if isinstance(number, int) else float
        constants = frame.f_code.co_consts if frame else ()
        spelled = (item for each in constants for item in (each if isinstance(each, tuple) else [each]))
        return any(type(each) is kind and each == number for each in spelled)

    def inside(self, function: str, file: str) -> bool:
        """Whether library code of that name is what the user's line called."""
        for frame in self.stack():
            if is_users(frame.f_code.co_filename):
                break
            if frame.f_code.co_name == function and frame.f_code.co_filename.endswith(file):
                return True
        return False

    def _line(self, frame: FrameType, callers: tuple[Source, ...] = ()) -> Source:
        file, line = frame.f_code.co_filename, frame.f_lineno or 0
        return Source(file, line, linecache.getline(file, line, frame.f_globals).strip(), frame.f_code.co_name, callers)

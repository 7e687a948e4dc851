"""Whose line is running: the user's first, and an installed package's second."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from types import CodeType, FrameType, FunctionType
from typing import Any

from .records import Line, Site

Send = Callable[[str, Any, Any], None]  # a table, a key and a record

_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_INSTALLED = f"-packages{os.sep}"
_TOOLS = ("torch", "paddle", "numpy", "einops")  # their lines are ops, not models
_MODELS = os.path.join("paddle", "vision", "models")
_MOST_LINES, _MOST_SITES, _LONGEST_FILE = 6, 50_000, 1 << 18
_DECORATOR = re.compile(r"wrap|^_?decorate|^inner$|^_fn$|^fun$|^__impl__$")
STAND_IN = "<watched>"
_USER, _HIDDEN = "", "-"


class Sites:
    """Numbers each distinct place, and sends it once. `own` is an installed package that counts as the user's."""

    def __init__(self, send: Send, own: str = "") -> None:
        self._send, self._own = send, own
        self.all: list[Site] = []
        self._owners: dict[str, str] = {}
        self._by_stack: dict[int, int | None] = {}
        self._by_lines: dict[tuple[Any, ...], int] = {}
        self._codes: dict[int, CodeType] = {}  # keeps the ids in the keys from being used again
        self._files: set[str] = set()

    def owner(self, file: str) -> str:
        """The installed package that a file belongs to; nothing for the user's own."""
        if file not in self._owners:
            package = file.rpartition(_INSTALLED)[2].partition(os.sep)[0].removesuffix(".py")
            if file.startswith((_OURS, "<frozen", "<eval_with_key", "<decorator-gen")):
                package = _HIDDEN
            elif _INSTALLED not in file:
                package = _HIDDEN if file.startswith(_STANDARD) else _USER
            self._owners[file] = _USER if package == self._own else package
        return self._owners[file]

    def here(self) -> int | None:
        key: list[int] = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            key += id(frame.f_code), frame.f_lasti
            frame = frame.f_back
        stack = hash(tuple(key))
        if stack not in self._by_stack:
            if len(self._by_stack) > _MOST_SITES:
                self._by_stack.clear()
            frames = [*_frames()]
            self._codes.update((id(each.f_code), each.f_code) for each in frames)
            self._by_stack[stack] = self.of((each, each.f_lineno) for each in frames)
        return self._by_stack[stack]

    def of(self, frames: Iterable[tuple[FrameType, int]]) -> int | None:
        """The site of these frames, innermost first."""
        own: list[tuple[str, int, str]] = []
        library, via = None, ""
        for frame, number in frames:
            code = frame.f_code
            owner, place = self.owner(code.co_filename), (code.co_filename, number or 0, code.co_name)
            if code.co_name == STAND_IN:
                continue
            if owner == _USER:
                own.append(place)
            elif owner != _HIDDEN and not own:
                via = via if _DECORATOR.search(code.co_name) else f"{owner}.{code.co_name}"
                library = library or (None if owner in _TOOLS and _MODELS not in code.co_filename else place)
        key = (*own[:_MOST_LINES], library, via)
        if (own or library) and key not in self._by_lines and len(self.all) < _MOST_SITES:
            self._by_lines[key] = len(self.all)
            lines = [self._line(*each) for each in own[:_MOST_LINES]]
            self.all.append(Site(lines, library and self._line(*library), via))
            self._send("sites", self._by_lines[key], self.all[-1])
        return self._by_lines.get(key)

    def inside(self, file: str) -> bool:
        """Whether code in one of the framework's files of that name is running."""
        return any(self._is_in(frame, file) for frame in _frames())

    def outside(self, file: str) -> int | None:
        """The site of the call that entered it."""
        frames = [*_frames()]
        last = max(number for number, frame in enumerate(frames) if self._is_in(frame, file))
        return self.of((frame, frame.f_lineno) for frame in frames[last:])

    def _is_in(self, frame: FrameType, file: str) -> bool:
        return frame.f_code.co_filename.endswith(file) and self.owner(frame.f_code.co_filename) in _TOOLS

    def via(self, site: int | None) -> str:
        return "" if site is None else self.all[site].via

    def users(self) -> Iterator[FrameType]:
        return (frame for frame in _frames() if self.owner(frame.f_code.co_filename) == _USER)

    def caller(self) -> FrameType | None:
        """The innermost frame that is neither ours nor another mode's."""
        return next((frame for frame in _frames() if frame.f_code.co_name != "__torch_function__"), None)

    def variables(self) -> Iterator[tuple[str, Any]]:
        """What the user's running code has names for, outermost first."""
        for frame in reversed([*self.users()]):
            yield from ((name, held) for name, held in locals_of(frame).items() if name[:1].isalpha())
            yield from ((name, held) for name, held in [*frame.f_globals.items()] if name[:1].isalpha())

    def _line(self, file: str, number: int, function: str) -> Line:
        if file not in self._files and self.owner(file) == _USER:
            self._files.add(file)
            text = "".join(linecache.getlines(file))
            self._send("sources", file, text[:_LONGEST_FILE])
            with contextlib.suppress(OSError), open(file, "rb") as stored:
                if (content := stored.read(_LONGEST_FILE)) != text.encode(errors="replace"):
                    self._send("originals", file, content.decode("latin-1"))
        return Line(file, number, linecache.getline(file, number).strip()[:500], function)


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, asking fills the dict that `locals()` returns, and that keeps their tensors alive."""
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED or {"locals", "vars"} & {*frame.f_code.co_names}:
        return {}
    held = frame.f_locals
    found = dict(held)
    if type(held) is dict and frame.f_trace is None:
        held.clear()
    return found


def is_ours(code: CodeType) -> bool:
    return code.co_filename.startswith(_OURS) or code.co_name == STAND_IN


def as_caller() -> Callable[[Any, Any, Any], Any]:
    """Makes a call from a frame that looks like the one that called into us, so that a warning names that line."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    if frame.f_code.co_name == "handle_torch_function" and frame.f_back and frame.f_back.f_back:
        frame = frame.f_back.f_back
    return FunctionType(_stand_in(frame.f_code.co_filename, frame.f_lineno or 1), frame.f_globals)


@lru_cache(maxsize=4096)
def _stand_in(file: str, line: int) -> CodeType:
    code = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
    return code.replace(co_filename=file, co_firstlineno=line, co_name=STAND_IN)


def _frames() -> Iterator[FrameType]:
    """Without ours: a frame that holds itself keeps every tensor on the stack until the next collection."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_OURS):
            yield frame
        frame = frame.f_back

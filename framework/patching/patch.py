"""A change to the user's files, as plain data and as a diff."""

from __future__ import annotations

import difflib
import io
import os
import tokenize
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Edit:
    """`text` takes the place of the lines from `start` up to `end`, which is left out. They count from 1."""

    file: str
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Patch:
    """`tried` says what was measured with it, and is empty if it has not been run. `command` would run it."""

    title: str
    edits: list[Edit]
    diff: str  # bytes that are no UTF-8 are kept as surrogates
    brief: list[str]  # the changed lines with their signs, each group under its place
    tried: str = ""
    command: str = ""

    @classmethod
    def between(cls, title: str, old: Mapping[str, bytes], new: Mapping[str, bytes], folder: str) -> Patch:
        """The diff's paths are relative to `folder`."""
        changed = [file for file in sorted(new) if new[file] != old[file]]
        edits = [edit for file in changed for edit in _edits(file, old[file], new[file])]
        diff = b"".join(line for file in changed for line in _diff(relative(file, folder), old[file], new[file]))
        brief = [line for each in edits for line in _brief(each, old[each.file], relative(each.file, folder))]
        return cls(title, edits, diff.decode("utf-8", "surrogateescape"), brief)

    @property
    def content(self) -> bytes:
        """The file for `git apply`, in the encodings and with the line ends of the files that it changes."""
        return self.diff.encode("utf-8", "surrogateescape")

    @property
    def shown(self) -> str:
        return self.content.decode("utf-8", "replace").replace("\r\n", "\n").replace("\ufeff", "").rstrip("\n")

    @property
    def status(self) -> str:
        if self.tried:
            return "tried"
        return "not tried" + f"; to try it: {self.command}" * bool(self.command)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Patch:
        return cls(**{**data, "edits": [Edit(**each) for each in data["edits"]]})


def encoding_of(content: bytes) -> str:
    """As Python reads a source file: by its BOM or its coding line."""
    return tokenize.detect_encoding(io.BytesIO(content).readline)[0]


def encoded(text: str) -> bytes:
    """A source whose bytes are not known, in the encoding that it declares."""
    try:
        return text.encode(encoding_of(text.encode("ascii", "replace")), "replace")
    except (SyntaxError, LookupError):
        return b""


def relative(file: str, folder: str) -> str:
    return os.path.relpath(file, folder or os.path.dirname(file)) if os.path.isabs(file) else file


def line_before(old: bytes, new: bytes, line: int) -> int:
    """Where a line of the new content was in the old."""
    for _, start, end, new_start, new_end in _matcher(old, new).get_opcodes():
        if new_start < line <= new_end:
            return min(start + line - new_start, end)
    return line


def _lines(content: bytes) -> list[bytes]:
    return io.BytesIO(content).readlines()


def _matcher(old: bytes, new: bytes) -> difflib.SequenceMatcher[bytes]:
    """Blind to indentation, so that a line is followed out of its block."""
    before, after = ([line.strip() for line in _lines(each)] for each in (old, new))
    return difflib.SequenceMatcher(None, before, after, False)


def _edits(file: str, old: bytes, new: bytes) -> Iterator[Edit]:
    lines, encoding = _lines(new), encoding_of(old)
    for kind, start, end, first, last in difflib.SequenceMatcher(None, _lines(old), lines, False).get_opcodes():
        if kind != "equal":
            yield Edit(file, start + 1, end + 1, b"".join(lines[first:last]).decode(encoding))


def _brief(edit: Edit, old: bytes, path: str) -> list[str]:
    """What is only added stands between the lines around it."""
    lines = ["", *old.decode(encoding_of(old)).split("\n"), ""]
    changed = [f"-{each}" for each in lines[edit.start : edit.end]]
    changed += [f"+{each}" for each in edit.text.removesuffix("\n").split("\n") if edit.text]
    if edit.start == edit.end:
        changed = [f" {lines[edit.start - 1]}", *changed, f" {lines[edit.start]}"]
    return [f"{path}:{edit.start}", *(each.rstrip() for each in changed if each.strip())]


def _diff(path: str, old: bytes, new: bytes) -> Iterator[bytes]:
    """Without git's own header, whose paths count from the top of a repository and not from where it is applied."""
    name = os.fsencode(path.replace(os.sep, "/")) + b"\t" * (" " in path)
    for line in difflib.diff_bytes(difflib.unified_diff, _lines(old), _lines(new), b"a/" + name, b"b/" + name):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"

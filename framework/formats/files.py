"""A file on disk, in an upload or in an archive, read only when it is needed."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from framework.formats.decoding import decode
from framework.formats.errors import FileError, reading
from framework.ir import limits

_HEAD = 1024


@dataclass(eq=False)
class File:
    """`name` is a relative path with forward slashes; `read(n)` gives the first n bytes."""

    name: str
    size: int
    read: Callable[[int], bytes]

    @classmethod
    def of_bytes(cls, name: str, content: bytes) -> File:
        return cls(name.replace("\\", "/"), len(content), lambda size: bytes(content[:size]))

    @classmethod
    def on_disk(cls, path: Path, name: str) -> File:
        def read(size: int) -> bytes:
            with path.open("rb") as file:
                # A run that is being watched is replaced by a longer one, perhaps since its size was taken.
                return file.read(os.fstat(file.fileno()).st_size if size == whole else size)

        with reading(str(path)):
            whole = path.stat().st_size
            if not path.is_file():  # a pipe or a device may never end
                raise FileError(str(path), "This is not a regular file. Save the program to a file and open that.")
        return cls(name, whole, read)

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.name)

    @cached_property
    def head(self) -> bytes:
        with reading(self.name):
            return self.read(min(self.size, _HEAD))[:_HEAD]

    @cached_property
    def content(self) -> bytes:
        with reading(self.name):
            limits.FILE_BYTES.check(self.size)
            return self.read(self.size)

    @cached_property
    def text(self) -> str | None:
        return decode(self.content)


def is_clutter(name: str) -> bool:
    """What operating systems and tools leave beside a user's files."""
    return name.startswith("._") or name in ("__MACOSX", "__pycache__", ".git", ".DS_Store", ".ipynb_checkpoints")


def folder_files(folder: Path) -> list[File]:
    def fail(error: OSError) -> None:
        if error.filename == str(folder):
            raise error

    files, seen = [], 0
    with reading(str(folder), "folder"):
        for parent, folders, names in os.walk(folder, onerror=fail):
            folders[:] = sorted(name for name in folders if not is_clutter(name))
            seen += len(names) + len(folders)
            limits.FILES.check(seen)
            paths = [Path(parent, name) for name in sorted(names) if not is_clutter(name)]
            files += [File.on_disk(path, path.relative_to(folder).as_posix()) for path in paths if path.is_file()]
    return files

"""The run's file while it is written. Each save replaces it whole, and the ranks of one job share it."""

from __future__ import annotations

import contextlib
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

from framework.formats import run_file
from framework.formats.errors import FileError
from framework.formats.replacing import replacing
from framework.ir import EnforceNotMet
from framework.measure.watched import RankRun, WatchedRun


class RunStore:
    def __init__(self, path: str | os.PathLike[str], is_shared: bool = False) -> None:
        self.name, self._path, self._is_shared = str(path), Path(os.path.realpath(path)), is_shared
        check_output(path)
        # What is there already is an earlier job's, unless a rank of this one writes it again.
        self._earlier = self._members()
        self.problem = ""

    def save(self, rank: RankRun, step: bytes | None) -> None:
        """A full disk must not end the training."""
        members = run_file.rank_members(rank) | ({run_file.STEP: step} if step else {})
        try:
            with self._locked():
                others = self._members()
                stale = {
                    name.partition(".")[0]
                    for name in others
                    if not name.endswith(".bin") and others[name] == self._earlier.get(name)
                }
                kept = {name: content for name, content in others.items() if name.partition(".")[0] not in stale}
                with replacing(self._path) as stream:
                    stream.write(run_file.pack(kept | members))
            self.problem = ""
        except OSError as error:
            self.problem = f"{self.name} could not be written: {error.strerror}."

    def read(self) -> WatchedRun:
        return run_file.read_run(run_file.unpack(self._path.read_bytes()))

    def _members(self) -> dict[str, bytes]:
        with contextlib.suppress(OSError, KeyError, zipfile.BadZipFile, EnforceNotMet):
            if self._is_shared:
                return run_file.unpack(self._path.read_bytes())
        return {}

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """On the folder, since the file itself is replaced."""
        if not self._is_shared:
            yield
            return
        import fcntl

        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)


def check_output(name: str | os.PathLike[str]) -> None:
    """Before a script runs, which may take long."""
    path = Path(os.path.realpath(name))
    if path.exists() and not path.is_file():
        raise FileError(str(name), "This is a folder or a device. Give the name of a file to write.")
    if not os.access(path.parent, os.W_OK):
        raise FileError(str(name), "The file cannot be written: its folder does not exist, or is read-only.")
    if path.exists() and path.stat().st_size and not _is_ours(path):
        raise FileError(str(name), "This file is not one of stopgrad's, and would be overwritten. Give another name.")


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(38)[30:] == b"stopgrad"

"""A copy of the user's folders for one trial, at their own paths below another root."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path

from framework.probe.rehearsal import Shield

_LARGEST_FILE, _MOST_BYTES, _MOST_ENTRIES = 32 << 20, 256 << 20, 5000
_SETTINGS = (".git", ".hg", "node_modules")  # no training writes there


def make_copy(root: str, folders: Iterable[str], contents: Mapping[str, bytes]) -> None:
    """Small files are copied, the shallowest first. Everything else, also above the folders, is linked.

    `contents` are files that must read exactly so.
    """
    shield, pending, seen = Shield(root), deque(folders), {os.path.realpath(root)}
    room, entries = _MOST_BYTES, _MOST_ENTRIES
    for name in os.listdir(os.sep):
        os.symlink(os.sep + name, os.path.join(root, name))
    for folder in pending:
        shield.own(root + folder)
    while pending:
        folder = pending.popleft()
        with contextlib.suppress(OSError):  # what cannot be read stays a link, and the script meets the same refusal
            real, names = os.path.realpath(folder), sorted(os.listdir(folder))
            if real in seen or len(names) > entries or "pyvenv.cfg" in names or "conda-meta" in names:
                continue
            seen.add(real)
            entries -= len(names)
            shield.own(root + folder)
            for path in (os.path.join(folder, name) for name in names if name not in _SETTINGS):
                if os.path.basename(path) == "__pycache__":
                    os.unlink(root + path)
                elif os.path.isdir(path):
                    pending.append(path)
                elif (
                    os.path.isfile(path)
                    and os.access(path, os.R_OK)
                    and os.path.getsize(path) <= min(_LARGEST_FILE, room)
                ):
                    room -= os.path.getsize(path)
                    shield.own(root + path)
    for path, content in contents.items():
        shield.own(root + path, keep=False)
        Path(root + path).unlink(missing_ok=True)  # it may be read-only
        Path(root + path).write_bytes(content)

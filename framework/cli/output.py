"""Writing a command's result."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path


def write_file(path: str, content: bytes) -> None:
    """All of it or none, so that a failure leaves an earlier file as it was."""
    target = Path(path)
    if target.exists() and not target.is_file():  # such as /dev/stdout; a folder fails here with its own message
        target.write_bytes(content)
    else:
        write_files({path: content})


def write_files(contents: Mapping[str, bytes]) -> None:
    """None is replaced until all are written. A file keeps its mode, and a link stays one."""
    with contextlib.ExitStack() as stack:
        parts = {}
        for path, content in contents.items():
            target = Path(path).resolve()
            try:
                part = parts[target] = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=target.parent)), "part")
                part.write_bytes(content)
                if target.exists():
                    shutil.copymode(target, part)
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None
        for target, part in parts.items():
            os.replace(part, target)

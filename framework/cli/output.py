"""Writing a command's result."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path


def write_file(path: str, content: bytes) -> None:
    """All of it or none, so that a failure leaves an earlier file as it was."""
    target = Path(path)
    if target.exists() and not target.is_file():  # such as /dev/stdout; a folder fails here with its own message
        target.write_bytes(content)
        return
    target = target.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            Path(scratch, "part").write_bytes(content)
            os.replace(Path(scratch, "part"), target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None

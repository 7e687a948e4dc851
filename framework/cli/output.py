"""Writing a command's result."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from framework.diagnostics.text import printable
from framework.formats.replacing import replacing
from framework.ir import InvalidArgumentError


def write_file(path: str, content: bytes) -> None:
    """All of it or none, so that a failure leaves an earlier file as it was."""
    target = Path(path)
    if target.exists() and not target.is_file():  # such as /dev/stdout; a folder fails here with its own message
        target.write_bytes(content)
    else:
        write_files({path: content})


def write_files(contents: Mapping[str, bytes]) -> None:
    """None is replaced until all are written."""
    with contextlib.ExitStack() as stack:
        for path, content in contents.items():
            stream = stack.enter_context(replacing(path))
            stream.write(content)
            stream.flush()


def refuse_to_overwrite(output: str | None, inputs: Iterable[str | os.PathLike[str] | None]) -> None:
    files = (each for each in inputs if each and os.path.isfile(each))
    if output and os.path.isfile(output) and any(os.path.samefile(each, output) for each in files):
        raise InvalidArgumentError(f"Writing {output} would overwrite one of the inputs. Give another name.")


def say_saved(what: str, path: str) -> None:
    said = f"Saved {what} as {path}, with your source's lines and paths. To open it: stopgrad app {shlex.quote(path)}"
    print(printable(said), file=sys.stderr, flush=True)

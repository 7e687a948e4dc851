"""Our saved form, `.stopgrad`: a zip of one JSON manifest and raw tensors. docs/formats.md specifies it."""

from __future__ import annotations

import io
import json
import os

from framework.formats import archives
from framework.formats.errors import FileError
from framework.formats.replacing import replacing
from framework.formats.saved_reader import ManifestReader
from framework.formats.saved_writer import MANIFEST, VERSION, write_program
from framework.ir import FormatError, Program


def to_bytes(program: Program) -> bytes:
    """The content of a `.stopgrad` file: the program, its flags and its tensors."""
    stream = io.BytesIO()
    write_program(program, stream)
    return stream.getvalue()


def save(program: Program, path: str | os.PathLike[str]) -> None:
    """Write a `.stopgrad` file. It appears whole or not at all, and a failure leaves an older file as it was."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise FileError(str(path), "This is a folder or a device. Give the name of a file to write.")
    try:
        with replacing(path) as stream:
            write_program(program, stream)
    except OSError as error:
        raise FileError(str(path), f"The file cannot be written: {error.strerror}.") from None


def read_saved(content: bytes) -> Program:
    members = {member.name: member for member in archives.zip_members(content, archives.Budget(len(content)))}
    manifest = json.loads(members[MANIFEST].read(members[MANIFEST].size))
    if manifest["version"] > VERSION:
        raise FormatError(
            f"This file is in version {manifest['version']} of the saved form, and this stopgrad reads up to "
            f"version {VERSION}. Upgrade stopgrad to open it."
        )
    return ManifestReader(members).program(manifest)

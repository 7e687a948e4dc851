"""Zip and tar archives, unpacked in memory and within the limits. Nothing is written to disk."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath

from framework.formats.errors import reading
from framework.formats.files import File, is_clutter
from framework.ir import FormatError, limits

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_COMPRESSORS = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ\x00": lzma}
_CHUNK = 1 << 22
_TOO_SMALL_TO_BE_A_BOMB = 1 << 27


def is_tar_or_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_COMPRESSORS)) or head[257:262] == b"ustar"


class Budget:
    """What has been unpacked from one input so far, nested archives included."""

    def __init__(self, packed: int) -> None:
        self.packed, self.unpacked, self.files = max(packed, 1), 0, 0

    def spend(self, size: int, files: int = 0) -> None:
        self.unpacked += size
        self.files += files
        limits.FILES.check(self.files)
        limits.UNPACKED_BYTES.check(self.unpacked)
        if self.unpacked > _TOO_SMALL_TO_BE_A_BOMB:
            limits.UNPACK_RATIO.check(self.unpacked // self.packed)


def unpack(archive: File, budget: Budget) -> list[File]:
    """An archive's files, named as if it were a folder."""
    with reading(archive.name, "archive"):
        content = archive.content
        if content.startswith(ZIP_MAGIC):
            members = zip_members(content, budget)
        else:
            compressed = content[257:262] != b"ustar"
            if compressed:
                content = _decompress(content, budget)
                if content[257:262] != b"ustar":
                    return [File.of_bytes(re.sub(r"\.(gz|bz2|xz)$", "", archive.name), content)]
                budget.unpacked -= len(content)  # counted again, member by member
            members = list(_tar_members(content, budget))
    return [
        File(f"{archive.name}/{member.name}", member.size, member.read)
        for member in members
        if not any(map(is_clutter, member.path.parts))
    ]


def zip_members(content: bytes, budget: Budget) -> list[File]:
    archive = zipfile.ZipFile(io.BytesIO(content))

    def read(member: zipfile.ZipInfo, size: int) -> bytes:
        # The other methods inflate without bound, whatever size the archive declares.
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError("This archive is encrypted or unusually compressed. Unpack it and open the folder.")
        with archive.open(member) as stream:
            return stream.read(size)

    files = []
    for member in archive.infolist():
        budget.spend(member.file_size, files=1)
        name = _inside(member.filename, is_link=stat.S_ISLNK(member.external_attr >> 16))
        if not member.is_dir():
            files.append(File(name, member.file_size, partial(read, member)))
    return files


def _tar_members(content: bytes, budget: Budget) -> Iterator[File]:
    def read(start: int, size: int) -> bytes:
        return content[start : start + size]

    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
        for member in archive:
            budget.spend(member.size, files=1)
            name = _inside(member.name, is_link=not (member.isfile() or member.isdir()) or member.issparse())
            if member.size < 0 or member.offset_data + member.size > len(content):
                raise EOFError
            if member.isfile():
                yield File(name, member.size, partial(read, member.offset_data))


def _decompress(content: bytes, budget: Budget) -> bytes:
    module = next(module for magic, module in _COMPRESSORS.items() if content.startswith(magic))
    unpacked = io.BytesIO()
    with module.open(io.BytesIO(content)) as stream:
        while chunk := stream.read(_CHUNK):
            budget.spend(len(chunk))
            unpacked.write(chunk)
    return unpacked.getvalue()


def _inside(name: str, is_link: bool) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or re.match(r"[A-Za-z]:", name):
        raise FormatError(f"The path {name!r} leaves the archive's folder. Pack the model again, with relative paths.")
    if is_link:
        raise FormatError(f"{name!r} in this archive is a link or a special file. Pack the file itself instead.")
    return str(path)

"""From a path or a set of uploads to one program with its weights."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from framework.formats import archives, arrays, printed, saved
from framework.formats.errors import FileError, reading
from framework.formats.files import File, folder_files, is_clutter
from framework.formats.kinds import Kind, binary_kind, kind_by_name, kind_of, text_kind
from framework.formats.parameters import Stored, settle_parameters
from framework.formats.pir import read_pir
from framework.formats.programdesc import read_programdesc
from framework.formats.weights import WEIGHT_KINDS, Weights, same_stem
from framework.ir import FormatError, Program, limits
from framework.ir.collecting import fewer_full_collections

if TYPE_CHECKING:
    import numpy as np

StrPath = str | os.PathLike[str]

_PROGRAM_FILES = (Kind.PIR, Kind.PROGRAMDESC, Kind.SAVED, Kind.RUN)
_PROGRAM_TEXTS = (Kind.PIR, Kind.PRINTED, Kind.TEXT)
_DEEPEST_ARCHIVE = 4
_LARGEST_STRAY_TEXT = 1 << 26


@fewer_full_collections()
def load(path: StrPath, params: StrPath | None = None) -> Program:
    """Open a program file, a folder or an archive. `params` is a further file or folder of weights."""
    path = Path(path)
    files = _at(path)
    if not (path.is_dir() and _programs(files)):  # a model's folder may still hold the archive that it came from
        files = _unpacked(files)
    file, kind = _the_program(str(path), files)
    program, stored = _read(file, kind)
    weights = Weights(program, stored or Stored())
    others = [other for other in files if other is not file]
    if not others and file.name == path.name and kind not in (Kind.SAVED, Kind.RUN):
        others = _siblings(path, file, weights)
    if params is None:
        weights.add_found(file, others)
    else:
        with suppress(FormatError):  # the weights beside the program may be the very reason for giving others
            weights.add_found(file, others)
        weights.add_given(str(params), _unpacked(_at(Path(params))))
    return _settled(file, program, stored)


def load_files(files: Mapping[str, bytes]) -> Program:
    """Open uploads, given by file name: a program and its weights, an archive, or one pasted text."""
    if not files:
        raise FormatError("No file was given. Choose a program, or paste a printed one.")
    limits.FILES.check(len(files))
    unpacked = _unpacked([File.of_bytes(name, content) for name, content in files.items()])
    file, kind = _the_program(", ".join(list(files)[:3]), unpacked)
    program, stored = _read(file, kind)
    Weights(program, stored or Stored()).add_found(file, [other for other in unpacked if other is not file])
    return _settled(file, program, stored)


def found_by_itself(path: StrPath, program: Program, other: StrPath) -> bool:
    """Whether opening `path` takes `other` for a program or for weights, without being told to."""
    path, other = Path(path).resolve(), Path(other).resolve()
    if not other.is_file():
        return False
    file = File.on_disk(other, other.name)
    if path.is_dir():
        return path in other.parents and kind_of(file) in (
            *WEIGHT_KINDS,
            *_PROGRAM_FILES,
            *_PROGRAM_TEXTS,
            Kind.ARCHIVE,
        )
    is_named = same_stem(file, File.of_bytes(path.name, b"")) or program.global_block().has_var(other.name)
    return other.parent == path.parent and is_named and binary_kind(file) in WEIGHT_KINDS


def load_arrays(path: StrPath) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` file, by name."""
    return read_arrays(File.on_disk(Path(path), str(path)).content, str(path))


def read_arrays(content: bytes, name: str) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` file's content, by name. `name` is for error messages."""
    file = File.of_bytes(name, content)
    if not content.startswith(archives.ZIP_MAGIC) or binary_kind(file) in (Kind.SAVED, Kind.TORCH):
        raise FileError(name, "This is not an .npz file. Save the arrays by name: np.savez(path, x=array).")
    with reading(name, ".npz file"):
        return arrays.read_npz(file.content, archives.Budget(file.size))


def _at(path: Path) -> list[File]:
    with reading(str(path)):
        if path.is_dir():
            return folder_files(path)
        # Paddle's own loaders take the path without its extension.
        meant = [name for suffix in (".json", ".pdmodel") if os.path.isfile(name := f"{path}{suffix}")]
        if meant and not path.exists():
            raise FileError(str(path), f"No such file. Did you mean {meant[0]}?")
    return [File.on_disk(path, path.name)]


def _siblings(path: Path, program_file: File, weights: Weights) -> list[File]:
    try:
        names = sorted(name for name in os.listdir(path.parent) if name != path.name and not is_clutter(name))
    except OSError:
        return []
    wanted = [name for name in names if same_stem(File.of_bytes(name, b""), program_file)]
    if not wanted:  # one file a tensor
        wanted = [name for name in names if name in weights.persistable]
    return [File.on_disk(path.parent / name, name) for name in wanted if (path.parent / name).is_file()]


def _unpacked(files: list[File]) -> list[File]:
    budget = archives.Budget(sum(file.size for file in files))
    plain: list[File] = []
    for _ in range(_DEEPEST_ARCHIVE + 1):
        packed: list[File] = []
        for file in files:
            (packed if binary_kind(file) is Kind.ARCHIVE else plain).append(file)
        if not packed:
            return plain
        files = [member for archive in packed for member in archives.unpack(archive, budget)]
    raise FileError(packed[0].name, "The archives are nested too deeply. Unpack them and open the folder.")


def _programs(files: list[File]) -> list[tuple[File, Kind]]:
    """The programs among several files. A log that prints one, or an example, yields to a program's own file."""
    found, texts = [], []
    for file in files:
        kind = binary_kind(file)
        if kind is None and (b'"base_code"' in file.head or kind_by_name(file) in _PROGRAM_FILES):
            kind = text_kind(file)
        if kind is Kind.PROGRAMDESC and b"\x08\x00\x10" not in file.head[:9]:
            kind = kind_by_name(file)  # among other files, a leading newline is too little to go by
        if kind in _PROGRAM_FILES:
            found.append((file, kind))
        elif kind is None and file.size <= _LARGEST_STRAY_TEXT:
            texts.append(file)
    if found:
        return found
    kinds = [(file, text_kind(file)) for file in texts]
    found = next((same for wanted in _PROGRAM_TEXTS if (same := [pair for pair in kinds if pair[1] is wanted])), [])
    return found or [(file, kind) for file, kind in kinds if kind is Kind.SCRIPT and _is_text_program(file)]


def _is_text_program(script: File) -> bool:
    """A file that calls itself one is taken at its word, so that its mistake is reported."""
    try:
        return kind_by_name(script) is Kind.TEXT or bool(_read(script, Kind.SCRIPT))
    except FormatError:
        return False


def _the_program(name: str, files: list[File]) -> tuple[File, Kind]:
    if len(files) == 1:
        return files[0], kind_of(files[0])
    found = _programs(files)
    if not found:
        raise _no_program(name, files)
    if len(found) > 1:
        found = list({file.content: (file, kind) for file, kind in reversed(found)}.values())[::-1]
    if len(found) == 2 and len({file.name.rsplit(".", 1)[0] for file, _ in found}) == 1:
        found = [pair for pair in found if pair[1] is Kind.PIR] or found  # one model, exported both ways
    if len(found) > 1:
        listed = ", ".join(file.name for file, _ in found[:4]) + (", ..." if len(found) > 4 else "")
        raise FileError(name, f"There are {len(found)} programs here ({listed}). Open one of them.")
    return found[0]


def _no_program(name: str, files: list[File]) -> FormatError:
    """Say what the most telling file is."""
    telling = (Kind.LFS_POINTER, Kind.LISTING, *WEIGHT_KINDS, Kind.TORCH, Kind.ONNX, Kind.SCRIPT)
    kinds = [(file, kind_of(file)) for file in files if file.size <= _LARGEST_STRAY_TEXT or binary_kind(file)]
    for file, kind in kinds:
        if kind_by_name(file) is Kind.PROGRAMDESC or file.path.suffix == ".json" and kind is Kind.EMPTY:
            return FileError(file.name, kind.value)
    for wanted in telling:
        for file, kind in kinds:
            if kind is wanted:
                return FileError(file.name, kind.value)
    return FileError(name, "There is no program here. Open a folder or archive with a .pdmodel, __model__ or .json.")


def _read(file: File, kind: Kind) -> tuple[Program, Stored | None]:
    """The program, and for a Paddle file what it says for itself."""
    if kind not in (*_PROGRAM_FILES, *_PROGRAM_TEXTS, Kind.SCRIPT):
        raise FileError(file.name, kind.value)
    name = file.path.name
    if kind in (Kind.TEXT, Kind.SCRIPT):  # the reader refuses a script at the first line beyond the text form
        from framework.formats.text import read_text

        with reading(file.name, Kind.TEXT.value):
            return read_text(file.text or "", name), None
    with reading(file.name, kind.value):
        if kind is Kind.SAVED:
            return saved.read_saved(file.content), None
        if kind is Kind.RUN:
            from framework.formats import run_file, run_graph  # they need numpy

            return run_graph.run_program(run_file.read_run(run_file.unpack(file.content))), None
        if kind is Kind.PIR:
            return read_pir(file.text or "", name)
        if kind is Kind.PROGRAMDESC:
            return read_programdesc(file.content, name)
        content, notes = printed.to_binary(file.text or "")
        program, stored = read_programdesc(content, f"{file.path.stem}.pdmodel")
        program.notes += notes
        return program, stored


def _settled(file: File, program: Program, stored: Stored | None) -> Program:
    if stored is None:
        return program
    with reading(file.name, "program"):
        settle_parameters(program, stored)
    parameters = program.all_parameters()
    missing = [var.name for var in parameters if var.name not in program.values]
    if 0 < len(missing) < len(parameters):
        program.notes.append(
            f"The weights lack {len(missing)} of {len(parameters)} parameters, such as {missing[0]!r}."
        )
    return program

"""What a file is, told by its content. Its name only decides what to say about a file that is unrecognisable."""

from __future__ import annotations

import io
import re
import struct
import zipfile
from enum import Enum

from framework.formats import archives, saved
from framework.formats.decoding import ENCODINGS_IN_WORDS
from framework.formats.files import File
from framework.formats.printed import START as PRINTED_START

_PROGRAM = "a Paddle program (.pdmodel, __model__ or .json)"
_CAPTURE = "record it with `stopgrad watch -o run.stopgrad train.py`, or `stopgrad capture`, and open that"
RUN_MANIFEST = "stopgrad-run.json"
_WEIGHTS_ALONE = f"weights alone, without a program. Open it together with {_PROGRAM}."


class Kind(Enum):
    """For a kind that is not a program, the value is what to tell a user who opens one as a program."""

    PROGRAMDESC = "Paddle program"
    PIR = "Paddle 3 program"
    PRINTED = "printed program"
    SAVED = "saved program"
    RUN = "watched run"
    TEXT = "text program"
    ARCHIVE = "archive"

    TENSORS = f"This file holds Paddle {_WEIGHTS_ALONE}"
    PICKLE = f"This file is a pickle, such as .pdparams: {_WEIGHTS_ALONE}"
    NPZ = f"This file holds NumPy arrays: feeds or {_WEIGHTS_ALONE}"
    NPY = f"This file is one NumPy array. Open {_PROGRAM}, and give arrays by name in an .npz."
    EMPTY = f"This file is empty. Open {_PROGRAM}."
    LISTING = (
        "This is the short listing of print(program), which leaves out too much to rebuild it; save the program with "
        "paddle.static.save(program, 'model') and open that, or in Paddle 2 paste program.to_string(True)."
    )
    SCRIPT = f"This is a Python script, and stopgrad never runs one that it opens. For PyTorch, {_CAPTURE}; for Paddle, save the program."  # noqa: E501
    TORCH = f"This is a PyTorch checkpoint (.pt), which holds no training step. Instead, {_CAPTURE}."
    SAFETENSORS = f"This is a safetensors file: {_WEIGHTS_ALONE} For a PyTorch model, {_CAPTURE}."
    ONNX = (
        f"This is an ONNX model, which says nothing about gradients. Open the original: {_PROGRAM} or a captured step."
    )
    HDF5 = f"This is an HDF5 file, such as a Keras model. Open {_PROGRAM} or a captured PyTorch step."
    LFS_POINTER = "This is a Git LFS pointer, not the file itself. Run `git lfs pull` and open it again."
    WEB_PAGE = "This is a web page, not a model. Download the raw file and open that."
    OTHER_ARCHIVE = "This is a RAR or 7z archive. Unpack it and open the folder, or pack it as .zip or .tar.gz."
    OTHER_JSON = f"This JSON is cut off or is not a Paddle 3 program. Open {_PROGRAM}."
    UNDECODABLE = (
        f"This is not a file that stopgrad reads: it is not text in {ENCODINGS_IN_WORDS}, nor {_PROGRAM}. "
        "If it is text, save it as UTF-8."
    )
    UNKNOWN = f"This is not a file that stopgrad reads. Open {_PROGRAM}, a printed program or a .stopgrad file."


_MAGIC = (
    (rb"\n[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00\x10", Kind.PROGRAMDESC),  # block 0, then its parent
    (rb"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19", Kind.TORCH),
    (rb"....\x00{4}\{", Kind.SAFETENSORS),  # the header's length, which may begin as a pickle does
    (rb"\x80[\x02-\x05]", Kind.PICKLE),
    (rb"\x00{4}[\x00-\x08]\x00{7}(?!\x00{12})", Kind.TENSORS),  # version 0, then the levels of detail
    (rb"\x93NUMPY", Kind.NPY),
    (rb"\x89HDF", Kind.HDF5),
    (rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", Kind.ONNX),
    (rb"Rar!|7z\xbc\xaf", Kind.OTHER_ARCHIVE),
    (rb"version https://git-lfs", Kind.LFS_POINTER),
)
_LISTING = re.compile(
    r'\{ // block|\(%\d+[^\n)]{0,200}\) = "?\w+\.\w|\.dtype\(\w+\)\.stop_gradient\(|\.astype\(VarType\.'
)
SCRIPT_MARKS = re.compile(
    r"^[ \t]*(?:import \w|from [\w.]+ import |def \w+\(|class \w+[(:]|#!.*python"
    r"|\w[\w, ]{0,200}=[^#\n]{0,200}?\b(?:torch|nn|F|np|numpy|paddle)\.[\w.]+\()",
    re.MULTILINE,
)
_BY_NAME = {
    ".pdmodel": Kind.PROGRAMDESC, "__model__": Kind.PROGRAMDESC, ".pdiparams": Kind.TENSORS,
    "__params__": Kind.TENSORS, ".pdparams": Kind.PICKLE, ".pdopt": Kind.PICKLE, ".npz": Kind.NPZ, ".py": Kind.SCRIPT,
    ".pt": Kind.TORCH, ".pth": Kind.TORCH, ".onnx": Kind.ONNX, ".safetensors": Kind.SAFETENSORS,
    ".stopgrad": Kind.SAVED, ".sg": Kind.TEXT,
}  # fmt: skip


def kind_by_name(file: File) -> Kind:
    return _BY_NAME.get(file.path.suffix.lower() or file.path.name, Kind.UNKNOWN)


def binary_kind(file: File) -> Kind | None:
    """The kind that a file's first bytes show; None for text, and for what only its name may explain."""
    head = file.head
    if not head:
        return Kind.EMPTY
    if head.startswith(archives.ZIP_MAGIC):
        return _zip_kind(file)
    for magic, kind in _MAGIC:
        if re.match(magic, head, re.DOTALL):
            return kind
    return Kind.ARCHIVE if archives.is_tar_or_compressed(head) else None


def text_kind(file: File) -> Kind:
    text = file.text
    if text is None:
        return _unrecognised(file)
    start = text.lstrip()[:100].lower()
    if not start:
        return Kind.EMPTY
    if start.startswith(("<!doctype html", "<html")):
        return Kind.WEB_PAGE
    if '"base_code"' in text and re.search(r'"base_code"\s*:\s*\{', text):
        return Kind.PIR
    if PRINTED_START.search(text):
        return Kind.PRINTED
    if _LISTING.search(text):
        return Kind.LISTING
    from framework.formats.text import looks_like_text_program  # it loads the op registry

    if looks_like_text_program(text):
        return Kind.TEXT
    if SCRIPT_MARKS.search(text.replace("\xa0", " ").replace("\r", "\n")) or re.search(r"(?m)^print\(", text):
        return Kind.SCRIPT
    return Kind.OTHER_JSON if start.startswith(('{"', "{\n", "{}", "[{")) else _unrecognised(file)


def _unrecognised(file: File) -> Kind:
    if file.head.startswith(b"\n") and b"\x08" in file.head[:8]:  # the start of a program, damaged or cut off
        return Kind.PROGRAMDESC
    named = kind_by_name(file)
    return Kind.UNDECODABLE if named in (Kind.UNKNOWN, Kind.TEXT) and file.text is None else named


def kind_of(file: File) -> Kind:
    return binary_kind(file) or text_kind(file)


def _zip_kind(file: File) -> Kind:
    if file.head[30:].startswith(saved.MANIFEST.encode()):
        return Kind.SAVED
    if file.head[30:].startswith(RUN_MANIFEST.encode()):
        return Kind.RUN
    if b"/data.pkl" in file.head:
        return Kind.TORCH
    try:
        names = zipfile.ZipFile(io.BytesIO(file.content)).namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError, struct.error):
        return Kind.NPZ if b".npy" in file.head[:300] else Kind.ARCHIVE  # its reader says that it is damaged
    if saved.MANIFEST in names:
        return Kind.SAVED
    return Kind.NPZ if names and all(name.endswith(".npy") for name in names) else Kind.ARCHIVE

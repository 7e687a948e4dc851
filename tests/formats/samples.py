"""Files that real Paddle wrote, and small ones built here."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from framework.formats import load_files, schema
from framework.ir import FormatError

DATA = Path(__file__).parents[1] / "data" / "formats"


def content(name):
    return (DATA / name).read_bytes()


def folder(name):
    return {path.name: path.read_bytes() for path in sorted((DATA / name).iterdir())}


def packed(name):
    """The files of an archive that tests/oracle/pack_files.py wrote, by path."""
    with tarfile.open(DATA / name) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def under(files, folder):
    return {path.removeprefix(f"{folder}/"): data for path, data in files.items() if path.startswith(f"{folder}/")}


def refusal(files):
    """The message with which these uploads are refused."""
    with pytest.raises(FormatError) as caught:
        load_files(files)
    assert str(caught.value).isprintable()
    return str(caught.value)


def flags(program):
    return {var.name: var.stop_gradient for var in program.list_vars()}


def trainable(program):
    return {var.name for var in program.all_parameters() if var.trainable}


def desc_of(name):
    return schema.messages().Program.FromString(content(name))


def attr(name, type, **fields):
    return schema.messages().Attr(name=name, type=type, **fields).SerializeToString()


def pir_of(name):
    """The document and the op list of its top block."""
    document = json.loads(content(name))
    return document, document["program"]["regions"][0]["blocks"][0]["ops"]


def as_upload(source):
    return {"upload": json.dumps(source).encode() if isinstance(source, dict) else source.SerializeToString()}


def npz(**arrays):
    stream = io.BytesIO()
    np.savez(stream, **arrays)
    return stream.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in files.items():
            archive.writestr(name if isinstance(name, zipfile.ZipInfo) else zipfile.ZipInfo(name), data, method)
    return stream.getvalue()


def tarred(files, mode="w:gz", **header):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            for field, value in header.items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()

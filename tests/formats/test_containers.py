"""Folders, archives, foreign files and the limits."""

import gzip
import os
import pickle
import stat
import subprocess
import sys
import tarfile
import zipfile

import pytest

from framework.formats import archives, load, load_files
from framework.ir import FormatError
from tests.formats.samples import DATA, content, folder, npz, refusal, tarred, zipped

FILES = folder("paddle3_export")
NESTED = {f"模型/v1/{name}": data for name, data in FILES.items()}
PDMODEL = content("paddle2_export/inference.pdmodel")


@pytest.mark.parametrize(
    "archive",
    [
        zipped(NESTED),
        zipped({**NESTED, "__MACOSX/._inference.json": b"\0\5", "README.md": b"# Model", "config.json": b"{}"}),
        zipped({"inner.tar.gz": tarred(NESTED)}),
        tarred({f"./{name}": data for name, data in FILES.items()}, "w"),
        tarred(NESTED),
        tarred(NESTED, "w:bz2"),
        tarred(NESTED, "w:xz"),
    ],
    ids=["zip", "zip with clutter", "nested", "tar", "gz", "bz2", "xz"],
)
def test_an_archive_opens_like_its_folder(archive, tmp_path):
    (tmp_path / "download").write_bytes(archive)
    want = load(DATA / "paddle3_export")
    for got in (load(tmp_path / "download"), load(tmp_path), load_files({"download": archive})):
        assert (str(got), got.values.keys()) == (str(want), want.values.keys())
    assert os.listdir(tmp_path) == ["download"]


def test_a_compressed_program_opens():
    assert load_files({"m.pdmodel.gz": gzip.compress(PDMODEL)}).origin.file_name == "m.pdmodel"


def test_a_log_a_copy_or_a_second_format_is_no_rival():
    log = content("paddle2_printed.txt")
    files = {**FILES, "train.log": log, "copy/inference.json": FILES["inference.json"], "inference.pdmodel": PDMODEL}
    assert load_files(files).dialect == "paddle3"


def test_our_text_form_opens_by_content():
    text = "x = data(shape=[4, 8])\r\nw = parameter(shape=[8, 2])\r\nloss = mean(matmul(x, w))\r\n"
    assert [var.name for var in load_files({"lesson.py": text.encode("utf-16")}).all_parameters()] == ["w"]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n", "empty"),
        (PDMODEL[:2000], "cut off"),
        (PDMODEL[:4], "cut off"),
        (FILES["inference.json"][:2000], "cut off"),
        (zipped(FILES)[:500], "cut off"),
        (tarred(FILES)[:500], "cut off"),
        (tarred(FILES, "w")[:2000], "cut off"),
        (b"import torch\nmodel = torch.nn.Linear(1, 1)\n", "Python script"),
        (zipped({"archive/data.pkl": b"\x80\x02}."}), "PyTorch checkpoint"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch checkpoint"),
        (b"\x08\x08\x12\x07pytorch\x1a\x03", "ONNX"),
        (b"\x02" + bytes(7) + b"{}", "safetensors"),
        (FILES["inference.pdiparams"], "weights alone"),
        (content("state_dicts/m.pdparams"), "weights alone"),
        (npz(x=[1.0]), "weights alone"),
        (b'{"architectures": []}', "not a Paddle 3 program"),
        (b"<!DOCTYPE html><html>", "web page"),
        (bytes(range(256)), "not a file that stopgrad reads"),
        (zipped({"a.txt": b"Dear all, see below", "b.txt": b"Thank you"}), "no program here"),
        (zipped({"a.pdmodel": PDMODEL, **FILES}), "2 programs"),
        (zipped({"../m.pdmodel": PDMODEL}), "leaves the archive's folder"),
        (zipped({"a\\..\\..\\m.pdmodel": PDMODEL}), "leaves the archive's folder"),
        (tarred({"/m.pdmodel": PDMODEL}), "leaves the archive's folder"),
        (tarred({"m": b""}, type=tarfile.SYMTYPE, linkname="other"), "link"),
        (tarred({"m": b""}, type=tarfile.LNKTYPE, linkname="other"), "link"),
        (zipped(FILES, zipfile.ZIP_BZIP2), "Unpack it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_program_is_named_for_what_it_is(data, said):
    assert said in refusal({"upload": data})


def test_a_link_in_a_zip_is_refused():
    link = zipfile.ZipInfo("m.pdmodel")
    link.external_attr = stat.S_IFLNK << 16
    assert "link" in refusal({"m.zip": zipped({link: b"other"})})


def test_archives_nest_only_so_deep():
    data = PDMODEL
    for _ in range(6):
        data = gzip.compress(data)
    assert "nested too deeply" in refusal({"m": data})


def test_paths_that_cannot_be_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, said in [
        (tmp_path / "missing", "No such file"),
        (tmp_path / "pipe", "not a regular file"),
        (tmp_path, "no program here"),
        (DATA / "paddle2_export/inference", "Did you mean .*inference.pdmodel"),
    ]:
        with pytest.raises(FormatError, match=said):
            load(path)


@pytest.mark.parametrize(
    ("limit", "value", "data"),
    [
        ("FILE_BYTES", 100, PDMODEL),
        ("OPS", 3, PDMODEL),
        ("OPS", 3, FILES["inference.json"]),
        ("BLOCK_DEPTH", 1, content("paddle2_loop_training.pdmodel")),
        ("BLOCK_DEPTH", 0, content("paddle3_cond.json")),
        ("FILES", 1, zipped(FILES)),
        ("FILES", 1, tarred(FILES)),
        ("UNPACKED_BYTES", 1000, zipped(FILES)),
        ("UNPACKED_BYTES", 1000, tarred(FILES)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_limit(limit, value, data, monkeypatch):
    monkeypatch.setenv(f"STOPGRAD_MAX_{limit}", str(value))
    assert f"STOPGRAD_MAX_{limit}" in refusal({"upload": data})


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_archive_that_is_mostly_air_is_refused(pack, monkeypatch):
    monkeypatch.setattr(archives, "_TOO_SMALL_TO_BE_A_BOMB", 1 << 20)
    assert "STOPGRAD_MAX_UNPACK_RATIO" in refusal({"upload": pack({"zeros": bytes(1 << 23)})})


def test_reading_structure_imports_neither_torch_nor_numpy():
    code = "import sys, framework.formats as f; f.load(sys.argv[1]); print({'torch', 'numpy'} & set(sys.modules))"
    command = [sys.executable, "-c", code, DATA / "paddle2_with_call_stacks.pdmodel"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "set()\n"

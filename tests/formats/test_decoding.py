import random

import pytest

from framework.formats import load_files, schema
from framework.formats.decoding import decode
from tests.formats.samples import content, refusal
from tools.schema import compile_schema

PROGRAM = "{0} = parameter(value=3.0)  # {1}\r\nloss = square({0})\r\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk"])
def test_names_come_through_each_encoding(encoding):
    program = load_files({"m.sg": PROGRAM.format("权重", "这是一个简单的模型").encode(encoding)})
    assert [var.name for var in program.all_parameters()] == ["权重"]


def test_utf_8_is_never_taken_for_another_encoding():
    draw = random.Random(0)
    for _ in range(300):
        words = ("".join(draw.choices("aé×→∂λμ²–“”ж权重模😀\xa0", k=draw.randint(1, 6))) for _ in range(2))
        text = PROGRAM.format(*words)
        assert decode(text.encode()) == text.replace("\r", "")


def test_a_log_full_of_colour_codes_is_text():
    lines = content("paddle2_printed.txt").decode().splitlines()
    log = "\n".join(f"\x1b[32m{line}\x1b[0m" for line in lines)
    assert decode(log.encode()) == log


@pytest.mark.parametrize(
    "data",
    [
        PROGRAM.format("w", "café").encode("cp1252"),
        PROGRAM.format("w", "权重").encode() + b"#\xff\n",
        PROGRAM.format("w", "x").encode() + b"# \x81\xff\n",
        PROGRAM.format("w", "x").encode("utf-16")[:-1],
    ],
)
def test_undecodable_text_is_refused_and_not_patched(data):
    assert "not text in UTF-8, UTF-16 or GBK" in refusal({"m.sg": data})


def test_the_compiled_schema_is_that_of_the_proto(tmp_path):
    compile_schema(tmp_path / "fresh")
    assert (tmp_path / "fresh").read_bytes() == schema.DESCRIPTORS.read_bytes(), "run: python -m tools.schema"


@pytest.mark.parametrize("name", ["paddle1_export/__model__", "paddle2_loop_training.pdmodel"])
def test_a_program_is_written_back_byte_for_byte(name):
    assert schema.messages().Program.FromString(content(name)).SerializeToString() == content(name)

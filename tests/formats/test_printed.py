import textwrap

import pytest

from framework.formats import load, load_files
from tests.formats.samples import DATA, content, flags, refusal, trainable

TEXT = content("paddle2_printed.txt").decode()
DETAILS = content("paddle1_printed_with_details.txt").decode()
STARTUP = 'blocks {\n  idx: 0\n  parent_idx: -1\n  ops {\n    type: "fill_constant"\n  }\n}\n'
RESAVED = {
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "gbk log": lambda text: f"开始训练\n{text}\n结束".encode("gbk"),
    "log around": lambda text: f"I0101 start {{\nINFO program: {text}\nloss: 1.2\nconfig {{\n".encode(),
    "log within": lambda text: text.replace("  ops {\n", "W0101 device.cc:21] slow\n  ops {\n").encode(),
    "timestamps": lambda text: textwrap.indent(text, "2024-01-01T10:00:00Z ").encode(),
    "quoted": lambda text: textwrap.indent(text, "> ").encode(),
    "fenced and indented": lambda text: f"```\n{textwrap.indent(text, '    ')}\n```".encode(),
    "one line": lambda text: " ".join(text.split()).encode(),
    "twice": lambda text: f"{text}\n{text}".encode(),
    "after its startup program": lambda text: (STARTUP + text).encode(),
    "paddle 3's spelling": lambda text: text.replace("LOD_T", "DENSE_T").replace("lod_tensor", "dense_tensor").encode(),
}


def test_a_printed_program_is_read_whole():
    program = load(DATA / "paddle2_printed.txt")
    assert program.dialect == "paddle2"
    assert trainable(program) == {"conv2d_0.w_0", "conv2d_0.b_0", "linear_0.w_0", "linear_0.b_0"}
    assert program.var("linear_0.w_0").shape == (32, 3)
    assert program.global_block().ops[0].attrs["dilations"] == [1, 1]


def test_details_give_paddle_1_its_flags():
    program = load_files({"pasted": DETAILS.replace("trainable: True", "trainable: False", 1).encode()})
    assert program.dialect == "paddle1"
    assert trainable(program) == {"conv2d_0.w_0", "conv2d_0.b_0", "fc_0.w_0"}
    assert program.var("x").stop_gradient


def test_with_details_a_block_starts_on_the_line_where_the_last_ends():
    text = STARTUP.rstrip() + "blocks {\n  idx: 1\n  parent_idx: 0\n}version {\n  version: 2006002\n}\n"
    program = load_files({"pasted": text.encode()})
    assert (len(program.blocks), program.dialect) == (2, "paddle2")


@pytest.mark.parametrize("text", [TEXT, DETAILS], ids=["plain", "details"])
@pytest.mark.parametrize("way", RESAVED)
def test_how_it_was_pasted_changes_nothing(text, way):
    want, got = load_files({"a": text.encode()}), load_files({"b": RESAVED[way](text)})
    assert got.origin.content == want.origin.content
    assert (got.dialect, flags(got)) == (want.dialect, flags(want))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (TEXT[:5000], "cut off"),
        (TEXT + DETAILS, "2 printed programs"),
        (TEXT.replace("FP32", "FP33"), "FP33"),
        (TEXT.replace("dims: 32\n", "dims: 3 2\n"), "dims: 3 2"),
        (content("paddle2_listing.txt").decode(), "save"),
        (content("paddle3_listing.txt").decode(), "save"),
    ],
    ids=["cut off", "two", "unknown type", "mangled field", "listing 2", "listing 3"],
)
def test_what_cannot_be_rebuilt_is_refused(text, said):
    assert said in refusal({"pasted": text.encode()})

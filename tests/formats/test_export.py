import pytest

from framework.formats import load, load_files, to_bytes, to_paddle
from framework.formats.programdesc import parse
from framework.ir import FormatError, Program
from tests.formats.samples import DATA, content, flags

PROGRAMS = [
    "paddle2_export",
    "paddle2_jit_frozen",
    "paddle2_adam",
    "paddle2_printed.txt",
    "paddle2_loop_training.pdmodel",
    "paddle3_export",
    "paddle3_adam",
    "paddle3_while.json",
    "paddle3_jit_nograd.json",
    "paddle3_without_flags.json",
]


def reopened(program):
    name, data = to_paddle(program)
    return load_files({name: data})


@pytest.mark.parametrize("name", ["paddle2_with_call_stacks.pdmodel", "paddle3_adam/m.json", "paddle3_while.json"])
def test_without_a_toggle_the_bytes_are_the_same(name):
    assert to_paddle(load(DATA / name)) == (name.rpartition("/")[2], content(name))


def test_unknown_fields_are_kept():
    unknown = b"\xa2\x06\x03new"
    program = load_files({"m.pdmodel": content("paddle2_export/inference.pdmodel") + unknown})
    program.var("x").stop_gradient = False
    assert to_paddle(program)[1].endswith(unknown)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("which", ["one parameter", "all parameters", "all results"])
def test_toggles_survive_also_when_they_look_like_an_exports(name, which):
    program = load_files({"saved": to_bytes(load(DATA / name))})
    parameters = [var for var in program.all_parameters() if var.trainable]
    results = [var for op in program.all_ops() if op.input_names for var in map(op.block.var, op.output_names)]
    for var in {"one parameter": parameters[:1], "all parameters": parameters, "all results": results}[which]:
        var.stop_gradient = True
    again = reopened(program)
    assert flags(again) == flags(program)
    assert {var.name for var in again.all_parameters()} == {var.name for var in program.all_parameters()}


def test_a_frozen_parameter_is_written_so_that_paddle_2_leaves_it_frozen():
    def written(program):
        return next(var for var in parse(to_paddle(program)[1]).blocks[0].vars if var.name == "linear_0.w_0")

    program = load(DATA / "paddle2_adam")
    program.var("linear_0.w_0").trainable = False
    assert written(program).stop_gradient and not written(program).is_parameter
    program = reopened(program)
    program.var("linear_0.w_0").trainable = True
    assert written(program).is_parameter and not written(program).stop_gradient


def test_a_printed_program_becomes_a_pdmodel():
    assert to_paddle(load(DATA / "paddle2_printed.txt"))[0] == "paddle2_printed.pdmodel"


def test_where_there_is_no_place_for_the_flag_it_says_so():
    with pytest.raises(FormatError, match="1.x files have no place"):
        to_paddle(load(DATA / "paddle1_export"))
    with pytest.raises(FormatError, match="not from a Paddle file"):
        to_paddle(Program())

import pytest

from framework import diagnose
from framework.formats import how_to_load, load, load_files, to_bytes, to_paddle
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
    forward = [op for op in program.global_block().ops if op.role == "forward" and op.input_names]
    assert all(
        var.stop_gradient == program.blocks[var.block.idx].vars[var.name].stop_gradient for var in again.list_vars()
    )
    assert flags(again).keys() >= {name for op in forward for name in op.output_names}
    assert {var.name for var in again.all_parameters()} == {var.name for var in program.all_parameters()}


@pytest.mark.parametrize(("name", "is_marked"), [("paddle2_adam", True), ("paddle2_export", False)])
def test_a_frozen_parameter_is_written_so_that_paddle_2_leaves_it_frozen(name, is_marked):
    def written(program):
        block = parse(to_paddle(program)[1]).blocks[0]
        readers = {op.type for op in block.ops for slot in op.inputs if weight in slot.arguments}
        return next(var for var in block.vars if var.name == weight), readers

    program = load(DATA / name)
    weight = next(var.name for var in program.all_parameters() if var.trainable)
    program.var(weight).trainable = False
    var, readers = written(program)
    assert var.stop_gradient and var.is_parameter == is_marked == (readers == {"assign"})
    program = reopened(program)
    program.var(weight).trainable = True
    var, readers = written(program)
    assert var.is_parameter and not var.stop_gradient and "assign" not in readers


@pytest.mark.parametrize("name", ["paddle2_adam", "paddle2_loop_training.pdmodel", "paddle3_adam"])
def test_a_toggle_leaves_out_the_training_ops_and_the_caption_says_so(name):
    program = load(DATA / name)
    assert "minimize" not in how_to_load(program)
    next(var for var in program.all_parameters() if var.trainable).trainable = False
    again = reopened(program)
    assert {op.role for op in again.all_ops()} == {"forward"} and "minimize()" in how_to_load(program)
    assert not [var.name for var in again.list_vars() if "@GRAD" in var.name or "moment" in var.name]
    assert diagnose(again).backward_ops == diagnose(program).backward_ops


def test_a_program_that_computes_with_its_gradients_cannot_carry_a_toggle():
    program = load(DATA / "paddle3_penalty.json")
    program.all_parameters()[0].trainable = False
    for function in (to_paddle, how_to_load):
        with pytest.raises(FormatError, match="computes with its own gradients"):
            function(program)


def test_the_caption_says_that_a_what_if_is_not_in_the_file():
    program = load(DATA / "paddle2_export")
    assert "what-if" not in how_to_load(program)
    program.without_grad_maker = {"relu"}
    assert "what-if is not in the file" in how_to_load(program) and "'relu'" in how_to_load(program)


def test_a_printed_program_becomes_a_pdmodel():
    assert to_paddle(load(DATA / "paddle2_printed.txt"))[0] == "paddle2_printed.pdmodel"


def test_where_there_is_no_place_for_the_flag_it_says_so():
    with pytest.raises(FormatError, match="1.x files have no place"):
        to_paddle(load(DATA / "paddle1_export"))
    with pytest.raises(FormatError, match="not from a Paddle file"):
        to_paddle(Program())

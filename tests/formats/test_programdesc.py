import math

import pytest

from framework.formats import load, load_files
from framework.formats.callstack import source_of
from framework.ir import grad_var_name
from tests.formats.samples import DATA, as_upload, attr, desc_of, refusal, trainable

EXPORT = "paddle2_export/inference.pdmodel"
LOOP = "paddle2_loop_training.pdmodel"


def test_an_export_keeps_its_ops_slots_and_names():
    program = load(DATA / EXPORT)
    ops = program.global_block().ops
    assert (ops[0].type, ops[1].type, ops[-1].type) == ("feed", "conv2d", "fetch")
    assert (ops[1].inputs["Input"], ops[1].inputs["Filter"]) == (["x"], ["conv2d_0.w_0"])
    assert (ops[1].attrs["strides"], ops[1].attrs["data_format"]) == ([1, 1], "NCHW")
    assert not {"op_role", "op_namescope", "op_callstack", "op_role_var"} & ops[1].attrs.keys()
    assert program.fetches == ops[-1].inputs["X"]
    assert (program.var("x").shape, program.var("x").dtype) == ((-1, 1, 6, 6), "float32")
    assert program.var("feed").kind == "other"


@pytest.mark.parametrize(
    ("name", "dialect"),
    [("paddle1_export/__model__", "paddle1"), (EXPORT, "paddle2"), ("paddle2_jit_frozen/m.pdmodel", "paddle2")],
)
def test_the_dialect_is_told_with_and_without_a_version(name, dialect):
    assert load(DATA / name).dialect == dialect
    desc = desc_of(name)
    desc.ClearField("version")
    desc.ClearField("op_version_map")
    assert load_files(as_upload(desc)).dialect == dialect


def test_attributes_become_plain_values():
    desc = desc_of(EXPORT)
    desc.blocks[0].ops[1].attrs.extend(
        [
            attr("longs", 11, longs=[2**40]),
            attr("double", 15, float64=math.inf),
            attr("scalar", 16, scalar={"type": 2, "i": 7}),
            attr("scalars", 17, scalars=[{"type": 1, "b": True}, {"type": 4, "c": {"r": 1, "i": 2}}]),
            attr("axis", 13, var_name=b"x"),
            attr("op_namescope", 2, s=b"/encoder/conv/"),
        ]
    )
    op = load_files(as_upload(desc)).global_block().ops[1]
    assert [op.attrs[name] for name in ("longs", "double", "scalar")] == [[2**40], math.inf, 7]
    assert op.attrs["scalars"] == [True, 1 + 2j]
    assert op.inputs["axis"] == ["x"] and "axis" not in op.attrs
    assert op.scope == "encoder/conv"


def test_ops_do_not_share_list_attributes():
    first, second = [op for op in load(DATA / "paddle2_adam").all_ops() if op.type == "transpose2"]
    first.attrs["axis"].append(2)
    assert second.attrs["axis"] == [1, 0]


def test_the_source_is_the_innermost_frame_of_the_users_own():
    source = load(DATA / "paddle2_with_call_stacks.pdmodel").global_block().ops[0].source
    assert (source.file, source.line, source.function) == ("cases.py", 177, "two_layers")
    assert source.code.startswith("hidden = paddle.matmul(")
    assert [str(caller) for caller in source.callers] == ["record.py:146", "record.py:86", "cases.py:249"]


def test_paddle_1_stores_its_stack_upside_down():
    source = source_of(
        [
            '  File "C:\\Python\\Lib\\site-packages\\paddle\\fluid\\framework.py", line 9, in append_op\n    op()\n',
            '  File "net.py", line 5, in build\n    fc(x)\n',
            '  File "train.py", line 2, in <module>\n    build()\n',
        ]
    )
    assert (str(source), source.code, str(source.callers[0])) == ("net.py:5", "fc(x)", "train.py:2")


@pytest.mark.parametrize("name", ["paddle1_training_checkpoint", "paddle2_adam"])
def test_a_training_program_has_roles_a_loss_and_links(name):
    program = load(DATA / name)
    assert program.loss == "mean_0.tmp_0"
    assert program.global_block().ops[-1].role == "optimize"
    grad_ops = [op for op in program.all_ops() if op.type.endswith("_grad")]
    assert len(grad_ops) > 5
    for op in grad_ops:
        assert (op.role, op.type) == ("backward", f"{op.forward.type}_grad")
        assert any(read.startswith(grad_var_name(out)) for out in op.forward.output_names for read in op.input_names)
    assert not [var for var in program.all_parameters() if "learning_rate" in var.name or "moment" in var.name]


def test_control_flow_grad_ops_are_linked():
    program = load(DATA / LOOP)
    linked = {op.blocks: op.forward.blocks for op in program.all_ops() if op.blocks and op.role == "backward"}
    assert linked == {(4,): (1,), (5,): (3,), (6,): (2,)}


def test_a_file_without_flags_gets_paddles_defaults():
    program = load_files(as_upload(desc_of("paddle2_jit_frozen/m.pdmodel")))
    assert program.var("x").stop_gradient and not program.var(program.fetches[0]).stop_gradient
    assert {"linear_0.w_0", "batch_norm1d_0.w_0"} <= trainable(program)
    assert not {"batch_norm1d_0.w_1", "batch_norm1d_0.w_2"} & trainable(program)
    assert "no stop_gradient flags" in program.notes[0]


def test_the_info_file_of_jit_save_tells_frozen_weights_and_buffers():
    program = load(DATA / "paddle2_jit_frozen/m.pdmodel")
    assert trainable(program) == {"batch_norm1d_0.w_0", "batch_norm1d_0.b_0", "linear_1.w_0", "linear_1.b_0"}
    assert not program.var("eager_tmp_7").is_parameter


def own_parent(desc):
    desc.blocks[1].parent_idx = 2


def missing_parent(desc):
    desc.blocks[1].parent_idx = 70


def runs_its_own_block(desc):
    desc.blocks[2].ops[0].attrs.append(attr("sub_block", 8, block_idx=1))


def runs_a_missing_block(desc):
    desc.blocks[0].ops[0].attrs.append(attr("sub_block", 8, block_idx=-1))


def dangling_name(desc):
    desc.blocks[0].ops[0].inputs[0].arguments[:] = ["no\nwhere"]


def cyclic_dataflow(desc):
    desc.blocks[0].ops[0].inputs[0].arguments[:] = ["mean_0.tmp_0"]


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (own_parent, "its own ancestor"),
        (missing_parent, "block 70, which does not exist"),
        (runs_its_own_block, "blocks are cyclic"),
        (runs_a_missing_block, "block -1, which does not exist"),
        (dangling_name, "'no\\nwhere', which is never declared"),
        (cyclic_dataflow, "computes 'mean_0.tmp_0' from itself"),
    ],
)
def test_a_program_that_does_not_hold_together_is_refused(damage, said):
    desc = desc_of(LOOP)
    damage(desc)
    assert said in refusal(as_upload(desc))


def test_a_feed_may_be_updated_in_place():
    desc = desc_of(LOOP)
    desc.blocks[0].ops[0].outputs[0].arguments[:] = ["x"]
    assert load_files(as_upload(desc)).global_block().ops[0].output_names == ["x"]

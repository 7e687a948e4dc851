import json
import math

import pytest

from framework.formats import load, load_files
from tests.formats.samples import DATA, as_upload, content, pir_of, refusal, trainable

EXPORT = "paddle3_export/inference.json"
WEIGHTS = {"batch_norm1d_0.w_0", "batch_norm1d_0.b_0", "linear_0.w_0", "linear_0.b_0", "linear_1.w_0", "linear_1.b_0"}


def only(program, op_type):
    (op,) = [op for op in program.all_ops() if op.type == op_type]
    return op


def test_values_get_names_and_operands_get_slots():
    program = load(DATA / EXPORT)
    conv = only(program, "pd_op.conv2d")
    assert (conv.inputs, conv.outputs) == ({"input": ["x"], "filter": ["conv2d_0.w_0"]}, {"out": ["conv2d_6"]})
    assert (conv.scope, conv.attrs["strides"]) == ("Sequential/Conv2D", [1, 1])
    assert not {"struct_name", "stop_gradient"} & conv.attrs.keys()
    assert (program.dialect, program.fetches) == ("paddle3", ["fetch_name_0"])
    assert program.var("x").stop_gradient and not program.var("fetch_name_0").persistable
    assert program.var("conv2d_6").shape == (-1, 2, 4, 4)


def test_control_flow_has_blocks_and_arguments():
    loop = load(DATA / "paddle3_while.json")
    op = only(loop, "pd_op.while")
    assert op.inputs == {"cond": ["less_than_7"], "inputs": ["full_5", "matmul_4"]}
    assert (op.blocks, loop.blocks[1].args, loop.blocks[1].parent_idx) == ((1,), ["arg_1", "arg_2"], 0)
    assert loop.blocks[1].ops[-1].inputs == {"inputs": ["less_than_14", "scale_11", "tanh_13"]}
    assert only(load(DATA / "paddle3_cond.json"), "pd_op.if").blocks == (1, 2)


def test_a_training_program_has_roles_a_loss_and_links():
    program = load(DATA / "paddle3_adam")
    assert program.loss == only(program, "pd_op.mean").outputs["out"][0]
    assert {op.role for op in program.all_ops() if op.type in ("pd_op.adam_", "pd_op.sqrt")} == {"optimize"}
    grad_ops = [op for op in program.all_ops() if op.type.endswith("_grad")]
    assert [op.type for op in grad_ops] == [op.forward.type.rstrip("_") + "_grad" for op in grad_ops]
    positions = [op.forward.index for op in grad_ops]
    assert positions == sorted(set(positions), reverse=True)
    assert trainable(program) == WEIGHTS
    assert program.var(only(program, "pd_op.concat").inputs["x"][0]).kind == "list"


def test_ops_after_a_gradient_penaltys_grad_ops_stay_forward():
    program = load(DATA / "paddle3_penalty.json")
    assert (only(program, "pd_op.mean").role, program.loss) == ("forward", None)
    assert only(program, "pd_op.tanh_grad").forward is only(program, "pd_op.tanh")
    assert only(program, "pd_op.sum").attrs["dtype"] is None


def test_nan_and_infinity_are_read():
    values = [op.attrs["value"] for op in load(DATA / "paddle3_adam").all_ops() if op.type == "pd_op.full"]
    assert math.inf in values and any(map(math.isnan, values))


@pytest.mark.parametrize("name", ["paddle3_jit_nograd.json", "paddle3_jit_allfrozen.json"])
def test_flags_that_exporting_set_are_cleared(name):
    program = load(DATA / name)
    assert trainable(program) >= WEIGHTS and "batch_norm1d_0.w_1" not in trainable(program)
    assert not program.var("fetch_name_0").stop_gradient
    assert "were cleared" in program.notes[0]


def test_flags_that_the_author_set_are_kept():
    frozen, detached = load(DATA / "paddle3_jit_frozen.json"), load(DATA / "paddle3_jit_detach.json")
    assert trainable(frozen) == WEIGHTS - {"linear_0.w_0", "linear_0.b_0"}
    assert detached.var(only(detached, "pd_op.share_data_").output_names[0]).stop_gradient
    assert frozen.notes == detached.notes == []


def test_a_file_saved_without_flags_gets_paddles_defaults():
    program = load(DATA / "paddle3_without_flags.json")
    assert trainable(program) == WEIGHTS and program.var("x").stop_gradient


def test_other_releases_may_give_an_op_other_operands():
    document, ops = pir_of("paddle3_cond.json")
    document["base_code"]["version"] = 1
    ops[-2]["I"].pop()
    ops[4]["#"] = "3.my_op"
    program = load_files(as_upload(document))
    assert program.global_block().ops[-2].inputs == {"x": ["if_10"], "axis": []}
    assert only(program, "custom_op.my_op").inputs == {"inputs": ["x", "w"]}


def test_shadow_output_is_a_fetch():
    document, ops = pir_of(EXPORT)
    name = {"N": "output_name", "AT": {"#": "0.a_str", "D": "logits"}}
    ops[-1] = {"#": "0.shadow_output", "A": [name], "I": ops[-1]["I"], "O": []}
    program = load_files(as_upload(document))
    assert (program.fetches, program.var("logits").shape) == (["logits"], (-1, 3))


def test_a_name_in_the_file_wins_over_one_made_up():
    program = load_files({"upload": content(EXPORT).replace(b"fetch_name_0", b"relu_10")})
    assert program.fetches == ["relu_10"] != only(program, "pd_op.relu").output_names


def test_layout_key_order_and_log_lines_change_nothing():
    document, _ = pir_of(EXPORT)
    text = json.dumps({"program": document["program"], "base_code": document["base_code"]}, indent=2)
    program = load_files({"log.txt": f"config {{}}\n{text}\ndone\n".replace("\n", "\r\n").encode("utf-16")})
    assert str(program) == str(load(DATA / EXPORT))


@pytest.mark.parametrize("spelling", [{"parse_int": float}, {"parse_float": lambda text: int(float(text))}])
def test_whole_numbers_may_gain_or_lose_their_point(spelling):
    want = load(DATA / "paddle3_while.json")
    got = load_files(as_upload(json.loads(content("paddle3_while.json"), **spelling)))
    assert str(got) == str(want)
    assert repr([op.attrs for op in got.all_ops()]) == repr([op.attrs for op in want.all_ops()])


def test_a_flag_in_quotes_is_not_taken_for_true():
    document, ops = pir_of("paddle3_while.json")
    ops[0]["OA"] = ["1", "0", "1"]
    assert "'w_in' are not 0 or 1" in refusal(as_upload(document))


@pytest.mark.parametrize("value", [13, 11, 999], ids=["later", "inside a branch", "nowhere"])
def test_a_value_must_be_defined_before_it_is_read(value):
    document, ops = pir_of("paddle3_cond.json")
    ops[-1 if value == 11 else 4]["I"][0]["%"] = value
    assert f"reads value {value}, which no earlier op defines" in refusal(as_upload(document))

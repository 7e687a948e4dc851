import json
import subprocess
import sys
from importlib.resources import files

import pytest

from framework.dialects import OWN, PADDLE2
from framework.ir import Dialect, InvalidArgumentError
from framework.ops import catalog

DIALECTS = ("paddle1", "paddle2", "paddle3")


@pytest.mark.parametrize(
    ("dialect", "gradient", "op_types"),
    [
        ("paddle1", "maker", "mul conv2d while conditional_block relu_grad"),
        ("paddle1", "empty", "range arg_max diag_embed fill_constant sgd feed fetch"),
        ("paddle1", "missing", "dequantize gather_tree tanh_grad gelu_grad"),
        ("paddle2", "maker", "matmul_v2 while round tanh_grad tanh_grad_grad"),
        ("paddle2", "maker", "silu_grad"),  # Has only a composite maker.
        ("paddle2", "empty", "range arg_max diag_embed greater_than adam c_allreduce_sum"),
        ("paddle2", "missing", "dequantize gelu_grad while_grad"),
        ("paddle3", "maker", "pd_op.matmul pd_op.batch_norm_ pd_op.tanh_grad pd_op.add_n pd_op.expand"),
        ("paddle3", "maker", "builtin.combine builtin.split builtin.slice pd_op.if pd_op.while pd_op.fetch"),
        ("paddle3", "maker", "builtin.shadow_output"),  # A result of to_static, as a fetch is of an export.
        ("paddle3", "empty", "pd_op.arange pd_op.argmax pd_op.diag_embed pd_op.full_like pd_op.adam_"),
        ("paddle3", "empty", "pd_op.data pd_op.feed builtin.parameter builtin.constant cf.yield"),
        ("paddle3", "missing", "pd_op.fc pd_op.gelu_grad pd_op.fused_conv2d_add_act"),
    ],
)
def test_each_release_answers_for_itself(dialect, gradient, op_types):
    found = {op_type: catalog.entries(dialect)[op_type].gradient for op_type in op_types.split()}
    assert found == dict.fromkeys(found, gradient)


@pytest.mark.parametrize(
    ("dialect", "op_type", "grad_inputs", "grad_outputs"),
    [
        ("paddle1", "while", "X", "Out"),
        ("paddle2", "while", "X", "Out"),
        ("paddle2", "conditional_block", "Input", "Out"),
        ("paddle2", "py_func", "X", "Out"),
        ("paddle2", "batch_norm", "X Scale Bias", "Y"),
        ("paddle2", "softmax_with_cross_entropy", "Logits", "Loss"),
        ("paddle2", "top_k_v2", "X", "Out"),
        ("paddle2", "tanh_grad", "Out Out@GRAD", "X@GRAD"),
        ("paddle2", "arg_max", "", ""),
        ("paddle3", "pd_op.gather", "x", "out"),
        ("paddle3", "pd_op.batch_norm_", "x scale bias", "out"),
        ("paddle3", "pd_op.cross_entropy_with_softmax", "input", "loss"),
        ("paddle3", "pd_op.array_read", "array", "out"),
        ("paddle3", "pd_op.fetch", "x", "out"),
    ],
)
def test_which_slots_carry_gradients(dialect, op_type, grad_inputs, grad_outputs):
    entry = catalog.entries(dialect)[op_type]
    assert (entry.grad_inputs, entry.grad_outputs) == (set(grad_inputs.split()), set(grad_outputs.split()))


def test_slots_are_unknown_without_a_maker():
    entry = catalog.entries("paddle2")["dequantize"]
    assert (entry.grad_inputs, entry.grad_outputs) == (None, None)


@pytest.mark.parametrize(
    ("op_type", "slots"),
    [
        ("shape", {"Input"}),
        ("fill_any_like", {"X"}),
        ("fill_constant_batch_size_like", {"Input"}),
        ("pd_op.full_like", {"x"}),
        ("pd_op.shape64", {"input"}),
        ("as_strided", set()),
        ("pd_op.matmul", set()),
    ],
)
def test_inputs_read_only_for_their_shape(op_type, slots):
    assert catalog.find(op_type, OWN).shape_inputs == slots


def test_attribute_defaults_include_the_extra_ones():
    attrs = catalog.entries("paddle2")["batch_norm"].attrs
    assert (attrs["epsilon"], attrs["data_layout"], attrs["fuse_with_relu"]) == (1e-5, "NCHW", False)
    assert "op_role" not in attrs


def test_pir_operands_include_mutable_attributes():
    assert catalog.entries("paddle3")["pd_op.reshape"].inputs == ("x", "shape")


@pytest.mark.parametrize(
    ("op_type", "legacy_type", "names"),
    [
        ("pd_op.matmul", "matmul_v2", {"x": "X", "out": "Out", "transpose_x": "trans_x"}),
        ("pd_op.sum", "reduce_sum", {"axis": "dim"}),
        ("pd_op.add_n", "sum", {"inputs": "X"}),
        ("pd_op.embedding", "lookup_table_v2", {"x": "Ids", "weight": "W"}),
        ("pd_op.transpose", "transpose2", {"perm": "axis"}),
        ("pd_op.flatten", "flatten_contiguous_range", {"x": "X"}),
        ("pd_op.batch_norm_", "batch_norm", {"out": "Y"}),
        ("pd_op.tanh_grad", "tanh_grad", {"out_grad": "Out@GRAD"}),
    ],
)
def test_pir_ops_know_their_paddle2_names(op_type, legacy_type, names):
    entry = catalog.entries("paddle3")[op_type]
    assert entry.legacy_type == legacy_type
    assert names.items() <= entry.legacy_names.items()


@pytest.mark.parametrize(
    ("op_type", "dialect", "answered_by"),
    [
        ("relu", "paddle1", "paddle1"),
        ("relu", "stopgrad", "paddle2"),
        ("relu", "paddle3", "paddle2"),
        ("matmul_v2", "paddle1", "paddle2"),
        ("split_ids", "paddle2", "paddle1"),
        ("pd_op.relu", "stopgrad", "paddle3"),
    ],
)
def test_find_takes_the_nearest_catalog(op_type, dialect, answered_by):
    assert catalog.find(op_type, Dialect.named(dialect)).catalog == answered_by


def test_an_op_of_gpu_builds_is_answered_in_paddle2_names():
    entry = catalog.find("sync_batch_norm", PADDLE2)
    assert (entry.type, entry.grad_inputs, entry.grad_outputs) == ("sync_batch_norm", {"X", "Scale", "Bias"}, {"Y"})


def test_a_custom_op_is_in_no_catalog():
    assert catalog.find("custom_relu", PADDLE2) is None


def test_an_unknown_dialect_is_named():
    with pytest.raises(InvalidArgumentError, match="paddle4"):
        Dialect.named("paddle4")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_entry_names_only_its_own_slots(dialect):
    for entry in catalog.entries(dialect).values():
        assert (entry.grad_inputs or set()) | entry.shape_inputs <= set(entry.inputs), entry.type
        assert (entry.grad_outputs or set()) <= set(entry.outputs), entry.type


@pytest.mark.parametrize("dialect", ["paddle1", "paddle2"])
def test_every_legacy_maker_answered(dialect):
    makers = [entry for entry in catalog.entries(dialect).values() if entry.gradient == "maker"]
    assert len(makers) > 250
    assert [entry.type for entry in makers if entry.grad_inputs is None] == []


@pytest.mark.parametrize("dialect", DIALECTS)
def test_files_hold_one_op_a_line_in_order(dialect):
    lines = files(catalog).joinpath(f"{dialect}.json").read_text().splitlines()[1:-1]
    op_types = [op_type for line in lines for op_type in json.loads("{" + line.rstrip(",") + "}")]
    assert op_types == sorted(catalog.entries(dialect))


def test_looking_up_an_op_imports_neither_torch_nor_paddle():
    script = (
        "import sys; from framework.ops import catalog; from framework.dialects import PADDLE2; catalog.find('custom', PADDLE2);"
        "print({'torch', 'paddle'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"

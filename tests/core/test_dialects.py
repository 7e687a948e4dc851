import copy
import pickle

import pytest
import torch

import framework
from framework.dialects import PADDLE1, PADDLE2, PADDLE3, TORCH
from framework.ir.capture import Capture
from framework.ops import catalog
from framework.ops.meaning import Meaning, meanings_of
from framework.ops.pytorch.allowed import ALLOWED
from framework.ops.registry import registry
from tests.core.building import text


def codes(program):
    return [each.code for each in framework.diagnose(program).findings]


def test_a_dialect_still_answers_to_its_name_and_survives_copying():
    program = framework.Program("paddle3")
    assert program.dialect is PADDLE3 and program.dialect == "paddle3" != framework.Program().dialect
    assert pickle.loads(pickle.dumps(program)).dialect is copy.deepcopy(program).dialect is PADDLE3
    assert f"{PADDLE3}" == "paddle3" and {"paddle3": 1}[PADDLE3]


@pytest.mark.parametrize(
    ("dialect", "type", "before_a_constant", "before_a_weight"),
    [
        (PADDLE1, "range", [], ["non-differentiable"]),
        (PADDLE2, "dequantize", ["missing-grad-maker"], ["missing-grad-maker"]),
        (PADDLE3, "dequantize", [], ["missing-grad-maker"]),
    ],
)
def test_the_raising_rule(dialect, type, before_a_constant, before_a_weight):
    for trains, wanted in ((False, before_a_constant), (True, before_a_weight)):
        program = framework.Program(dialect)
        block = program.global_block()
        w, head = block.create_parameter("w", shape=[1], trainable=trains), block.create_parameter("head", shape=[1])
        out, loss = (block.create_var(name, "float32", [1]) for name in ("out", "loss"))
        slots = ("Start", "Out") if type == "range" else ("Input", "Output")
        block.append_op(type, {slots[0]: w}, {slots[1]: out})
        block.append_op("elementwise_add", {"X": out, "Y": head}, {"Out": loss})
        assert codes(program) == wanted


def test_being_captured_and_being_pytorch_are_different_questions():
    def report(dialect, capture):
        program = text("w = parameter(shape=[2])\nx = data(shape=[2])\nloss = mean(x)")
        program.dialect, program.capture = dialect, capture
        found = framework.diagnose(program)
        return [each.code for each in found.findings], "no optimizer was captured" in str(found)

    assert report(TORCH, Capture()) == report(PADDLE3, Capture()) == (["loss-has-no-gradient"], True)
    assert report(TORCH, None) == report(PADDLE3, None) == (["unused-parameter"], False)


def test_every_meaning_names_a_real_op():
    kinds = {kind for meaning in Meaning for kind in meaning.value.split()}
    kinds -= catalog.entries(PADDLE2).keys() | {type.removeprefix("pd_op.") for type in catalog.entries(PADDLE3)}
    others = {kind for kind in kinds - registry().keys() - ALLOWED if not hasattr(torch.nn.functional, kind)}
    assert others == {"update", "overwrite", "window"}  # a capture and a run make these up


@pytest.mark.parametrize("kind", ["gelu", "leaky_relu", "lerp", "prior_box", "truncated_gaussian_random"])
def test_an_op_has_no_meaning_for_being_spelled_like_another(kind):
    assert not meanings_of(kind)


def test_the_grad_op_of_a_captured_op_can_be_appended_by_hand():
    weight = torch.tensor([2.0, 3.0], requires_grad=True)
    program = framework.capture(None, lambda: weight.prod())
    block = program.global_block()
    (desc,), _ = framework.get_grad_op_desc(block.ops[0])
    for name in ("loss", "weight"):
        block.create_var(framework.grad_var_name(name), "float32")
    assert block.append_op(desc.type, desc.inputs, desc.outputs, desc.attrs).attrs == {}
    (found,) = framework.Executor().run(program, {"loss@GRAD": 1.0}, ["weight@GRAD"])
    assert found.tolist() == [3, 2]


def test_a_gradient_that_we_append_to_a_paddle_3_program_can_be_differentiated():
    program = framework.Program(PADDLE3)
    block = program.global_block()
    x, y = (block.create_var(name=name, shape=(), dtype="float32") for name in "xy")
    block.append_op("pd_op.tanh", {"x": [x]}, {"out": [y]})
    (curvature,) = framework.gradients(framework.gradients(y, x), x)
    (found,) = framework.Executor().run(program, {"x": torch.tensor(0.5)}, [curvature])
    assert float(found) == pytest.approx(-0.72686, abs=1e-5)

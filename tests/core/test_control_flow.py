from pathlib import Path

import numpy as np
import pytest
import torch

import framework
from framework.measure.experiments import check_gradient
from tests.core.building import analysed, parameter_gradients, run

PROGRAMS = Path(__file__).parents[1] / "data/programs"
START = np.array([0.3, -0.2, 0.9])


def corpus(name):
    return framework.load(next((PROGRAMS / name).glob("program.*")))


def feed_of(name):
    return dict(np.load(PROGRAMS / name / "inputs.npz"))


def loop(times, body):
    """h = START; `times` times h = body(h * w); loss = sum(h). As in Paddle 2, the body writes the outer h."""
    program = framework.Program()
    outer, inner = program.global_block(), program.create_block()
    outer.create_parameter("w", "float64", value=START + 1)
    outer.create_parameter("start", "float64", value=START)

    def add(block, type, out, attrs=None, dtype="float64", **inputs):
        var = block.find_var(out) or block.create_var(out, dtype)
        extra = {"Mask": block.create_var("mask", "uint8")} if type == "dropout" else {}
        block.append_op(type, inputs, {"Out": var, **extra}, attrs)

    add(outer, "assign", "h", X="start")
    add(outer, "fill_constant", "i", {"value": 0, "dtype": "int64"}, "int64")
    add(outer, "fill_constant", "n", {"value": times, "dtype": "int64"}, "int64")
    add(outer, "less_than", "go", dtype="bool", X="i", Y="n")
    add(inner, "elementwise_mul", "product", X="h", Y="w")
    add(inner, body, "h", {"dropout_prob": 0.2} if body == "dropout" else {}, X="product")
    add(inner, "increment", "i", X="i")
    add(inner, "less_than", "go", X="i", Y="n")
    outer.append_op("while", {"Condition": "go", "X": ["h", "w"]}, {"Out": ["h"]}, {"sub_block": inner})
    add(outer, "reduce_sum", "loss", {"reduce_all": True}, X="h")
    return program


def in_torch(times):
    w, start = torch.tensor(START + 1, requires_grad=True), torch.tensor(START, requires_grad=True)
    h = start
    for _ in range(times):
        h = (h * w).sin()
    return h.sum() + 0 * w.sum(), w, start


@pytest.mark.parametrize("times", [0, 1, 4])
def test_a_loops_gradients_are_torchs(times):
    loss, w, start = in_torch(times)
    loss.backward()
    ours = parameter_gradients(loop(times, "sin"))
    np.testing.assert_allclose([ours["w"], ours["start"]], [w.grad, start.grad])


def test_a_loops_grad_op_holds_a_block_of_grad_ops():
    program = loop(2, "sin")
    framework.append_backward(program.var("loss"))
    (op,) = [op for op in program.all_ops() if op.type == "while_grad"]
    block = program.blocks[op.blocks[0]]
    assert block.parent_idx == 1 and {"sin_grad", "elementwise_mul_grad"} <= {op.type for op in block.ops}


def test_second_order_through_a_loop():
    program = loop(3, "sin")
    (slope,) = framework.gradients(program.var("loss"), program.var("start"))
    (curvature,) = framework.gradients(slope, program.var("w"))
    loss, w, start = in_torch(3)
    (expected,) = torch.autograd.grad(torch.autograd.grad(loss, start, create_graph=True)[0].sum(), w)
    np.testing.assert_allclose(run(program, curvature)[0], expected)


def test_the_backward_pass_sees_the_dropout_masks_of_the_forward_pass():
    assert check_gradient(analysed(loop(3, "dropout")).reach, "w").agrees


def test_a_stop_inside_a_loop_is_blamed_there_and_repaired():
    program = loop(2, "sin")
    program.var("product").stop_gradient = True
    (finding,) = framework.diagnose(program).findings
    assert (finding.op.block, finding.op.type, finding.parameters) == (1, "elementwise_mul", ["w"])
    assert finding.fix.unstop == ["product"]


def test_an_endless_loop_is_ended_at_the_limit(monkeypatch):
    monkeypatch.setenv("STOPGRAD_MAX_LOOP_ITERATIONS", "50")
    with pytest.raises(framework.ResourceExhaustedError, match="loop iterations"):
        run(loop(10**9, "sin"), "loss")


@pytest.mark.parametrize("version", ["paddle2", "paddle3"])
def test_a_branch_that_did_not_run_is_no_finding_but_is_mentioned(version):
    report = framework.diagnose(corpus(f"{version}/flow_cond"), feed=feed_of(f"{version}/flow_cond"))
    assert not report.findings and "'other'" in report.skipped[0].reason


@pytest.mark.parametrize("name", ["paddle2/flow_while", "paddle3/flow_while", "paddle3/flow_cond"])
def test_a_program_with_grad_blocks_is_saved_and_runs_again(name, tmp_path):
    program, expected = corpus(name), np.load(PROGRAMS / name / "expected.npz")
    framework.append_backward(program.var(framework.diagnose(program).loss))
    framework.save(program, tmp_path / "saved")
    (gradient,) = run(framework.load(tmp_path / "saved"), "w@GRAD", **feed_of(name))
    np.testing.assert_allclose(gradient, expected["w@GRAD"], atol=1e-6)


@pytest.mark.parametrize("version", ["paddle2", "paddle3"])
def test_a_second_derivative_that_paddle_lacks_is_refused(version):
    program = corpus(f"{version}/fault_second_order")
    with pytest.raises(framework.GradOpMakerNotRegistered, match="gelu_grad's GradOpMaker"):
        framework.append_backward(program.var(framework.diagnose(program).loss))


def test_paddles_detach_is_a_stop_that_can_be_toggled():
    program = framework.load(PROGRAMS.parent / "formats/paddle3_jit_detach.json")
    (finding,) = framework.diagnose(program).findings
    assert finding.code == "gradient-blocked" and "Remove the detach()" in finding.fix.code
    for name in finding.fix.unstop:
        program.var(name).stop_gradient = False
    assert not framework.diagnose(program).findings
    with pytest.raises(framework.FormatError, match="no flag in a Paddle file can undo"):
        framework.formats.to_paddle(program)

import numpy as np
import pytest
import torch

import framework
from framework import grad_var_name, layers
from framework.backward.graph import Graph
from framework.diagnostics.engine import diagnose_graph
from tests.core.building import parameter_gradients, run, text


def test_a_variable_read_three_times_gets_the_sum_of_its_partial_gradients():
    program = text("w = parameter(value=[3.0])\nloss = total(w * w + w)")
    assert parameter_gradients(program)["w"] == pytest.approx([7.0])
    (total,) = [op for op in program.global_block().ops if op.type == "sum"]
    assert len(total.inputs["X"]) == 3 and total.outputs["Out"] == ["w@GRAD"]


def test_grad_ops_link_to_their_forward_ops():
    program = text("w = parameter(shape=[2])\nloss = mean(tanh(w))")
    framework.append_backward(program.var("loss"))
    tanh, mean, *backward = program.global_block().ops
    assert [(op.type, op.forward) for op in backward] == [
        ("fill_constant", None),
        ("mean_grad", mean),
        ("tanh_grad", tanh),
    ]


def test_an_overwritten_variable_keeps_the_version_that_each_grad_op_needs():
    program = text(
        "w = parameter(value=[2.0])\nh = w * w\nmultiply(h, w, outputs=[h])\nmultiply(h, w, outputs=[h])\nloss = total(h)"
    )
    assert parameter_gradients(program)["w"] == pytest.approx([4 * 2.0**3])
    assert run(program, "loss")[0] == pytest.approx(16.0)


@pytest.mark.parametrize("no_grad", ["b", "b@GRAD"])
def test_no_grad_set_and_parameter_list(no_grad):
    source = "a = parameter(shape=[2])\nb = parameter(shape=[2])\nloss = mean(a * b)"
    assert [p.name for p, _ in framework.append_backward(text(source).var("loss"), no_grad_set=[no_grad])] == ["a"]
    assert [p.name for p, _ in framework.append_backward(text(source).var("loss"), parameter_list=["b"])] == ["b"]


def test_a_second_backward_pass_gets_fresh_names_and_the_same_numbers():
    program = text("w = parameter(value=[1.0, 2.0])\nloss = total(w * w)")
    (_, first), (_, second) = (framework.append_backward(program.var("loss"))[0] for _ in range(2))
    assert first.name == grad_var_name("w") != second.name
    np.testing.assert_allclose(run(program, first, second), [[2, 4], [2, 4]])


def test_a_backward_pass_after_an_optimizer_sees_the_weights_before_the_update():
    program = text("w = parameter(value=[3.0])\nloss = total(w * w)")
    framework.SGD(1.0).minimize(program.var("loss"))
    assert parameter_gradients(program)["w"] == pytest.approx([6.0])


def test_an_unused_output_needs_no_gradient():
    program = text("w = parameter(value=[1.0, 2.0, 3.0])\na, b, c = split(w, num=3)\nloss = total(a * c)")
    assert parameter_gradients(program)["w"] == pytest.approx([3, 0, 1])


def test_get_grad_op_desc_is_ready_for_append_op():
    program = text("a = parameter(value=[2.0])\nb = parameter(value=[5.0])\nc = a * b")
    block = program.global_block()
    (desc,), grad_to_var = framework.get_grad_op_desc(block.ops[0], no_grad_set={"b"})
    assert grad_to_var == {"a@GRAD": "a"}
    for name in ("a@GRAD", "c@GRAD"):
        block.create_var(name=name, dtype="float32")
    block.append_op(type=desc.type, inputs=desc.inputs, outputs=desc.outputs, attrs=desc.attrs)
    assert run(program, "a@GRAD", **{"c@GRAD": [3.0]})[0] == pytest.approx([15.0])


def test_the_default_maker_keeps_everything_and_an_own_maker_only_what_it_needs():
    sin, tanh, greater = text("w = parameter(shape=[2])\na = sin(w)\nb = tanh(w)\nc = a > b").global_block().ops
    assert set(framework.get_grad_op_desc(sin)[0][0].inputs) == {"X", "Out", "Out@GRAD"}
    assert set(framework.get_grad_op_desc(tanh)[0][0].inputs) == {"Out", "Out@GRAD"}
    assert framework.get_grad_op_desc(greater) == ([], {})


@pytest.mark.parametrize("op", ["tanh", "sin", "sigmoid", "exp", "square"])
def test_derivatives_up_to_the_fourth_order_match_torch(op):
    with framework.program_guard(framework.Program()) as program:
        x = layers.data(value=[0.3, -0.7], dtype="float64", stop_gradient=False)
        orders = [getattr(layers, op)(layers.multiply(x, x))]
        for _ in range(4):
            orders += framework.gradients(orders[-1], x)
    leaf = torch.tensor([0.3, -0.7], dtype=torch.float64, requires_grad=True)
    expected = [getattr(torch, op)(leaf * leaf)]
    for _ in range(4):
        expected += torch.autograd.grad(expected[-1].sum(), leaf, create_graph=True)
    np.testing.assert_allclose(run(program, *orders), [each.detach() for each in expected], rtol=1e-9)


def test_gradients_takes_seeds_and_intermediate_inputs_and_gives_none_for_the_unreached():
    program = text(
        "x = data(value=[2.0])\nu = data(value=[1.0], stop_gradient=False)\nh = x * 3.0\ny = h * h\ns = data(value=[10.0])"
    )
    dh, du = framework.gradients([program.var("y")], [program.var("h"), program.var("u")], [program.var("s")])
    assert du is None
    assert run(program, dh)[0] == pytest.approx([120.0])


def test_a_name_instead_of_a_variable_is_refused():
    with pytest.raises(framework.InvalidArgumentError, match="block.var"):
        framework.append_backward("loss")


def test_a_chain_of_100_000_ops_needs_no_recursion():
    program = framework.Program()
    block = program.global_block()
    last = block.create_parameter("w", shape=(1,))
    for index in range(100_000):
        out = block.create_var(f"v{index}", "float32", (1,))
        block.append_op("tanh", {"X": last}, {"Out": out})
        last = out
    block.var("v10").stop_gradient = True
    (finding,) = diagnose_graph(Graph(program), why_no_run="structure is enough here").report.findings
    assert finding.fix.unstop == ["v10"]
    block.var("v10").stop_gradient = False
    assert len(framework.append_backward(last)) == 1 and len(block.ops) == 200_001


def test_a_loss_whose_declared_shape_is_wrong_still_gets_the_right_gradient():
    program = text("w = parameter(shape=[3])\nloss = w * 2.0")
    program.var("loss").shape = (1,)
    assert parameter_gradients(program)["w"].tolist() == [2, 2, 2]

import numpy as np
import pytest

import framework
from tests.core.building import text, transformer_xl

MESSAGE = (
    "Operator range's GradOpMaker has not been registered.\n"
    "Please check whether range_op has grad_op.\n"
    "If not, please set stop_gradient to True for its input and output variables using var.stop_gradient=True."
)


@pytest.fixture
def model():
    with framework.program_guard(framework.Program()):
        loss, positions = transformer_xl()
    for name in next(op for op in loss.block.ops if op.type == "range").input_names:
        loss.block.var(name).stop_gradient = False
    return loss, positions


@pytest.mark.parametrize(
    "backward", [framework.append_backward, framework.SGD(0.1).minimize, framework.Adam().minimize]
)
def test_the_error_names_the_op_its_variables_and_the_users_line(model, backward):
    loss, _ = model
    before = str(loss.block.program), list(loss.block.vars), dict(loss.block.program.values)
    with pytest.raises(framework.GradOpMakerNotRegistered) as caught:
        backward(loss)
    op = caught.value.op
    assert str(caught.value).startswith(MESSAGE)
    assert op.source.code.endswith("# the line that is blamed")
    assert f"building.py:{op.source.line}" in str(caught.value)
    assert all(name in str(caught.value) for name in [*op.input_names, "positions"])
    assert (str(loss.block.program), list(loss.block.vars), loss.block.program.values) == before


@pytest.mark.parametrize("inputs_too", [False, True])
def test_stopping_the_output_clears_it_and_the_model_trains(model, inputs_too):
    loss, positions = model
    positions.stop_gradient = True
    for name in next(op for op in loss.block.ops if op.type == "range").input_names * inputs_too:
        loss.block.var(name).stop_gradient = True
    _, pairs = framework.Adam(0.05).minimize(loss)
    assert {parameter.name for parameter, _ in pairs} == {"table", "q", "k", "v", "head"}
    ids = np.random.default_rng(0).integers(0, 7, (2, 6))
    feed = {"ids": ids, "label": np.roll(ids, 1, 1)[..., None]}
    losses = [framework.Executor().run(loss.block.program, feed, [loss])[0] for _ in range(40)]
    assert losses[-1] < 0.2 * losses[0]


def test_stopping_only_the_inputs_does_not_clear_it():
    program = text("w = parameter(shape=[3])\nloss = mean(range(0.0, 3.0) * w)")  # constants are stopped
    with pytest.raises(framework.GradOpMakerNotRegistered):
        framework.append_backward(program.var("loss"))


@pytest.mark.parametrize(
    "use",
    ["w", "stop_gradient(sin(p)) * w", "cast(p > 1.0, 'float32') * w", "full_like(p, value=2.0) * w"],
    ids=["off the path", "stopped later", "behind a comparison", "only its shape"],
)
def test_no_error_where_the_path_ends_before_the_op(use):
    program = text(f"w = parameter(shape=[3])\np = range(0.0, 3.0)\nloss = mean({use})")
    assert [parameter.name for parameter, _ in framework.append_backward(program.var("loss"))] == ["w"]


def test_no_grad_set_clears_it_without_setting_the_flag(model):
    loss, positions = model
    assert len(framework.append_backward(loss, no_grad_set={"positions"})) == 5
    assert not positions.stop_gradient


def test_get_grad_op_desc_raises_it_too(model):
    with pytest.raises(framework.GradOpMakerNotRegistered, match="range_op"):
        framework.get_grad_op_desc(next(op for op in model[0].block.ops if op.type == "range"))

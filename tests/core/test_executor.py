import weakref

import numpy as np
import pytest
import torch

import framework
from framework import layers
from framework.runtime.executor import Run
from tests.core.building import DEVICES, run, text


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "ours, theirs",
    [
        (framework.SGD(0.1), lambda p: torch.optim.SGD(p, 0.1)),
        (framework.Adam(0.01), lambda p: torch.optim.Adam(p, 0.01)),
    ],
)
def test_an_mlp_trains_step_for_step_as_in_torch(ours, theirs, device):
    draw = np.random.default_rng(0)
    x, y, w1, w2 = (draw.normal(size=shape).astype("float32") for shape in [(8, 4), (8, 2), (4, 6), (6, 2)])
    with framework.program_guard(framework.Program()) as program:
        hidden = layers.relu(layers.matmul(layers.data([-1, 4], name="x"), layers.parameter(value=w1)))
        error = layers.subtract(layers.matmul(hidden, layers.parameter(value=w2)), layers.data([-1, 2], name="y"))
        loss = layers.mean(layers.square(error))
        ours.minimize(loss)
    weights = [torch.tensor(each, requires_grad=True) for each in (w1, w2)]
    optimizer, executor = theirs(weights), framework.Executor(device)
    for _ in range(10):
        expected = ((torch.tensor(x) @ weights[0]).relu() @ weights[1] - torch.tensor(y)).square().mean()
        optimizer.zero_grad()
        expected.backward()
        optimizer.step()
        assert executor.run(program, {"x": x, "y": y}, [loss])[0] == pytest.approx(expected.item(), rel=1e-4)


def test_a_siamese_net_trains():
    program = text("""
        left = data(shape=[4, 6], init="normal")
        right = data(shape=[4, 6], init="normal")
        w = parameter(shape=[6, 3])
        loss = mean(squared_l2_distance(tanh(left @ w), tanh(right @ w)))
    """)
    framework.SGD(0.1).minimize(program.var("loss"))
    losses = [run(program, "loss")[0] for _ in range(50)]
    assert losses[-1] < 0.1 * losses[0]


def test_a_fed_parameter_stays_set_and_shares_no_memory_with_the_caller():
    program, value = text("w = parameter(shape=[2])\nout = identity(w)"), np.array([1, 2], "float32")
    (first,) = run(program, "out", w=value)
    value[:] = first[:] = 0
    assert run(program, "out")[0].tolist() == [1, 2]


def test_a_scope_keeps_training_away_from_the_program():
    program, scope = text("w = parameter(value=[1.0])\nloss = total(w * w)"), framework.Scope()
    framework.SGD(0.25).minimize(program.var("loss"))
    assert [framework.Executor().run(program, None, ["loss"], scope)[0] for _ in range(2)] == [1.0, 0.25]
    assert program.values["w"] == [1.0]


def test_a_failed_run_changes_no_weight():
    program = text("w = parameter(value=[1.0])\nloss = total(w * w)\nx = data(shape=[3])")
    framework.SGD(0.25).minimize(program.var("loss"))
    with framework.program_guard(program):
        layers.reshape(program.var("x"), [2])
    with pytest.raises(framework.InvalidArgumentError):
        run(program, x=[1.0, 2.0, 3.0])
    assert program.values["w"] == [1.0]


def test_feeds_take_the_declared_dtype_whatever_their_layout():
    program = text("x = data(shape=[2])\nout = x * 2.0")
    for value in ([1, 2], np.array([2.0, 1.0])[::-1], np.array([1, 2], ">f4"), torch.tensor([1.0, 2.0])):
        (out,) = run(program, "out", x=value)
        assert out.dtype == "float32" and out.tolist() == [2, 4]


@pytest.mark.parametrize(
    "feed, error, message",
    [
        ({"ids": [0], "X": [1.0]}, framework.NotFoundError, "'x' has no value"),
        ({"ids": [0], "x": "abc"}, framework.InvalidArgumentError, "not an array of numbers"),
        ({"ids": [0.5], "x": [1.0]}, framework.InvalidArgumentError, "fractions"),
        ({"ids": [0], "x": [1.0], "w": [1.0]}, framework.InvalidArgumentError, r"has shape \[2\]"),
        ({"ids": [5], "x": [1.0]}, framework.InvalidArgumentError, r"model.sg:4, op 0 \(gather\)"),
    ],
)
def test_a_bad_feed_gets_an_error_that_names_it(feed, error, message):
    program = text(
        "x = data(shape=[1])\nids = data(shape=[1], dtype='int64')\nw = parameter(shape=[2])\nout = gather(w, ids) * x"
    )
    with pytest.raises(error, match=message):
        run(program, "out", **feed)


@pytest.mark.parametrize(
    "inputs, outputs, attrs, error, message",
    [
        ({"X": "x"}, {"Out": "out"}, {}, framework.NotFoundError, r"variable\(Y\) cannot be found in scope"),
        (
            {"X": ["x", "x"], "Y": "x"},
            {"Out": "out"},
            {},
            framework.InvalidArgumentError,
            "one variable. But received 2",
        ),
        ({"X": "x", "Y": "x", "Z": "x"}, {"Out": "out"}, {}, framework.InvalidArgumentError, "no input Z"),
        ({"X": "x", "Y": "x"}, {}, {}, framework.NotFoundError, r"variable\(Out\)"),
        ({"X": "x", "Y": "x"}, {"Out": "out"}, {"axes": 1}, framework.InvalidArgumentError, "no attribute axes"),
    ],
)
def test_every_op_is_checked_against_its_proto(inputs, outputs, attrs, error, message):
    program = framework.Program()
    block = program.global_block()
    for name in ("x", "out"):
        block.create_var(name, "float32")
    block.append_op("elementwise_add", inputs, outputs, attrs)
    with pytest.raises(error, match=message):
        run(program, x=[1.0])
    assert [each.severity for each in framework.diagnose(program).diagnostics] == ["error"]


def test_all_ops_without_a_kernel_are_listed_before_anything_runs():
    program = text("x = data(shape=[1])\nloss = custom_op('first', custom_op('second', custom_op('second', x)))")
    with pytest.raises(framework.UnimplementedError, match=r"second \(2 ops\), first"):
        run(program, "loss")


def test_use_prune_runs_only_what_the_fetch_needs():
    program = text("x = data(value=[1.0])\nlabel = data(shape=[1])\nout = x * 2.0\nloss = out - label")
    assert framework.Executor().run(program, fetch_list=["out"], use_prune=True)[0] == [2.0]


def test_tensors_are_freed_after_their_last_use_or_when_only_their_shape_is_needed():
    program = text("w = parameter(shape=[64])\nh = w\nfor i in repeat(20):\n    h = h + w\nloss = mean(h)")
    ((_, gradient),) = framework.append_backward(program.var("loss"))
    alive, most = weakref.WeakSet(), []

    def watch(step, read, values):
        if step.op.role == "forward":
            alive.update(values[name].untyped_storage() for name in step.writes)
        most.append(len(alive))

    Run(program, program.global_block().ops, [gradient.name], torch.device("cpu"))({}, {}, observer=watch)
    assert max(most) == 2


def test_dropout_draws_anew_in_each_run():
    program, executor = text("x = data(shape=[200], init='ones')\nout = dropout(x)"), framework.Executor()
    assert not np.array_equal(*(executor.run(program, fetch_list=["out"])[0] for _ in range(2)))


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has CUDA")
@pytest.mark.parametrize("place", [framework.CUDAPlace(0), "cuda"])
def test_a_missing_gpu_is_explained(place):
    with pytest.raises(framework.InvalidArgumentError, match="CUDA is not available: torch"):
        framework.Executor(place)


def test_an_executor_sees_edits_between_runs():
    program, executor = text("x = data(value=[1.0])\ny = data(value=[5.0])\nout = x * 2.0"), framework.Executor()
    (op,) = program.global_block().ops
    seen = [executor.run(program, fetch_list=["out"])[0] for _ in range(2)]
    op.attrs["scale"] = 3.0
    seen += executor.run(program, fetch_list=["out"])
    op.inputs["X"][0] = "y"
    seen += executor.run(program, fetch_list=["out"])
    assert [value.item() for value in seen] == [2, 2, 3, 15]

"""From its third run on inputs of one shape, a program is repeated as a routine. Nothing but the time may differ."""

import numpy as np
import pytest

import framework
from framework.runtime.random_values import fill_random
from framework.runtime.routine import Routine
from tests.core.building import text
from tests.core.test_control_flow import PROGRAMS


@pytest.fixture
def repeats(monkeypatch):
    done, repeat = [], Routine.repeat
    monkeypatch.setattr(Routine, "repeat", lambda *arguments: done.append(repeat(*arguments)) or done[-1])
    return done


@pytest.mark.parametrize(
    "folder", sorted(PROGRAMS.glob("*/model_*")), ids=lambda each: f"{each.parent.name}/{each.name}"
)
def test_a_routine_gives_the_gradients_of_the_general_runner(folder, monkeypatch):
    def five_runs():
        program = framework.load(next(folder.glob("program.*")))
        fill_random(program)
        loss = program.var(framework.diagnose(program).loss)
        fetches, executor = [loss, *(pair[1] for pair in framework.append_backward(loss))], framework.Executor()
        return [executor.run(program, fetch_list=fetches) for _ in range(5)]

    quick = five_runs()
    monkeypatch.setattr("framework.runtime.executor.can_repeat", lambda instructions: False)
    np.testing.assert_equal(quick, five_runs())


def test_it_draws_anew_and_sees_weights_that_are_changed_in_place(repeats):
    program, executor = (
        text("w = parameter(shape=[64], init='ones')\nloss = total(dropout(w, dropout_prob=0.5))"),
        framework.Executor(),
    )
    assert len({float(executor.run(program, fetch_list="loss")[0]) for _ in range(8)}) > 3 and len(repeats) == 6
    program.values["w"][:] = 0
    assert executor.run(program, fetch_list="loss")[0] == 0


def test_a_shape_that_follows_the_data_and_an_error_go_back_to_the_runner(repeats):
    program = text(
        "x = data(shape=[3])\nids = data(shape=[1], dtype='int64')\nloss = total(gather(masked_select(x, x > 0), ids))"
    )
    executor = framework.Executor()

    def run(x, ids):
        return executor.run(program, {"x": np.array(x, "float32"), "ids": np.array(ids)}, "loss")[0]

    assert [run([1, -2, 3], [1]) for _ in range(3)] == [3, 3, 3] and run([1, 2, 3], [1]) == 2
    with pytest.raises(framework.InvalidArgumentError, match=r"must be in \[.*received 2"):
        run([1, -2, 3], [2])
    assert repeats[1] < repeats[2] < repeats[0]

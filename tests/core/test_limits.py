import time

import pytest

import framework
from framework.backward.graph import Graph
from framework.diagnostics import isolated
from framework.runtime import random_values, worker
from tests.core.building import run, text


@pytest.mark.parametrize(
    "expression",
    [
        "column @ row",
        "tanh(broadcast_to(row, [1000000, 1000000]))",
        "full(shape=[1000000, 1000000], value=1.0)",
        "range(0.0, 1.0, 1e-12)",
        "tile(row, [1000000, 1])",
        "one_hot(cast(row, 'int64'), depth=1000000)",
        "resize_nearest(reshape(row, [1, 1, 1000, 1000]), scale=[1000.0, 1000.0])",
        "masked_select(row, row > 0.5) * column",
    ],
)
def test_a_run_past_the_memory_limit_is_refused_before_it_allocates(expression):
    program = text(
        f"column = data(shape=[1000000, 1], init='ones')\nrow = data(shape=[1, 1000000], init='ones')\nout = {expression}"
    )
    with pytest.raises(framework.ResourceExhaustedError, match="STOPGRAD_MAX_RUN_BYTES"):
        run(program, "out")


def test_the_estimate_counts_what_the_backward_pass_keeps(monkeypatch):
    program = text("w = parameter(shape=[4000000])\nh = w\nfor i in repeat(30):\n    h = tanh(h)\nloss = mean(h)")
    monkeypatch.setenv("STOPGRAD_MAX_RUN_BYTES", str(200 << 20))
    assert abs(run(program, "loss")[0]) < 0.1
    framework.append_backward(program.var("loss"))
    with pytest.raises(framework.ResourceExhaustedError):
        run(program, "loss")
    assert "STOPGRAD_MAX_RUN_BYTES" in framework.diagnose(program).skipped[0].reason


def test_too_many_ops_are_refused(monkeypatch):
    program = text("w = parameter(shape=[1])\nloss = tanh(tanh(tanh(w)))")
    monkeypatch.setenv("STOPGRAD_MAX_OPS", "2")
    with pytest.raises(framework.FormatError, match="ops in a program is 2"):
        framework.diagnose(program)


def test_a_large_run_gives_the_same_report_from_a_child_process(monkeypatch):
    program = text(
        "x = data(shape=[3000, 1], init='normal')\nw = parameter(shape=[1, 3000])\nloss = mean(relu(x @ w - 99.0))"
    )
    monkeypatch.setattr(isolated, "IN_PROCESS_BYTES", 1 << 20)
    there, here = isolated.diagnose_graph(Graph(program)), framework.diagnose(program)
    assert there.analysis.rerun is None and there.report.numbers == here.numbers and there.analysis.gradient_of
    assert there.report.to_dict() == here.to_dict() and there.report.findings[0].code == "dead-gradient"


def greedy(progress):
    return len(bytearray(8 << 30))


def endless(progress):
    while True:
        progress(1, 2)
        time.sleep(0.01)


@pytest.fixture
def child_imports_tests(monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))


def test_a_child_that_runs_out_of_memory_leaves_its_parent_running(monkeypatch, child_imports_tests):
    monkeypatch.setenv("STOPGRAD_MAX_RUN_BYTES", "1000")
    with pytest.raises(framework.ResourceExhaustedError, match="ran out of memory"):
        worker.run_isolated(greedy)


def test_a_child_is_cancelled_once_it_has_reported_progress(child_imports_tests):
    def progress(*state):
        if state == (1, 2):
            raise InterruptedError

    with pytest.raises(InterruptedError):
        worker.run_isolated(endless, progress=progress)


def test_made_up_values_may_not_take_most_of_the_free_memory(monkeypatch):
    monkeypatch.setattr(random_values, "_free_bytes", lambda: 100 << 20)
    with pytest.raises(framework.FormatError, match="half of the 104,857,600"):
        text("x = data(shape=[5000, 5000], init='normal')\nloss = mean(x)")
    program = text("x = data(shape=[5000, 5000])\nloss = mean(x)")
    with pytest.raises(framework.ResourceExhaustedError, match="has free"):
        random_values.fill_random(program)
    assert not program.values

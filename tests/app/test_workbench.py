import io
import threading

import numpy as np
import pytest
from panels import opening, saving

from framework import NotFoundError
from framework.formats import load_files
from framework.ir import FormatError
from framework.teaching.lessons import lessons
from framework.workbench import add_values, edit, job, train, use_random
from framework.workbench import bench as workbench
from framework.workbench.bench import Workbench
from framework.workbench.job import Job
from tests.app.programs import DATA, detached_step


def settled(bench):
    while not bench.collect(60) or bench.job:
        pass
    return bench


def opened(name):
    return settled(Workbench(lessons()[name].program(), name, lessons()[name]))


def codes(bench):
    return [each.code for each in bench.report.findings]


def test_the_structure_is_there_before_anything_runs():
    bench = Workbench(lessons()["nan_where"].program(), "nan_where")
    assert bench.report.numbers is None and bench.report.skipped[0].reason == "not run yet"
    assert codes(settled(bench)) == ["nan-gradient"]


def test_undo_and_reset_restore_inherited_flags_too():
    bench = opened("paddle2_dequantize")
    bench.toggle("dequantized")
    assert ("bad", "'encoder' now gets no gradient.") in bench.what_changed()
    bench.toggle("head")
    bench.reset()
    assert bench.flags() == {} and codes(bench) == ["missing-grad-maker"]
    bench.undo()
    assert bench.flags() == {"dequantized": True, "head": True}
    bench.undo()
    bench.undo()
    bench.undo()
    assert bench.flags() == {} and not bench.program.var("dequantized").stop_gradient


def test_a_finding_that_was_not_looked_for_is_not_called_cleared():
    bench = opened("nan_where")
    bench.runs_unasked = False
    bench.toggle("greater_than.2")
    assert bench.what_changed() == [("neutral", "No parameter gained or lost a gradient.")]


def test_a_large_program_runs_only_on_request(monkeypatch):
    monkeypatch.setattr(workbench, "SMALL_OPS", 2)
    bench = opened("chain_rule")
    assert bench.report.numbers is None
    bench.run()
    assert settled(bench).report.parameters["w"].norm == 8
    bench.toggle("x")
    assert bench.job is None


def test_toggling_a_captured_detach_runs_again():
    bench = settled(Workbench(load_files({"step.stopgrad": detached_step()}), "step"))
    (finding,) = bench.report.findings
    assert bench.report.parameters["encoder.weight"].norm is None
    bench.toggle(finding.fix.origins[0])
    assert settled(bench).report.parameters["encoder.weight"].norm > 0 and codes(bench) == []


def test_random_values_are_marked_until_real_ones_replace_them():
    folder = DATA / "paddle2_export"
    bench = Workbench(load_files({"m": (folder / "inference.pdmodel").read_bytes()}), "m")
    weights = {*bench.report.parameters}
    assert weights < {*bench.without_value}
    use_random(bench)
    assert settled(bench).diagnosis.analysis.finite and weights < bench.program.random_values
    bench.toggle(min(weights))
    add_values(bench, {"inference.pdiparams": (folder / "inference.pdiparams").read_bytes()})
    assert weights.isdisjoint(bench.program.random_values) and bench.flags() == {min(weights): True}


def test_arrays_of_another_program_are_refused():
    bench = opened("range")
    with pytest.raises(NotFoundError, match="no value for the program's inputs: 'w'"):
        add_values(bench, {"other.npz": (DATA / "paddle2_arrays.npz").read_bytes()})


def test_the_saved_form_keeps_the_toggles_and_the_chosen_loss():
    bench = opened("dead_term")
    bench.toggle("penalty")
    bench.choose_loss("fit")
    again = load_files({"saved": saving.saved_form(bench)})
    assert again.loss == "fit" and not again.var("penalty").stop_gradient
    assert bench.program.loss == "loss"


def test_an_edit_keeps_the_toggles_and_a_mistake_keeps_the_program():
    bench = opened("range")
    bench.toggle("positions")
    edit(bench, bench.typed.replace("sin", "cos"))
    assert bench.edited and codes(bench) == [] and "cos_grad" not in bench.report.backward_ops
    program = bench.program
    edit(bench, bench.typed.replace("cos", "lambda"))
    assert bench.version.draft.line == 2 and bench.program is program
    edit(bench, lessons()["range"].code)
    assert not bench.edited and bench.version.draft is None


def test_what_if_range_had_no_grad_maker():
    bench = opened("paddle1_transformer_xl")
    bench.assume_no_grad_maker(["range"])
    assert codes(bench) == ["missing-grad-maker"]
    bench.assume_no_grad_maker([])
    assert codes(bench) == []


def test_training_compares_with_a_version_that_cannot_train():
    bench = opened("range")
    bench.toggle("positions")
    train(bench, 10, 0.1)
    curves = {each.name: each.losses for each in settled(bench).now.curves}
    assert curves["before the last toggle"] == "Operator range's GradOpMaker has not been registered."
    assert len(curves["now"]) == 10 and curves["now"][-1] < curves["now"][0]


def test_a_run_past_the_memory_limit_is_a_reason_and_no_crash(monkeypatch):
    monkeypatch.setenv("STOPGRAD_MAX_RUN_BYTES", "100000000")
    text = b"w = parameter(shape=[1])\nloss = mean(fill_constant(shape=[100000, 100000], value=1.0) * w)"
    bench = settled(Workbench(load_files({"big.sg": text}), "big.sg"))
    assert "STOPGRAD_MAX_RUN_BYTES" in bench.report.skipped[0].reason


def stepping_job(delivered):
    go = threading.Event()

    def work(progress):
        progress(1, 4)
        go.wait(60)
        progress(2, 4)
        return "done"

    running = Job("Working", work, delivered.append)
    while running.fraction == 0:
        running.wait(0.01)
    return running, go


@pytest.mark.parametrize("ending", ["finished", "cancelled", "abandoned"])
def test_only_a_job_that_is_still_wanted_delivers(ending, monkeypatch):
    delivered = []
    running, go = stepping_job(delivered)
    if ending == "cancelled":
        running.cancel()
    if ending == "abandoned":
        monkeypatch.setattr(job, "ABANDONED_AFTER", -1)
    go.set()
    assert running.wait(60)
    running.finish()
    assert (delivered, running.fraction) == ((["done"], 0.5) if ending == "finished" else ([], 0.25))


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def test_values_for_the_open_program_are_taken_or_refused_for_their_own_fault():
    content = (lessons()["paddle2_dequantize"].path / "program.pdmodel").read_bytes()
    bench = Workbench(load_files({"program.pdmodel": content}), "program.pdmodel")
    fitting = npz(encoder=np.ones((4, 4), "float32"))
    for files, complaint in (
        ({"a.npz": npz(encoder=np.ones((7, 7), "float32"))}, r"do not fit the open program.*7, 7"),
        ({"a.npz": npz(stranger=np.ones(2))}, "names no weight or feed of the open program"),
        ({"program.pdmodel": content[:900], "a.npz": fitting}, "cut off"),
    ):
        with pytest.raises(FormatError, match=complaint):
            opening.open_files(bench, files)
    assert not bench.program.values
    opening.open_files(bench, {"a.npz": fitting})
    assert [*bench.program.values] == ["encoder"]


def test_an_edit_keeps_given_values_while_they_fit():
    text = "x = data(shape=[2])\nk = data(value=3.0)\nw = parameter(shape=[2])\nloss = mean(k * x * w)"
    bench = Workbench(load_files({"a.sg": text.encode()}), "a.sg")
    add_values(bench, {"a.npz": npz(x=np.ones(2, "float32"), w=np.full(2, 2, "float32"))})
    edit(bench, text.replace("3.0", "5.0"))
    assert settled(bench).report.numbers.loss == 10 and not bench.program.random_values
    edit(bench, text.replace("[2]", "[3]"))
    assert bench.without_value == ["x"]


def test_an_edit_keeps_the_flags_of_a_saved_form():
    bench = opened("range")
    bench.toggle("positions")
    again = Workbench(load_files({"saved": saving.saved_form(bench)}), "saved")
    for line in ("\n# one", "\n# two"):
        edit(again, again.typed + line)
        assert again.edited and codes(settled(again)) == []

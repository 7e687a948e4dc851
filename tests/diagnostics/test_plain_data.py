"""Reports and measurements are data: they travel, and rules judge them without knowing who measured."""

import json
import math
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest

import framework
from framework.backward.graph import Graph
from framework.backward.plan import BackwardPlan
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.judge import judge
from framework.diagnostics.rule import rules
from framework.measure.measurements import Measurements, Stats
from tests.core.building import text
from tests.ops.test_recorded_answers import CASES, load
from tests.view.programs import FILES

EXAMPLES = {code: rule.example_code for code, (rule, _) in rules().items() if not rule.example_is_torch}


def through_json(data):
    return json.loads(json.dumps(data, allow_nan=False))


def judged(program, numbers):
    """As for a step that was only observed: its program has no tensors, and cannot run."""
    program = program.clone()
    program.values = {}
    analysis = Analysis.of(Graph(program))
    analysis.numbers = numbers
    return judge(analysis)


@pytest.mark.parametrize("code", EXAMPLES)
def test_a_report_comes_back_from_json_and_from_a_pickle(code):
    report = framework.diagnose(text(EXAMPLES[code])).ignoring(["gradient-blocked"])
    for back in (framework.Report.from_dict(through_json(report.to_dict())), pickle.loads(pickle.dumps(report))):
        assert back == report and back.program is None
        assert (back.diagnostics, back.ignored, str(back)) == (report.diagnostics, report.ignored, str(report))
        assert back._repr_html_().startswith("<pre>")
    assert report != replace(report, notes=["Another."])


def test_the_first_releases_json_comes_back_too():
    report = framework.diagnose(text(EXAMPLES["missing-grad-maker"]))
    data = report.to_dict()
    del data["backward_builds"], data["diagnostics"][0]["path"], data["diagnostics"][0]["related"]
    assert str(framework.Report.from_dict(data)) == str(report)


@pytest.mark.parametrize("data", [{}, None, {"diagnostics": [1], "ignored": []}])
def test_another_dict_is_refused(data):
    with pytest.raises(framework.InvalidArgumentError, match="not the dict of a report"):
        framework.Report.from_dict(data)


def test_a_pickled_report_needs_no_torch():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).numbers.loss, 'torch' in sys.modules)"
    content = pickle.dumps(framework.diagnose(text("w = parameter(value=3.0)\nloss = square(w)")))
    assert subprocess.check_output([sys.executable, "-c", script], input=content).split() == [b"9.0", b"False"]


def test_a_report_is_drawn_with_the_flags_that_it_was_made_under():
    program = text(EXAMPLES["gradient-blocked"])
    report = framework.diagnose(program)
    before = report._repr_html_()
    program.var("hidden").stop_gradient = False
    assert report._repr_html_() == before != framework.diagnose(program)._repr_html_()


@pytest.mark.parametrize("code", ["nan-gradient", "vanishing-gradient", "exploding-gradient"])
def test_stored_measurements_give_the_same_findings(code):
    program = text(EXAMPLES[code])
    report = framework.diagnose(program)
    again = judged(program, Measurements.from_dict(through_json(report.numbers.to_dict())))
    assert [each.code for each in again.findings] == [code] and again.findings == report.findings


def test_a_rule_that_needs_another_run_says_so_when_there_can_be_none():
    program = text(EXAMPLES["dead-gradient"])
    report = judged(program, framework.diagnose(program).numbers)
    assert not report.findings and str(report).endswith("not checked: dead-gradient.")
    assert "'encoder' is zero, and the step cannot be run again" in str(report)


def test_measurements_of_the_parameters_alone_are_enough_for_a_nan():
    nan = Stats((), math.nan, math.nan, math.nan, ())
    (finding,) = judged(text(EXAMPLES["nan-gradient"]), Measurements({}, {"w#0": nan}, 1.0)).findings
    assert (finding.code, finding.parameters, finding.op) == ("nan-gradient", ["w"], None)


def test_each_version_of_a_variable_has_a_key_of_its_own():
    program = text("w = parameter(value=3.0)\nh = scale(w, 2.0)\nscale(h, 5.0, outputs=[h])\nloss = mean(h)")
    numbers = framework.diagnose(program).numbers
    assert {key: stats.norm for key, stats in numbers.gradient_by_key.items()} == {
        "loss#1": 1,
        "h#2": 1,
        "h#1": 5,
        "w#0": 10,
    }
    assert numbers.gradients["h"].norm == 5


def test_the_reports_backward_ops_are_those_of_the_plan():
    programs = [(framework.load(file), None) for file in FILES] + [load(name)[:2] for name in CASES[::7]]
    for program, loss in programs:
        analysis = Analysis.of(Graph(program), loss)
        planned = [] if analysis.reach.missing else [op.type for op in BackwardPlan(analysis.reach).ops]
        assert judge(analysis).backward_ops == planned


def test_the_last_line_stands_alone_only_when_every_check_ran():
    ran, unfed = (
        str(framework.diagnose(text(f"x = data(shape=[2]{init})\nloss = mean(x * parameter(shape=[2]))"))).splitlines()[
            -1
        ]
        for init in (", init='ones'", "")
    )
    assert ran == "No findings. 1 of 1 trainable parameters get a gradient."
    assert unfed.startswith(ran[:-1] + "; not checked: ") and "nan-gradient" in unfed


def test_a_large_models_gradients_are_let_go_and_come_back_when_asked_for(monkeypatch):
    from framework.backward.graph import Graph
    from framework.diagnostics.engine import diagnose_graph
    from tests.core.building import text

    source = "x = data(shape=[3, 4], init='normal')\nloss = mean(square(x @ parameter(shape=[4, 4]) @ parameter(shape=[4, 2], init='zeros') - 1))"
    kept = diagnose_graph(Graph(text(source)))
    monkeypatch.setattr("framework.measure.replay.KEPT_BYTES", 0)
    monkeypatch.setattr("framework.measure.summarizer._PART", 3)
    dropped = diagnose_graph(Graph(text(source)))
    assert [each.norm for each in dropped.report.parameters.values()] == pytest.approx(
        [each.norm for each in kept.report.parameters.values()]
    )
    assert not dropped.report.findings
    assert all(
        tensor.equal(dropped.analysis.rerun.tensors[name]) for name, tensor in kept.analysis.rerun.tensors.items()
    )

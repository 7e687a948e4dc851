import pytest

import framework
from framework.diagnostics import side_effects
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.flags import set_flags
from framework.diagnostics.sarif import to_sarif
from tests.core.building import text

DECAYED = """w = parameter(value=[1.0, 2.0])
q = dequantize(w * 2.0)
loss = mean(square(q - 3.0)) + 0.0001 * mean(square(w))
"""
HEAD = """x = data(shape=[3, 4], init="normal")
w = parameter(shape=[4, 4])
head = parameter(shape=[4, 2])
"""


def first_fix(source):
    return framework.diagnose(text(source)).findings[0].fix


@pytest.mark.parametrize(
    ("source", "code"),
    [
        (DECAYED, "dead-loss-term"),
        (HEAD + "h = stop_gradient(x @ w)\nloss = mean(round(h) @ head)", "zero-gradient"),
        (HEAD + "h = stop_gradient(sqrt(relu(x @ w) * 0.0))\nloss = mean(square((h + x) @ head))", "nan-gradient"),
        (HEAD + "h = stop_gradient(x @ w)\nloss = mean(square((h * 0.0 + x) @ head))", "dead-gradient"),
    ],
)
def test_a_repair_that_raises_a_finding_is_harmful_and_names_it(source, code):
    program = text(source)
    fix = framework.diagnose(program).findings[0].fix
    assert fix.harmful and not fix.loses and f"it raises {code}: " in fix.effect
    set_flags(program, fix.stop, fix.unstop)
    assert fix.raises == {each.code: each.message for each in framework.diagnose(program).findings}


def test_a_stop_that_leaves_a_weight_to_its_decay_is_harmful_without_any_finding():
    fix = first_fix(HEAD + "q = dequantize(x @ w)\nloss = mean(square(q @ head)) + 0.0001 * mean(square(w))")
    assert (fix.harmful, fix.raises, fix.effect) == (True, {}, "'w' loses part of its gradient")


@pytest.mark.parametrize(
    "lines",
    [
        "loss = mean(dequantize(x) @ w @ head)",
        "loss = mean(square(stop_gradient(x @ w) @ head))",
        "loss = mean(square(stop_gradient(x @ w))) + mean(square(stop_gradient(x @ head)))",  # the other cut stays
        "loss = mean(square(stop_gradient(x @ w)))",  # and so does the unused head
        "w.trainable = False\nhead.trainable = False\nloss = mean(x @ w @ head)",  # a note is no finding
    ],
)
def test_what_was_wrong_already_is_not_laid_to_the_repair(lines):
    fix = first_fix(HEAD + lines)
    assert (fix.harmful, fix.raises) == (False, {})


def test_a_lost_gradient_is_said_once():
    fix = first_fix(HEAD + "loss = mean(dequantize(x @ w) @ head)")
    assert [*fix.raises] == ["gradient-blocked"] and fix.effect == "'w' loses its gradient"


def test_every_output_says_the_same():
    report = framework.diagnose(text(DECAYED))
    (finding,) = report.findings
    (result,) = to_sarif(report, "m.sg")["runs"][0]["results"]
    assert finding.fix.effect in str(report) and finding.fix.effect in result["message"]["text"]
    assert result["properties"]["harmfulFix"] and finding.to_dict()["fix"]["harmful"]
    assert Diagnostic.from_dict(finding.to_dict()) == finding


def test_a_fix_of_an_earlier_release_loads_as_not_checked():
    data = framework.diagnose(text(DECAYED)).findings[0].to_dict()
    data["fix"] = {key: data["fix"][key] for key in ("stop", "unstop", "gains", "loses", "origins", "code")}
    assert "not checked" in Diagnostic.from_dict(data).fix.effect


def test_past_the_budget_a_repair_says_that_it_was_not_checked(monkeypatch):
    monkeypatch.setattr(side_effects, "MOST_JUDGED_OPS", 1)
    source = HEAD + "a = stop_gradient(x @ w)\nloss = mean(square(a)) + mean(square(stop_gradient(x @ head)))"
    first, second = (each.fix for each in framework.diagnose(text(source)).findings)
    assert first.raises == {} and second.raises is None and "not checked" in second.effect

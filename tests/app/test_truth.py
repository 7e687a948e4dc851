"""What the page says agrees with what it shows."""

import re

import pytest
from panels import registry

from framework import diagnose
from framework.diagnostics.rule import rules
from framework.formats.spec import spec_text
from framework.formats.text import read_text
from framework.ir.words import number_text
from tests.app.test_page import SECTIONS, press, start, text, turn_to


def predicting(guess):
    """At the last step of the chain rule, whose result is 8."""
    app = start(lesson="chain_rule")
    for _ in range(3):
        press(app, "Next")
    return predict(app, guess)


def predict(app, guess):
    next(box for box in app.text_input if box.label == "Your prediction").set_value(guess)
    return press(app, "Reveal")


def test_arithmetic_is_evaluated():
    assert "You predicted 4*2: right." in text(predicting("4*2"))
    assert "You predicted 8+1: no." in text(predicting("8+1"))


def test_anything_else_is_asked_for_again_and_the_result_stays_hidden():
    app = predicting("8w")
    assert "'w' is not a number" in text(app) and "= ?" in text(app) and "= 8" not in text(app)
    assert "You predicted 6+2: right." in text(predict(app, "6+2"))


def test_the_check_names_the_op_behind_a_nan():
    app = press(turn_to(start(lesson="nan_where"), "Numbers", *SECTIONS), "Check")
    shown = text(turn_to(app, "Numbers", *SECTIONS))
    assert "NaN first appears in sqrt" in shown and "kink" not in shown


def test_a_finding_gives_the_norm_that_the_table_does():
    shown = text(turn_to(start(lesson="vanishing"), "Findings"))
    assert re.search(r"is (\S+) for 'w',", shown)[1] == re.search(r"w. gets a gradient([\d.]+e-\d\d)", shown)[1]


@pytest.mark.parametrize("code", ["vanishing-gradient", "exploding-gradient"])
def test_so_does_the_example_of_each_rule_on_norms(code):
    report = diagnose(read_text(rules()[code][0].example_code, "example.sg"))
    (finding,) = report.findings
    name = finding.parameters[0]
    assert f"{number_text(report.parameters[name].norm)} for '{name}'" in finding.detail


def test_the_registry_finds_paddles_ops_and_says_why_relu_is_not_in_the_spec():
    app = press(start(), "Op registry")
    next(box for box in app.text_input if box.label == "Search").set_value("pd_op.while").run()
    assert "pd_op.while—as while: has a grad maker" in text(app)
    assert "does not use the default grad maker" in registry.difference(f"{spec_text()}relu\n".encode())

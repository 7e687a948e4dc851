"""The finite-difference check names the cause that it has seen, and no other."""

import itertools
import json

import pytest
import torch

from framework import capture
from framework.cli import main
from framework.formats.text import read_text
from framework.measure.experiments import check_gradient
from framework.ops.registry import registry
from framework.teaching.lessons import lessons
from tests.core.building import analysed


def check(body, value="[1.0, 2.0]"):
    return check_gradient(analysed(read_text(f"w = parameter(value={value})\n{body}", "a.sg")).reach, "w")


@pytest.mark.parametrize(
    ("lesson", "parameter", "agrees", "cause"),
    [
        ("nan_where", "w", False, "The gradient is not finite: NaN first appears in sqrt, from w[1] = -1."),
        ("dead_term", "w", False, "penalty has stop_gradient=True"),
        ("straight_through", "w", False, "correction has stop_gradient=True"),
        ("blocked", "encoder", False, "hidden has stop_gradient=True"),
        ("freezing", "backbone", False, "backbone has stop_gradient=True"),
        ("rounding", "w", True, "Both are zero, and no gradient can arrive: the derivative of round"),
        ("argmax", "router", True, "arg_max (argmax.sg:5) is not differentiable"),
    ],
)
def test_the_lessons(lesson, parameter, agrees, cause):
    found = check_gradient(analysed(lessons()[lesson].program()).reach, parameter)
    assert found.agrees is agrees and len(found.causes) == 1 and cause in str(found)


ELSEWHERE = "v = parameter(value=1.0)\nother = v * 2.0\nother.stop_gradient = True\n"


@pytest.mark.parametrize(
    ("body", "value", "cause"),
    [
        ("loss = mean(sqrt(w))", "[0.0, 1.0]", "Inf first appears in the grad op of sqrt"),
        ("loss = mean(log(w))", "[-1.0, 1.0]", "The loss is not finite: NaN first appears in log"),
        ("loss = mean(exp(w))", "[100.0]", "The loss is not finite: Inf first appears in exp"),
        ("x = data(value=[nan, 1.0])\nloss = mean(x * w)", "[1.0, 1.0]", "in 'x', before any op runs"),
        ("loss = mean(sqrt(w))", "[1e-7]", "sqrt (a.sg:2) has no finite result 1e-06 away"),
        ("loss = mean(log(w))", "[1e-5]", "The loss curves too sharply"),
        ("loss = mean(relu(tanh(w)))", "[0.0, 1.0]", "relu (a.sg:2) has a kink"),
        ("loss = max(w)", "[1.0, 1.0]", "reduce_max (a.sg:2) has a kink"),
        (f"{ELSEWHERE}loss = mean(relu(w)) + other", "[0.0]", "relu (a.sg:5) has a kink"),
        ("loss = mean(relu(w) + 0.0 * stop_gradient(w))", "[0.0]", "relu (a.sg:2) has a kink"),
        ("loss = mean(w * stop_gradient(relu(w)))", "[1.0]", "stop_gradient"),
        (
            "a = w * 2.0\na.stop_gradient = True\nb = w * 3.0\nb.stop_gradient = True\nloss = mean(w + 0.0 * a + b)",
            "[1.0]",
            "b has stop",
        ),
        ("loss = mean(w + floor(w))", "[1.0]", "the derivative of floor (a.sg:2) is zero"),
        ("loss = mean(w + clip_by_norm(w, max_norm=1.0))", "[3.0, 1.0]", "clip_by_norm (a.sg:2) is not differentiable"),
        ("loss = mean(bce_with_logits([1.0], w))", "[0.5]", "passes no gradient from"),
        ("loss = mean(bce_with_logits(w * 2.0, w * 0.5))", "[0.5]", "passes no gradient to"),
        ("loss = mean(where(w > 0.0, w + 1.0, 0.0))", "[0.0]", "jumps with this element, but greater_than"),
        ("loss = mean(fake_quantize(w))", "[0.3, 1.0]", "The grad op of fake_quantize_dequantize_abs_max"),
        ("h = cast(w, dtype='float16')\nloss = mean(cast(h, dtype='float32'))", "[1.0]", "h is float16"),
    ],
)
def test_the_one_cause_is_named(body, value, cause):
    found = check(body, value)
    assert not found.agrees and len(found.causes) == 1 and cause in found.causes[0], found.causes


def test_two_causes_are_both_named():
    stop, kink = check("h = w * 2.0\nh.stop_gradient = True\nloss = mean(h + relu(w))", "[0.0]").causes
    assert "h has stop_gradient=True" in stop and "relu (a.sg:4) has a kink" in kink


@pytest.mark.parametrize(
    "body", ["loss = mean(dropout(square(w)))", "loss = mean(square(softmax(w - stop_gradient(max(w)))))"]
)
def test_a_seeded_draw_or_a_stop_without_effect_is_no_cause(body):
    found = check(body)
    assert found.agrees and not found.causes


@pytest.mark.parametrize(("factor", "causes"), [(3, ["detach()"]), (2, ["detach()", "The grad op of torch.function"])])
def test_a_custom_function_is_blamed_only_if_its_backward_is_wrong(factor, causes):
    class Triple(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 3)
        backward = staticmethod(lambda context, gradient: gradient * factor)

    model = torch.nn.Linear(2, 2)
    program = capture(model, lambda: (Triple.apply(model.weight) + (model.weight * 2).detach()).sum())
    found = check_gradient(analysed(program).reach, "weight").causes
    assert len(found) == len(causes) and all(part in cause for part, cause in zip(causes, found, strict=True))


def test_an_op_that_does_not_repeat_itself(monkeypatch):
    calls = itertools.count()
    monkeypatch.setattr(registry()["tanh"], "kernel", lambda x: x.tanh() + next(calls) * 1e-3)
    assert check("loss = mean(tanh(w))").causes[0].startswith("tanh (a.sg:2) gives another result on each run")


def test_the_command_gives_the_cause_as_data(capsys):
    main(["check", str(lessons()["nan_where"].path), "--finite-difference", "w", "--format", "json"])
    (found,) = json.loads(capsys.readouterr().out)["finite_differences"]
    assert not found["agrees"] and "sqrt" in found["causes"][0]

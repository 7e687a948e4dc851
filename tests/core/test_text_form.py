import contextlib
import random

import pytest

import framework
from framework.diagnostics.rule import rules
from framework.formats import load_files
from tests.core.building import parameter_gradients, run, text

SMALLEST = "x = data(shape=[4, 8])\nw = parameter(shape=[8, 2])\nloss = mean(matmul(x, w))\n"


@pytest.mark.parametrize(
    "content",
    [
        SMALLEST.encode(),
        SMALLEST.replace("\n", "\r\n").encode("utf-8-sig"),
        SMALLEST.replace("\n", "\r").encode(),
        SMALLEST.encode("utf-16"),
        "".join(f"    {line}\n" for line in SMALLEST.splitlines()).encode(),
        SMALLEST.replace(" ", "\xa0").encode(),
    ],
)
def test_however_it_was_saved_it_is_the_same_program(content):
    program = load_files({"model": content})
    assert [(op.type, op.source.line) for op in program.all_ops()] == [("matmul", 3), ("mean", 3)]
    assert program.loss == "loss" and program.var("x").stop_gradient and program.var("w").trainable


@pytest.mark.parametrize(
    "expression, expected",
    [
        ("2 * w + 1", 7), ("1 - w", -2), ("w - 1", 2), ("-w", -3), ("6 / w", 2), ("w / 2", 1.5), ("w ** 2", 9),
        ("2 ** w", 8), ("w * (2 ** 3 - 1)", 21), ("cast(w >= 3, 'float32')", 1), ("clip(w, 0.0, 1.0)", 1),
        ("total(w * [1.0, 2.0], axis=0)", 9), ("maximum(w, y=5.0)", 5), ("total(range(4))", 6),
        ("sum(w * [1.0, 2.0])", 9), ("sum([w, w])", 6), ("mean(w * [1.0, 2.0], axis=0)", 4.5),
    ],
)  # fmt: skip
def test_expressions(expression, expected):
    assert run(text(f"w = parameter(value=3.0)\nout = {expression}"), "out")[0] == pytest.approx(expected)


def test_loops_are_unrolled_and_a_name_assigned_again_is_a_new_variable():
    program = text("w = parameter(value=2.0)\nloss = w\nfor i in repeat(3):\n    loss *= w")
    assert program.loss == "loss#3"
    assert parameter_gradients(program, program.loss)["w"] == pytest.approx(32)


@pytest.mark.parametrize("name", ["h", "h#2", "matmul.0", "the end"])
def test_any_variable_is_reached_by_its_name_in_the_program(name):
    source = "h = tanh(data(shape=[2, 2]) @ parameter(shape=[2, 2]))\nh = relu(h)\nh = mean(h, name='the end')\n"
    program = text(f"{source}variable({name!r}).stop_gradient = True")
    assert [var.name for var in program.list_vars() if var.stop_gradient] == ["data.0", name]


def test_a_gradient_penalty():
    program = text(
        "x = data(value=2.0, stop_gradient=False)\nw = parameter(value=3.0)\nslope = gradients(w * x * x, x)\nloss = slope * slope"
    )
    assert parameter_gradients(program)["w"] == pytest.approx(2 * 12 * 4)


@pytest.mark.parametrize(
    "line, message",
    [
        ("y = relu(x", "never closed"),
        ("y = rleu(x)", "Did you mean 'relu'"),
        ("y = relu(z)", "'z' is not defined"),
        ("variable('x#2').stop_gradient = True", "no variable 'x#2'"),
        ("y = relu(x, 1, 2)", "3 arguments"),
        ("y = relu(x, slope=1)", "no argument 'slope'"),
        ("y = matmul(x)", "needs Y"),
        ("y, z = relu(x)", "1 output"),
        ("y = data(shape=4)", "needs shape"),
        ("y = data(value=[[1], [2, 3]])", "same length"),
        ("y = data(shape=[1], colour=1)", "colour"),
        ("y = cast(x, 'float33')", "not a dtype"),
        ("y = 1 / 0", "division by zero"),
        ("y = 9 ** 9 ** 9", "range"),
        ("x.stop_gradient = 'yes'", "True, or False"),
        ("y = open('victim', 'w')", "'open' is not an op"),
        ("y = __import__('os').system('touch victim')", "is not an op"),
        ("y = x.__class__", "not part of the text form"),
        ("y = (lambda: 1)()", "is not an op"),
        ("while True: pass", "never run"),
        ("for i in repeat(1.5): x", "whole number"),
        ("for i in repeat(1000000000): x", "STOPGRAD_MAX_OPS"),
        ("y = data(shape=[1000000, 1000000], init='ones')", "STOPGRAD_MAX_RUN_BYTES"),
        ("for i in repeat(60): a = [a, a]", "may hold"),
        ("y = " + "x + " * 2000 + "x", "too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_one_line_with_its_line_number(line, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(framework.FormatError, match=message) as caught:
        text(f"x = data(shape=[2]); a = [1]\n{line}")
    assert caught.value.line == 2 and "\n" not in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_mutated_programs_open_or_are_refused():
    draw, opened = random.Random(0), 0
    examples = [rule.example_code for rule, _ in rules().values() if not rule.example_is_torch]
    pieces = ["x", "w", "(", ")", "[", "]", ",", "=", "-1", "0", "None", "'a'", "1e99", "\n", " @ ", "mean", "True", ""]
    for _ in range(1500):
        source = draw.choice(examples)
        at = draw.randrange(len(source))
        source = source[:at] + draw.choice(pieces) + source[at + draw.randrange(4) :]
        with contextlib.suppress(framework.FormatError):
            assert framework.diagnose(text(source)).to_dict()["ops"] > 0
            opened += 1
    assert 50 < opened < 1400

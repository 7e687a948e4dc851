"""The code to copy, where no Paddle is needed to try it. `tests/paddle` runs the rest."""

import ast

import pytest
import torch

import framework
from framework import layers
from framework.backward.graph import Graph
from framework.diagnostics.flags import set_flags
from framework.diagnostics.repair import code_for_toggles
from tests.core.building import text
from tests.formats.samples import DATA

HEAD = 'x = data(shape=[3, 4], init="normal")\nw = parameter(shape=[4, 4])\nhead = parameter(shape=[4, 2])\n'


@pytest.mark.parametrize(
    "lines",
    [
        "h = stop_gradient(x @ w)\nloss = mean(square(h @ head))",
        "w.trainable = False\nhead.trainable = False\nloss = mean(x @ w @ head)",
        "q = dequantize(x)\nloss = mean(q @ w @ head)",
    ],
)
def test_in_the_text_form_the_code_repairs_when_it_is_appended(lines):
    code = framework.diagnose(text(HEAD + lines)).findings[0].fix.code
    assert not framework.diagnose(text(f"{HEAD}{lines}\n{code}")).findings


@pytest.mark.parametrize(
    "lines",
    [
        "h = stop_gradient(x @ w)\nh = tanh(h)\nloss = mean(h @ head)",
        "loss = mean(stop_gradient(x @ w, name='h') @ head)",
    ],
)
def test_a_name_that_would_mean_something_else_is_not_offered(lines):
    code = framework.diagnose(text(HEAD + lines)).findings[0].fix.code
    assert not ast.parse(code).body and lines.splitlines()[0] in code


def test_a_program_built_in_python_is_reached_through_its_names():
    program = framework.Program()
    with framework.program_guard(program):
        hidden = layers.stop_gradient(layers.parameter(name="w", shape=[2]), name="hidden")
        layers.mean(hidden, name="loss")
    exec(framework.diagnose(program).findings[0].fix.code, {"program": program})
    assert not framework.diagnose(program).findings


@pytest.mark.parametrize("name", ["paddle2_adam", "paddle3_adam", "paddle3_while.json", "paddle3_cond.json"])
def test_every_flag_of_a_file_gives_python_that_names_nothing_of_the_backward_pass(name):
    program = framework.load(DATA / name)
    code = code_for_toggles(Graph(program), {var.name: not var.stop_gradient for var in program.list_vars()})
    assert ast.parse(code).body and not any(word in code for word in ("@GRAD", "_grad'", "moment1"))


def test_no_toggles_give_no_code():
    assert code_for_toggles(Graph(framework.load(DATA / "paddle3_adam")), {}) == ""


def test_a_name_stays_text():
    program, name = framework.Program("paddle2"), "w'\x00\r\nraise SystemExit"
    program.global_block().create_var(name, "float32")
    (statement,) = ast.parse(code_for_toggles(Graph(program), {name: True})).body
    assert statement.targets[0].value.args[0].value == name


def test_for_torch_a_frozen_weight_is_a_call_and_a_no_grad_is_one_comment():
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1)), torch.ones(2, 4)

    def step():
        with torch.no_grad():
            hidden = model[:2](x)
        return model[2](hidden).sum()

    program = framework.capture(model, step)
    fix = framework.diagnose(program).findings[0].fix
    code = code_for_toggles(Graph(program), set_flags(program, ["2.bias"], fix.origins))
    exec(code, {"model": model})
    assert code.count("Remove the no_grad") == 1 and not model[2].bias.requires_grad

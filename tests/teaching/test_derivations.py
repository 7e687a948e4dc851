from pathlib import Path

import pytest

from framework import diagnose, load
from framework.formats.text import read_text
from framework.measure.measurements import Stats
from framework.runtime.random_values import fill_random
from framework.teaching.derivations import Derivation, backward_step, tensor_text
from framework.teaching.lessons import lessons
from tests.core.building import analysed

DATA = Path(__file__).parents[1] / "data" / "formats"


def derivations(program):
    analysis = analysed(read_text(program, "test.sg") if isinstance(program, str) else program)
    steps = [backward_step(analysis, index) for index in range(len(diagnose(analysis.program).backward_ops))]
    return {each.gradient: each for step in steps for each in step.derivations}


def spelled(derivation):
    return derivation.formula, derivation.worked, tensor_text(derivation.result)


def stats(shape, *sample):
    return Stats(shape, 1.0, min(sample), max(sample), sample)


def test_the_chain_rule_with_its_numbers():
    assert {name: spelled(each) for name, each in derivations(lessons()["chain_rule"].program()).items()} == {
        "loss@GRAD": ("∂loss/∂loss", "", "1"),
        "error@GRAD": ("loss@GRAD × 2 × error", "1 × 2 × 2", "4"),
        "y@GRAD": ("error@GRAD × 1", "4 × 1", "4"),
        "w@GRAD": ("y@GRAD × x", "4 × 2", "8"),
    }


def test_partial_gradients_are_added():
    assert spelled(derivations(lessons()["accumulation"].program())["w@GRAD"])[1:] == ("6 + 2", "8")


def test_zero_times_nan_is_shown_where_it_happens():
    found = derivations(lessons()["nan_where"].program())
    assert found["safe@GRAD"].worked == "broadcast(1 / 2, [2])"
    assert found["root@GRAD"].worked == "[0.5, 0.5] × [1, 0]" and not found["root@GRAD"].note
    assert spelled(found["w@GRAD"])[1:] == ("[0.5, 0] / (2 × [2, NaN])", "[0.125, NaN]")
    assert "0 × NaN" in found["w@GRAD"].note


def test_an_attribute_is_put_in_and_a_negative_number_is_bracketed():
    found = derivations("w = parameter(value=2.0)\nloss = scale(w, scale=-3.0)")
    assert spelled(found["w@GRAD"]) == ("loss@GRAD × (-3)", "1 × (-3)", "-3")


def test_an_op_without_a_rule_names_its_derivative_and_recovers_the_value():
    found = derivations("w = parameter(value=0.75)\ny = asinh(w)\nloss = y * 2.0")
    assert spelled(found["w@GRAD"]) == ("y@GRAD × ∂y/∂w", "2 × 0.8", "1.6")


def test_a_transposed_product_does_not_get_the_plain_formula():
    text = "x = data(value=[[1.0, 2.0]])\nw = parameter(value=[[1.0, 2.0], [3.0, 4.0]])\ny = {}\nloss = mean(y)"
    assert derivations(text.format("matmul_v2(x, w)"))["w@GRAD"].formula == "xᵀ · y@GRAD"
    assert derivations(text.format("matmul_v2(x, w, trans_y=True)"))["w@GRAD"].formula == "y@GRADᵀ · x"


def test_an_unnamed_derivative_of_a_tensor_is_summed_over_its_elements_and_its_slot_is_named():
    found = derivations("w = parameter(value=[1.0, 2.0])\ny = atan2(w, w)\nloss = mean(y)")
    assert found["w@GRAD@RENAME@0"].formula == "Σᵢ y@GRADᵢ × ∂yᵢ/∂w (as input X1)"


def test_complex_numbers_get_no_real_formula_and_no_moduli_for_values():
    found = derivations("w = parameter(value=[1.0, 2.0])\nz = complex(w, w)\ny = z * z\nloss = mean(abs(y))")
    assert "∂y" in found["z@GRAD@RENAME@0"].formula and found["z@GRAD"].result is None


def test_a_broadcast_is_pointed_out():
    found = derivations("x = data(value=[1.0, 2.0])\nb = parameter(value=1.0)\nloss = mean(x + b)")
    assert "summed" in found["b@GRAD"].note


def test_without_values_the_formulas_stand_alone():
    found = derivations("x = data(shape=[2])\nw = parameter(shape=[2])\ny = x * w\nloss = mean(y)")
    assert found["w@GRAD"] == Derivation("w@GRAD", "y@GRAD × x")


def test_there_are_no_steps_past_a_missing_grad_maker():
    assert derivations(lessons()["range"].program()) == {}


@pytest.mark.parametrize(
    "name", ["paddle1_export", "paddle2_adam", "paddle3_export", "paddle3_cond.json", "paddle3_penalty.json"]
)
def test_a_paddle_file_ends_at_the_gradients_of_its_report(name):
    program = load(DATA / name)
    fill_random(program)
    found, report, analysis = derivations(program), diagnose(program), analysed(program)
    norms = {name: state.norm for name, state in report.parameters.items() if state.gradient}
    assert norms and None not in norms.values()
    for parameter, norm in norms.items():
        gradient = analysis.plan.gradients[analysis.graph.value(parameter)]
        assert found[gradient].result.norm == pytest.approx(norm)
    assert all(each.formula and "{" not in each.formula + each.worked for each in found.values())


def test_tensors_as_text():
    assert tensor_text(stats((1, 1), -0.0)) == "0"
    assert tensor_text(stats((2, 2), 1.0, 2.0, 3.0, float("inf"))) == "[[1, 2], [3, ∞]]"
    assert tensor_text(stats((3, 3), *map(float, range(8)))) == "[0, 1, 2, …]"

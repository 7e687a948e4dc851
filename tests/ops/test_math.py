"""Arithmetic and reductions in our own programs: defaults, edge values and the errors that bad input gets."""

import math

import numpy as np
import pytest
import torch

import framework
from framework.ir import GradState
from framework.ops.examples import example, floats
from framework.ops.registry import registry
from tests.ops.example_programs import call, one_op, result_of


def gradient_of(type, x, upstream=1.0, **attrs):
    case = one_op(registry()[type], example(x, **attrs))
    (source,), (out,) = case.inputs["X"], case.outputs["Out"]
    weight = case.program.global_block().create_var(name="weight", dtype="float64", shape=out.shape)
    gradients = framework.gradients([out], [source], target_gradients=[weight])
    feed = {**case.feed, "weight": np.full(out.shape, upstream)}
    return framework.Executor("cpu").run(case.program, feed, gradients)[0].tolist()


@pytest.mark.parametrize(
    ("type", "inputs", "attrs", "expected"),
    [
        ("reduce_sum", [[[1.0, 2.0], [3.0, 4.0]]], {}, 10.0),
        ("reduce_max", [[[1.0, 2.0], [3.0, 4.0]]], {"dim": 1}, [2.0, 4.0]),
        ("reduce_mean", [[1, 2]], {}, 1),
        ("elementwise_add", [[[0.0] * 3] * 2, [[1.0], [2.0]]], {"axis": 0}, [[1.0] * 3, [2.0] * 3]),
        ("elementwise_div", [[7, -7], [2]], {}, [3, -3]),
        ("round", [[0.5, -2.5, 0.49999999999999994]], {}, [1.0, -3.0, 0.0]),
        ("round", [[0.5, -2.5]], {"half_to_even": True}, [0.0, -2.0]),
        ("clip", [[-5, 5]], {"min": 0, "max": 3.4e38}, [0, 5]),
        ("cumsum", [2.0], {"exclusive": True}, 0.0),
        ("quantize", [[-1.0, 0.26, 9.0]], {"Scale": 100.0}, [0, 26, 255]),
        ("dequantize", [[3, 5]], {"Scale": 2.0, "Shift": 1.0}, [1.0, 2.0]),
    ],
)
def test_value(type, inputs, attrs, expected):
    assert result_of(type, *inputs, **attrs).tolist() == expected


def test_an_infinite_gradient_at_a_dead_relu_is_nan_but_at_the_kink_of_abs_is_zero():
    assert math.isnan(gradient_of("relu", [-1.0], math.inf)[0])
    assert gradient_of("abs", [0.0], math.inf) == [0.0]


def test_equal_extremes_each_get_the_gradient_or_split_it():
    assert gradient_of("reduce_max", [2.0, 2.0, 1.0]) == [1.0, 1.0, 0.0]
    assert gradient_of("reduce_amax", [2.0, 2.0, 1.0]) == [0.5, 0.5, 0.0]


@pytest.mark.parametrize("type", ["round", "floor", "ceil", "trunc", "sign"])
def test_a_step_function_is_connected_with_a_zero_gradient(type):
    assert registry()[type].gradient is GradState.ZERO
    assert gradient_of(type, [0.3, 1.5], math.inf) == [0.0, 0.0]


def test_a_scale_that_changes_nothing_costs_nothing():
    x = torch.ones(3)
    assert call(registry()["scale"], [x], {}, "cpu")[0] is x


@pytest.mark.parametrize(
    ("type", "inputs", "attrs", "message"),
    [
        ("elementwise_add", [floats(2, 3), floats(2)], {}, r"X of shape \[2, 3\] and Y of shape \[2\]"),
        ("elementwise_mul", [floats(2, 3), floats(3)], {"axis": 2}, "received axis = 2"),
        ("elementwise_div", [[1], [0]], {}, "Y must not hold a zero"),
        ("reduce_sum", [floats(2, 3)], {"dim": [2]}, r"dim must be in \[-2, 2\)"),
        ("reduce_mean", [floats(2, 3)], {"dim": [1, -1]}, "must not name an axis twice"),
        ("clip", [floats(2)], {"min": 1.0, "max": 0.0}, "min must not be greater than max"),
        ("assert", [[False]], {}, "assertion failed"),
        ("increment", [floats(2)], {}, "X must hold one element"),
        ("inverse", [floats(2, 3)], {}, "must hold square matrices"),
        ("einsum", [(floats(2),)], {"equation": "i,i"}, "operands = 1 and terms = 2"),
    ],
)
def test_bad_input_is_named(type, inputs, attrs, message):
    with pytest.raises(framework.InvalidArgumentError, match=message):
        result_of(type, *inputs, **attrs)


def test_an_unsupported_attribute_value_is_an_error():
    with pytest.raises(framework.EnforceNotMet, match="ties='first' is not supported"):
        result_of("reduce_max", floats(2), ties="first")

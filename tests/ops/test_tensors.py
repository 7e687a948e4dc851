"""Creating, reshaping and indexing in our own programs: edge values and the errors that bad input gets."""

import itertools

import numpy as np
import pytest
import torch

import framework
from framework.ops.examples import floats
from framework.ops.registry import registry
from tests.ops.example_programs import call, result_of

BOUNDS = (-9, -5, -2, -1, 0, 2, 5, 9)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_are_pythons(step):
    x = torch.arange(5.0)
    for start, end in itertools.product(BOUNDS, BOUNDS):
        window = {"axes": [0], "starts": [start], "ends": [end]}
        (picked,) = call(registry()["strided_slice"], [x], {**window, "strides": [step]}, "cpu")
        assert picked.tolist() == x.tolist()[start:end:step]
        (written,) = call(registry()["set_value"], [x, picked + 10], {**window, "steps": [step]}, "cpu")
        assert written.tolist() == [value + 10 * (value in picked) for value in x.tolist()]


@pytest.mark.parametrize(
    ("type", "inputs", "attrs", "expected"),
    [
        ("range", [[5], [0], [-2]], {}, [5, 3, 1]),
        ("range", [[3], [0], [1]], {}, []),
        ("range", [[2**60], [2**60 + 2], [1]], {}, [2**60, 2**60 + 1]),
        ("fill_constant", [], {"shape": [1], "dtype": "int64", "str_value": str(2**60 + 1)}, [2**60 + 1]),
        ("fill_constant", [], {"shape": [1], "dtype": "float16", "value": -1e9}, [-np.inf]),
        ("fill_constant", [], {"shape": [1], "value": 3.4028235e38}, [np.finfo("float32").max]),
        ("fill_any_like", [[0]], {"value": 2.0**63}, [2**63 - 1]),
        ("gather", [[1.0, 2.0, 3.0], [-1, 0]], {}, [3.0, 1.0]),
        ("gather_nd", [[1.0, 2.0], np.zeros((2, 0), "int64")], {}, [[1.0, 2.0], [1.0, 2.0]]),
        ("scatter", [[0.0, 0.0], [1, 1], [3.0, 4.0]], {}, [0.0, 4.0]),
        ("shape_broadcast", [[2, 1, 3], [4, 1]], {}, [2, 4, 3]),
        ("unique", [[3, 1, 3, 2]], {}, [3, 1, 2]),
    ],
)
def test_value(type, inputs, attrs, expected):
    assert result_of(type, *inputs, **attrs).tolist() == expected


@pytest.mark.parametrize(
    ("type", "attrs"),
    [
        ("reshape2", {"shape": [-1]}),
        ("transpose2", {}),
        ("flatten2", {}),
        ("squeeze2", {}),
        ("unsqueeze2", {"axes": 0}),
    ],
)
def test_a_view_and_its_note_of_the_shape_cost_no_memory(type, attrs):
    x = torch.ones(2, 3)
    out, x_shape = call(registry()[type], [x], attrs, "cpu")
    assert out.data_ptr() == x.data_ptr()
    assert x_shape.shape == (0, 2, 3)


@pytest.mark.parametrize(
    ("type", "attrs", "mean", "deviation"),
    [
        ("uniform_random", {"min": 1.0, "max": 3.0}, 2.0, 0.577),
        ("gaussian_random", {"mean": 1.0, "std": 2.0}, 1.0, 2.0),
        ("truncated_gaussian_random", {"mean": 1.0, "std": 2.0}, 1.0, 1.759),
        ("randint", {"low": 1, "high": 3}, 1.5, 0.5),
    ],
)
def test_random_tensors_follow_their_distribution(type, attrs, mean, deviation):
    values = result_of(type, shape=[20000], seed=1, **attrs).double()
    assert (values.mean().item(), values.std().item()) == pytest.approx((mean, deviation), abs=0.05)
    assert values.equal(result_of(type, shape=[20000], seed=1, **attrs).double())


@pytest.mark.parametrize(
    ("type", "inputs", "attrs", "message"),
    [
        ("range", [[0], [3], [0]], {}, "Step must not be 0"),
        ("range", [[0, 1], [3], [1]], {}, "Start must hold one element"),
        ("fill_constant", [], {"shape": [-1]}, "may be negative"),
        ("assign_value", [], {"shape": [3], "values": [1, 2]}, "values = 2 and shape = 3"),
        ("one_hot_v2", [[4]], {"depth": 3}, r"X must be in \[0, 3\). But received 4"),
        ("reshape2", [floats(2, 3)], {"shape": [4, -1]}, r"X of shape \[2, 3\] and shape = \[4, -1\]"),
        ("reshape2", [floats(2, 3)], {"shape": [-1, -1]}, "at most one size of -1"),
        ("transpose2", [floats(2, 3)], {"axis": [0]}, "must name each of the 2 axes"),
        ("concat", [(floats(2, 3), floats(2, 2))], {}, r"But received \[2, 3\], \[2, 2\]"),
        ("stack", [(floats(2), floats(3))], {}, "must have the same shape"),
        ("split", [floats(5)], {"num": 2}, "num must divide the size 5"),
        ("split", [floats(5)], {"sections": [2, 2]}, "must add up to the size 5"),
        ("expand_v2", [floats(2)], {"shape": [3]}, "X must broadcast to shape"),
        ("slice", [floats(3)], {"axes": [0], "starts": [0, 1], "ends": [2]}, "starts = 2"),
        ("slice", [floats(3)], {"axes": [0], "starts": [7], "ends": [8], "decrease_axis": [0]}, "it picks 0"),
        ("gather", [floats(3), [3]], {}, r"Index must be in \[-3, 3\). But received 3"),
        ("index_select", [floats(3), [0.5]], {}, "Index must hold integers"),
        ("scatter", [floats(3, 2), [0], floats(1, 3)], {}, r"Updates must have the shape .* \[1, 2\]"),
        ("top_k_v2", [floats(3)], {"k": 4}, "k must be at most 3"),
    ],
)
def test_bad_input_is_named(type, inputs, attrs, message):
    with pytest.raises(framework.InvalidArgumentError, match=message):
        result_of(type, *inputs, **attrs)

"""The math and tensor ops give the values and gradients that real Paddle recorded.

The archive holds the cases of tools/oracle/math_*cases.py for 1.8.5, 2.6.2 and 3.3.1, packed by nn_pack.py.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import framework

with tarfile.open(Path(__file__).parents[1] / "data/ops/math_answers.tar.xz") as archive:
    FILES = {member.name: archive.extractfile(member).read() for member in archive}

# Here one version's answer is not the op's value or derivative. Ours is, and another version agrees with it.
PADDLE_IS_WRONG = {
    "paddle1/op_scatter": "the rows of X that were replaced still get a gradient",
    "paddle2/op_gather_columns": "along a later axis, every row gets the first row's gradient",
    "paddle2/op_trace_axes_reversed": "the offset counts as if axis1 came before axis2",
    "paddle3/op_assign_into": "the assigned tensor gets no gradient",
    "paddle3/op_masked_fill_tensor": "the value's gradient is zero",
    "paddle3/op_set_value": "the elements that a number replaced still get a gradient",
}


def arrays(stored):
    def numbers(text, dtype):
        return np.array([word == "True" for word in text.split()] if dtype == "bool" else text.split(), dtype)

    return {name: numbers(text, dtype).reshape(shape) for name, (dtype, shape, text) in stored.items()}


def check(name, folder):
    (folder / "program").write_bytes(FILES[f"{name}/program"])
    program, case = framework.load(folder / "program"), json.loads(FILES[f"{name}/case"])
    pairs = framework.append_backward(program.global_block().var(case["loss"]))
    fetches = {case["loss"]: case["loss"]} | {f"{parameter.name}@GRAD": grad.name for parameter, grad in pairs}
    expected = arrays(case["expected"])
    assert set(fetches) == set(expected)
    found = framework.Executor("cpu").run(program, feed=arrays(case["inputs"]), fetch_list=list(fetches.values()))
    for key, value in zip(fetches, found, strict=True):
        want = expected[key]
        assert value.shape == want.shape or value.size == want.size == 1, key
        np.testing.assert_allclose(value, want, rtol=2e-4, atol=2e-5, err_msg=key)


@pytest.mark.parametrize("name", sorted({name.rpartition("/")[0] for name in FILES} - set(PADDLE_IS_WRONG)))
def test_values_and_gradients_are_paddles(name, tmp_path):
    check(name, tmp_path)


@pytest.mark.parametrize("name", PADDLE_IS_WRONG)
def test_a_fault_of_one_paddle_version_is_not_copied(name, tmp_path):
    with pytest.raises(AssertionError):
        check(name, tmp_path)
    case = name.partition("/")[2]
    assert any(f"paddle{v}/{case}/case" in FILES and f"paddle{v}/{case}" not in PADDLE_IS_WRONG for v in (2, 3))

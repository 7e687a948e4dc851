"""Kernels, control flow and second order give the losses and gradients that Paddle 1.8.5, 2.6.2 and 3.3.1 recorded.

Each archive holds the cases of tests/oracle/<its first word>*cases*.py, packed by pack.py.
"""

import json
import tarfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

import framework
from framework.formats import load_files
from framework.measure.experiments import check_gradient
from tests.core.building import analysed

FILES = {}
for path in (Path(__file__).parents[1] / "data/ops").glob("*_answers.tar.xz"):
    with tarfile.open(path) as archive:
        family = path.name.partition("_")[0]
        FILES |= {f"{family}/{member.name}": archive.extractfile(member).read() for member in archive}

# Here Paddle's answer is not the derivative of its own output.
PADDLE_IS_WRONG = {
    "math/paddle1/op_scatter": "the rows of X that were replaced still get a gradient",
    "math/paddle2/op_gather_columns": "along a later axis, every row gets the first row's gradient",
    "math/paddle2/op_trace_axes_reversed": "the offset counts as if axis1 came before axis2",
    "math/paddle3/op_assign_into": "the assigned tensor gets no gradient",
    "math/paddle3/op_masked_fill_tensor": "the value's gradient is zero",
    "math/paddle3/op_set_value": "the elements that a number replaced still get a gradient",
    "flow/paddle2/flow_while_with_cond": "a weight in a branch that only a middle pass takes gets zeros",
    "flow/paddle3/flow_while_with_cond": "a weight in a branch that only a middle pass takes gets zeros",
}
# Which of several equal elements these pick is not defined, and a GPU picks others than a CPU.
TIES = ("op_topk_tied",)
CASES = sorted({name.rpartition("/")[0] for name in FILES} - set(PADDLE_IS_WRONG))


def arrays(stored):
    def numbers(text, dtype):
        return np.array([word == "True" for word in text.split()] if dtype == "bool" else text.split(), dtype)

    return {name: numbers(text, dtype).reshape(shape) for name, (dtype, shape, text) in stored.items()}


def load(name):
    case = json.loads(FILES[f"{name}/case"])
    return (
        load_files({"program": FILES[f"{name}/program"]}),
        case["loss"],
        arrays(case["inputs"]),
        arrays(case["expected"]),
    )


def check(name, device="cpu"):
    program, loss, feed, expected = load(name)
    pairs = framework.append_backward(program.global_block().var(loss))
    fetches = {loss: loss} | {f"{parameter.name}@GRAD": grad.name for parameter, grad in pairs}
    assert set(fetches) == set(expected)
    found = framework.Executor(device).run(program, feed=feed, fetch_list=list(fetches.values()))
    noise = 1e-5 * max(np.abs(np.nan_to_num(value, posinf=0, neginf=0)).max() for value in expected.values())
    for key, value in zip(fetches, found, strict=True):
        want = expected[key]
        assert value.shape == want.shape or value.size == want.size == 1, key
        # Sums over many elements lose digits relative to the largest; single ops are held to each element.
        atol = 2e-5 if name.startswith("math") else 2e-4 * np.abs(want).max() + noise
        np.testing.assert_allclose(value, want, rtol=2e-4, atol=atol, err_msg=key)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_paddles(name):
    check(name)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_they_are_paddles_on_cuda_too(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    wrong = {}
    for name in CASES:
        if name.endswith(TIES) or ("/paddle3/" in name and not find_spec("charset_normalizer")):  # its files are text
            continue
        try:
            check(name, "cuda")
        except (AssertionError, framework.EnforceNotMet) as error:
            wrong[name] = str(error)
    assert not wrong, "\n".join(f"{name}: {error}" for name, error in wrong.items())


@pytest.mark.parametrize("name", PADDLE_IS_WRONG)
def test_where_paddle_is_wrong_we_agree_with_finite_differences(name):
    with pytest.raises(AssertionError):
        check(name)
    program, loss, feed, _ = load(name)
    reach = analysed(program, loss, feed).reach
    parameters = reach.graph.parameters
    assert parameters and all(check_gradient(reach, each.name, feed).agrees for each in parameters)

"""The same source, run by the library and read as text, gives the same values and gradients."""

import json
import warnings

import numpy as np
import pytest
import torch

import framework
from framework.formats import load_files
from tests.core.building import parameter_gradients, run, text
from tests.oracle.text_cases import ANSWERS
from tests.text import cases


def executed(source):
    names = {}
    with warnings.catch_warnings(), torch.random.fork_rng():
        warnings.simplefilter("ignore")
        exec(source, names)
    return names


def value_of_out(source):
    """`out` may be another name for an earlier variable, so it is copied to one whose name is known."""
    return run(text(f"{source}\nidentity(out, name='result')"), "result")[0]


def assert_same(ours, theirs):
    theirs = theirs.detach().numpy() if torch.is_tensor(theirs) else np.asarray(theirs)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, *((1e-10, 1e-12) if ours.dtype == "float64" else (1e-4, 2e-6)))


def torch_gradients(names):
    if not any(each.grad is not None for each in torch_leaves(names).values()):
        names["loss"].backward()
    return {name: each.grad for name, each in torch_leaves(names).items() if each.grad is not None}


def torch_leaves(names):
    found = {}
    for name, value in names.items():
        if isinstance(value, list) and value and isinstance(value[0], torch.nn.Module):
            value = torch.nn.ModuleList(value)
        if isinstance(value, torch.nn.Module):
            found |= dict(value.named_parameters(name))
        elif torch.is_tensor(value) and value.is_leaf and value.requires_grad and name != "out":
            found[name] = value
    return found


@pytest.mark.parametrize("case", cases.TORCH)
def test_torch(case):
    source = cases.source(cases.TORCH_START, case, cases.TORCH_LOSS)
    names = executed(source)
    assert_same(value_of_out(source), names["out"])
    ours, theirs = parameter_gradients(text(source)), torch_gradients(names)
    for name, leaf in torch_leaves(names).items():
        zeros = np.zeros(leaf.shape, "float32")
        assert_same(ours.get(name, zeros), theirs.get(name, zeros))


@pytest.mark.parametrize("case", cases.NUMPY)
def test_numpy(case):
    source = cases.source(cases.NUMPY_START, case)
    assert_same(value_of_out(source), executed(source)["out"])


@pytest.mark.parametrize("name", cases.MODELS)
def test_a_whole_model_gives_torchs_numbers_and_no_finding(name):
    names, program = executed(cases.MODELS[name]), load_files({"model.py": cases.MODELS[name].encode()})
    report = framework.diagnose(program)
    assert not report.diagnostics and not report.skipped
    assert all(each.source for each in (*program.all_ops(), *program.all_parameters()))
    assert_same(run(program, program.loss)[0], names["loss"])
    ours, theirs = parameter_gradients(program, program.loss), torch_gradients(names)
    assert ours.keys() == theirs.keys()
    for each in theirs:
        assert_same(ours[each], theirs[each])


@pytest.mark.parametrize("case", cases.PADDLE)
def test_paddle(case):
    """The answers are those of Paddle 3.3.1."""
    source, theirs = cases.source(cases.PADDLE_START, case, cases.PADDLE_LOSS), json.loads(ANSWERS.read_text())[case]
    out = value_of_out(source)
    assert (out.shape, out.dtype.name) == (np.shape(theirs["out"]), theirs["dtype"])
    ours = parameter_gradients(text(source)) | {"out": out}
    for name in ("out", "x", "p", "v"):
        np.testing.assert_allclose(ours.get(name, 0.0), theirs.get(name, 0.0), 1e-4, 2e-6, err_msg=name)

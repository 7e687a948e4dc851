"""The neural-network ops give the losses and gradients that real Paddle recorded. See tools/oracle/nn_pack.py."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import framework

with tarfile.open(Path(__file__).parents[1] / "data/ops/nn_answers.tar.xz") as archive:
    FILES = {member.name: archive.extractfile(member).read() for member in archive}


def arrays(stored):
    return {name: np.array(text.split(), dtype).reshape(shape) for name, (dtype, shape, text) in stored.items()}


@pytest.mark.parametrize("name", sorted(name.removesuffix("/case") for name in FILES if name.endswith("/case")))
def test_loss_and_gradients_are_paddles(name, tmp_path):
    (tmp_path / "program").write_bytes(FILES[f"{name}/program"])
    program, case = framework.load(tmp_path / "program"), json.loads(FILES[f"{name}/case"])
    pairs = framework.append_backward(program.global_block().var(case["loss"]))
    fetches = {case["loss"]: case["loss"]} | {f"{parameter.name}@GRAD": grad.name for parameter, grad in pairs}
    expected = arrays(case["expected"])
    assert set(fetches) == set(expected)
    found = framework.Executor("cpu").run(program, feed=arrays(case["inputs"]), fetch_list=list(fetches.values()))
    noise = 1e-5 * max(np.abs(value).max() for value in expected.values())
    for key, value in zip(fetches, found, strict=True):
        want = expected[key]
        assert value.shape == want.shape or value.size == want.size == 1, key
        np.testing.assert_allclose(value, want, rtol=0, atol=2e-4 * np.abs(want).max() + noise, err_msg=key)

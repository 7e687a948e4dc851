"""A torch that lacks one of its private names gives a clear error or a stated loss."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch

import framework
from framework.probe import private

ROOT = Path(__file__).parents[2]


def step():
    weight = torch.ones(2, requires_grad=True)
    return framework.diagnose(framework.capture(None, lambda: weight.square().sum()))


def test_this_torch_has_them_all():
    assert private.self_check() == []


@pytest.mark.parametrize("name", private.NAMES, ids=lambda name: name.path)
def test_each_one_may_be_missing(name, monkeypatch):
    step()
    monkeypatch.setitem(vars(name), "found", None)
    if name.loses:
        report = step()
        assert not report.findings and name.loses[0] in str(report).splitlines()[-1] and name.path in str(report)
    else:
        with pytest.raises(framework.UnimplementedError, match=f"needs {name.path}, which torch .* is tested with"):
            step()


@pytest.mark.parametrize(
    "removed", ["torch._C._current_autograd_node", "torch.utils._python_dispatch.TorchDispatchMode"]
)
def test_the_command_says_so_in_one_line_before_the_script_runs(removed, tmp_path):
    (tmp_path / "train.py").write_text("print('ran')")
    code = f"import sys, torch; del {removed}; from framework.cli import main; sys.exit(main(sys.argv[1:]))"
    words = ["capture", "-o", tmp_path / "step.stopgrad", tmp_path / "train.py"]
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and removed in done.stderr


def test_the_range_of_releases_is_the_same_everywhere():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"torch>={private.OLDEST.removesuffix('.0')}" in needs
    assert f"{private.OLDEST} {private.NEWEST}" in (ROOT / "dev").read_text()
    assert all(release in (ROOT / "README.md").read_text() for release in (private.OLDEST, private.NEWEST))

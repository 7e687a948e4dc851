import importlib
import subprocess
import sys

import pytest

import framework
import stopgrad


def test_import_stopgrad_gives_the_same_objects():
    assert stopgrad.__all__ == framework.__all__
    assert all(getattr(stopgrad, name) is getattr(framework, name) for name in framework.__all__)
    assert not hasattr(stopgrad, "nothing")


@pytest.mark.parametrize("name", ["formats", "layers", "testing"])
def test_and_the_same_modules(name):
    assert importlib.import_module(f"stopgrad.{name}") is importlib.import_module(f"framework.{name}")


def test_it_imports_no_torch_and_runs_as_a_module():
    subprocess.run([sys.executable, "-c", "import stopgrad, sys; assert 'torch' not in sys.modules"], check=True)
    assert b"freed-graph" in subprocess.check_output([sys.executable, "-m", "stopgrad", "explain"])

"""The search on whole scripts. They are run in this process, which spares each an import of torch."""

import contextlib
import linecache
import runpy
from pathlib import Path

import pytest
import torch

import framework
from framework.fixing.search import Search
from framework.fixing.trials import Trials
from framework.watching.process import Script
from tests.fixing.cases import CASES, HEAD

pytestmark = pytest.mark.filterwarnings("ignore")


class InProcess(Trials):
    def watch(self, changed, trace):
        for path, content in (self.originals | changed).items():
            Path(path).write_bytes(content)
        linecache.clearcache()
        with torch.enable_grad(), contextlib.suppress(Exception), framework.watch(trace=trace) as run:
            runpy.run_path(next(iter(self.originals)))
        return run._collector.rank, ""


@pytest.fixture
def search(tmp_path, monkeypatch):
    monkeypatch.setattr("framework.probe.sites.Sites.owner", without_tests())

    def run(content):
        trials = InProcess("", Script("", False, [], []), [], None)
        trials.originals[str(tmp_path / "train.py")] = content
        found = Search(trials, print, trials.run({}))
        found.run()
        return found, next(iter(found.now.changed.values()), content)

    return run


def without_tests():
    """These tests are on the script's stack, and are not to be patched."""
    owner = framework.probe.sites.Sites.owner
    return lambda self, file: "-" if file == __file__ or file.endswith("bin/pytest") else owner(self, file)


@pytest.mark.parametrize("name", CASES)
def test_a_fault_gets_this_patch_and_no_finding_is_left(name, search):
    broken, repaired = CASES[name]
    found, content = search((HEAD + broken).encode())
    assert content.decode().removeprefix(HEAD) == repaired
    assert not found.now.report.findings and not found.now.has_failed

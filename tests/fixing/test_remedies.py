"""The search on whole scripts. They are run in this process, which spares each an import of torch."""

import contextlib
import linecache
import runpy
import subprocess
from pathlib import Path

import pytest
import torch

import framework
from framework.fixing.search import Search
from framework.fixing.trials import Trials
from framework.patching.patch import Patch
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


STYLES = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "tabs and no last line end": lambda text: text.replace("    ", "\t").rstrip().encode(),
    "a BOM": lambda text: text.replace("x", "é").replace("maé", "max").replace("eéc", "exc").encode("utf-8-sig"),
    "GBK": lambda text: ("# coding: gbk\n" + text.replace("model", "模型")).encode("gbk"),
}
VARIED = [
    "a detach in a chain over several lines",
    "no_grad around the prediction and the target",
    "a step once an epoch",
    "a warm-up that is never stepped",
    "a softmax at the end of a Sequential",
    "a row against a column that meets a column",
]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", VARIED)
def test_a_file_keeps_its_style_and_git_applies_the_diff(name, style, search, tmp_path):
    broken, repaired = (STYLES[style](HEAD + each) for each in CASES[name])
    found, content = search(broken)
    assert content == repaired
    (tmp_path / "train.py").write_bytes(broken)
    patch = Patch.between("", found.trials.originals, found.now.changed, str(tmp_path))
    subprocess.run(["git", "apply"], input=patch.content, cwd=tmp_path, check=True)
    assert (tmp_path / "train.py").read_bytes() == repaired


def test_a_string_over_several_lines_is_not_indented_anew(search):
    script = '''model = mlp()
def loss(step):
    with torch.no_grad():  # fast
        out = model(x) * len("""a
        b""")
    return F.mse_loss(out, y)
fit(model.parameters(), loss)
'''
    repaired = script.replace("with torch.no_grad():  # fast\n        ", "# fast\n    ")
    assert search((HEAD + script).encode())[1].decode() == HEAD + repaired


REFUSED = {
    "the loss is worse": """
model = mlp()
opt = torch.optim.SGD(model.parameters(), 1e-4)
for step in range(60):
    F.mse_loss(model(x), y).backward()
    opt.step()
""",
    "it does not learn": """
model = nn.Linear(8, 1)
opt = torch.optim.SGD(model.parameters(), 50.0)
for step in range(200):
    opt.zero_grad()
    F.mse_loss(model(torch.randn(64, 8)), 10 * torch.randn(64, 1)).backward()
    opt.step()
""",
    "the script fails: RuntimeError": """
model = mlp()
def loss(step):
    hidden = model[0](x).detach()
    np.asarray(hidden).max()
    return F.mse_loss(model[2](hidden), y)
fit(model.parameters(), loss)
""",
    "it brings zero-gradient": """
model = mlp()
fit(model.parameters(), lambda step: F.mse_loss(model[2](model[0](x).detach().round()), y))
""",
}


@pytest.mark.parametrize("reason", REFUSED)
def test_an_edit_that_is_no_repair_is_refused_with_its_reason(reason, search):
    found, _ = search((HEAD + REFUSED[reason]).encode())
    assert not found.kept and found.now.report.findings
    assert any(reason in said for tried in found.refused.values() for said in tried.values())


def test_an_installed_library_is_not_edited(search, tmp_path, monkeypatch):
    (library := tmp_path / "site-packages").mkdir()
    (library / "cutting_library.py").write_text("def encode(layer, x):\n    return layer(x).detach()\n")
    monkeypatch.syspath_prepend(library)
    script = "import cutting_library\nmodel = mlp()\n"
    script += "fit(model.parameters(), lambda step: F.mse_loss(model[2](cutting_library.encode(model[0], x)), y))\n"
    found, _ = search((HEAD + script).encode())
    assert [each.code for each in found.now.report.findings] == ["gradient-blocked"] and found.trials.count == 1


def test_a_round_trip_through_a_function_that_has_no_twin_is_left_alone(search):
    script = """model = mlp()
def loss(step):
    hidden = model[0](x).detach().numpy()
    hidden = hidden / np.linalg.norm(hidden, axis=1, keepdims=True)
    return F.mse_loss(model[2](torch.from_numpy(hidden)), y)
fit(model.parameters(), loss)
"""
    found, _ = search((HEAD + script).encode())
    assert found.now.report.findings and found.trials.count == 1


def test_a_file_whose_lines_end_in_a_lone_cr_is_not_edited(search):
    found, _ = search((HEAD + CASES["no zero_grad"][0]).replace("\n", "\r").encode())
    assert found.now.report.findings and found.trials.count == 1

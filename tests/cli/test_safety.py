"""Nothing is lost, nothing huge is made, and the output stays readable."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from sarif_pydantic import Sarif

import framework
from framework.formats import to_bytes
from tests.cli.test_commands import BLOCKED, stopgrad  # noqa: F401
from tests.core.test_control_flow import loop
from tests.formats.samples import DATA

MODEL = "x = data(shape=[2, 3])\nweight = parameter(shape=[3, 1])\nloss = mean(square(x @ weight))\n"


@pytest.fixture
def run(stopgrad):  # noqa: F811
    Path("m.sg").write_text(MODEL)
    np.savez("feed.npz", x=np.ones((2, 3), "float32"))
    return stopgrad


@pytest.mark.parametrize(
    "command",
    [
        "run m.sg --random -o m.sg",
        "run m.sg --feed feed.npz -o ./feed.npz",
        "run m.sg --random -o link.npz",
        "run export --random -o export/inference.pdiparams",
        "run export/inference.pdmodel --random -o export/inference.pdiparams",
        "run m.sg --params feed.npz -o feed.npz",
        "check export --save export/inference.pdmodel",
        "check m.stopgrad --stop weight --save m.stopgrad",
        "capture -o feed.npz train.py --data=feed.npz",
        "capture -o model.py train.py",
        "capture -o feed.npz train.py",
    ],
)
def test_no_command_writes_over_an_input(command, run):
    shutil.copytree(DATA / "paddle2_export", "export")
    Path("link.npz").symlink_to("m.sg")
    Path("train.py").write_text("import model\n")
    Path("model.py").write_text("\n")
    framework.save(framework.load("m.sg"), "m.stopgrad")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    code, said = run(*command.split())
    assert code == 2 and "Give another name" in said
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_an_earlier_output_beside_the_model_is_replaced_and_keeps_its_mode(run):
    shutil.copytree(DATA / "paddle2_export", "export")
    for words in (["run", "export", "--random", "-o", "export/g.npz"], ["check", "m.sg", "--save", "m.stopgrad"]):
        assert run(*words)[0] == 0
        Path(words[-1]).chmod(0o600)
        assert run(*words)[0] == 0 and Path(words[-1]).stat().st_mode & 0o777 == 0o600


def test_saving_says_that_the_file_holds_source(run):
    assert "with your source's lines and paths" in run("check", "m.sg", "--save", "m.stopgrad")[1]


@pytest.mark.parametrize(
    "text, limit",
    [
        ("x = data(shape=[1, 50000], init='ones')\nloss = mean(x @ parameter(shape=[50000, 50000]))", "RUN_BYTES"),
        ("x = parameter(value=[1.0])\nloss = mean(unbind(expand(x, shape=[50000000])))", "PARTS"),
        ("x = torch.ones(1, requires_grad=True)\nloss = x.expand(50000000).unbind()[0]", "PARTS"),
    ],
)
def test_a_huge_tensor_or_list_is_refused_before_it_is_made(text, limit, run):
    Path("m.sg").write_text(text)
    tracemalloc.start()
    code, said = run("run", "m.sg")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert code == 2 and f"STOPGRAD_MAX_{limit}" in said and peak < 200e6


def test_an_endless_loop_is_an_error(run, monkeypatch):
    monkeypatch.setenv("STOPGRAD_MAX_LOOP_ITERATIONS", "50")
    Path("m.stopgrad").write_bytes(to_bytes(loop(10**9, "sin")))
    code, said = run("check", "m.stopgrad")
    assert code == 1 and "This loop does not end" in said and "No findings" not in said
    assert run("run", "m.stopgrad")[0] == 2
    assert "not checked: whether its loops end" in run("check", DATA / "paddle3_while.json")[1].splitlines()[-1]


def test_a_misspelt_feed_key_is_named(run):
    np.savez("feed.npz", x=np.ones((2, 3), "float32"), wieght=np.ones((3, 1), "float32"))
    named = "The feed has 'wieght', which the program does not. Is it 'weight'?"
    assert all(named in run(command, "m.sg", "--feed", "feed.npz")[1] for command in ("check", "run"))
    np.savez("feed.npz", X=np.ones((2, 3), "float32"), weight=np.ones((3, 1), "float32"))
    assert "no value for 'x'. The feed has 'X'" in run("run", "m.sg", "--feed", "feed.npz")[1]
    with pytest.warns(UserWarning, match="wieght"):
        framework.Executor().run(framework.load("m.sg"), {"x": np.ones((2, 3)), "wieght": np.ones((3, 1))}, "loss")


START = "x = data(shape=[4, 8], init='normal')\nh = x @ parameter(shape=[8, 8])\nloss = mean(h)\nfor i in repeat(60):\n"
LOOPS = {
    "gradient-blocked": "    h = tanh(h @ parameter(shape=[8, 8]))\n    h.stop_gradient = True\nloss = loss + mean(h * h @ parameter(shape=[8, 8]))",
    "missing-grad-maker": "    loss = loss + mean(h * range(0.0, 8.0))",
    "dead-loss-term": "    term = mean(square(h))\n    term.stop_gradient = True\n    loss = loss + term",
    "non-differentiable": "    loss = loss + mean(h * one_hot(argmax(x @ parameter(shape=[8, 8]), axis=1), depth=8))",
    "loss-broadcast": "    loss = loss + mean(square(h @ parameter(shape=[8, 1]) - data(shape=[4], init='normal')))",
}


@pytest.mark.parametrize("code", LOOPS)
def test_one_line_in_a_loop_is_one_finding_and_its_repair_clears_it(code, run):
    Path("m.sg").write_text(START + LOOPS[code])
    assert len(run("check", "m.sg")[1]) < 2000
    (finding,) = framework.diagnose(program := framework.load("m.sg")).findings
    assert finding.code == code
    for name in (*finding.fix.stop, *finding.fix.unstop) if finding.fix else ():
        program.var(name).stop_gradient = bool(finding.fix.stop)
    assert (code in [each.code for each in framework.diagnose(program).findings]) == (finding.fix is None)


def test_text_counts_what_it_leaves_out_and_json_keeps_all(run):
    lines = [f"loss = loss + mean(h * stop_gradient(x @ parameter(shape=[8, 8], name='w{n}')))" for n in range(25)]
    Path("m.sg").write_text(START.rpartition("for")[0] + "\n".join(lines))
    said = run("check", "m.sg")[1]
    assert said.count("-->") == 10 and "And 15 more, which --format json lists: 15 warning[gradient-blocked]." in said
    assert len(json.loads(run("check", "m.sg", "--format", "json")[1])["diagnostics"]) == 25


def test_sarif_has_a_line_and_a_relative_path_and_no_result_for_what_is_ignored(run):
    def results(*words):
        return Sarif.model_validate_json(run("check", *words, "--format", "sarif")[1]).runs[0].results

    def place(*words):
        physical = results(*words)[0].locations[0].physical_location
        return physical.artifact_location.uri, physical.region.start_line

    shutil.copytree(BLOCKED, "models/a b")
    Path("models/m.sg").write_text(MODEL.replace("x @ weight", "stop_gradient(x @ weight)"))
    assert place(Path("models/m.sg").resolve()) == ("models/m.sg", 3)
    program = framework.load("models/a b")
    for op in program.all_ops():
        op.source = framework.ir.Source("/elsewhere/net.py", 7)
    framework.save(program, "models/m.stopgrad")
    assert place("models/m.stopgrad") == ("models/m.stopgrad", 1)
    assert "At /elsewhere/net.py:7" in results("models/m.stopgrad")[0].message.text
    assert results("models/m.stopgrad", "--ignore", "gradient-blocked") == []

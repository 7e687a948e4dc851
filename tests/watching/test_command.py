"""`stopgrad watch` as a process: its options, its endings, and the set-ups that need one."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import framework
from framework.cli import main

ROOT = Path(__file__).parents[2]
STOPGRAD = [sys.executable, "-m", "framework"]
LOOP = """\
import os, signal, sys, time, torch
from torch import nn
torch.manual_seed(0)
model, x = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)), torch.randn(16, 4)
{setup}
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for step in range(1, {steps} + 1):
    loss = {loss}
    {clear}
    loss.backward()
    optimizer.step()
    {after}
print("done", loss.item(), sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def script(
    name="train.py", setup="", steps=20, loss="model(x).square().mean()", clear="optimizer.zero_grad()", after=""
):
    Path(name).write_text(LOOP.format(setup=textwrap.dedent(setup), steps=steps, loss=loss, clear=clear, after=after))


def watch(*words, launcher=()):
    command = [*launcher, *STOPGRAD, "watch", "-o", "run.stopgrad", *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def report():
    return framework.diagnose(framework.load("run.stopgrad"))


def plain(*words):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True)


def test_the_script_prints_and_warns_as_it_does_alone_and_check_reads_the_same_without_torch():
    script(clear="", loss="nn.functional.mse_loss(model(x), x)")
    done, alone = watch("--strict", "train.py", "--steps", "-o"), plain("train.py", "--steps", "-o")
    assert (
        done.returncode == 1 and done.stdout == f"{alone.stdout}{report()}\n" and "gradient-not-cleared" in done.stdout
    )
    assert "UserWarning" in alone.stderr and alone.stderr in done.stderr
    code = "import sys; from framework.cli import main; main(['check', 'run.stopgrad']); main(['draw', 'run.stopgrad', '-o', 'run.html']); assert 'torch' not in sys.modules"
    checked = plain("-c", code)
    assert (checked.returncode, checked.stdout) == (0, f"{report()}\n")
    assert "gradient-not-cleared" in Path("run.html").read_text()
    assert main(["check", "run.stopgrad", "--strict", "--ignore", "gradient-*:[02].*"]) == 0
    assert main(["check", "run.stopgrad", "--strict", "--ignore", "gradient-*:0.*"]) == 1


def test_a_module_beside_one_called_framework_with_json_and_a_limit_on_steps():
    Path("jobs").mkdir()
    Path("jobs/framework.py").write_text("")
    script("jobs/train.py", setup="assert 'framework' not in sys.modules", after="print(step)")
    done = watch("--format", "json", "--steps", "5", "-m", "jobs.train")
    assert done.returncode == 0 and done.stderr.startswith("1\n2\n3\n4\nSaved")
    assert json.loads(done.stdout)["ending"] == "stopped" and "Watched 5 steps" in done.stdout


def test_fail_fast_stops_before_the_update():
    setup = "import atexit; atexit.register(lambda: print('finite', model[0].weight.isfinite().all().item(), step))"
    script(setup=setup, loss="(model(x).square().sum() * (step != 12)).sqrt()")
    done = watch("--fail-fast", "train.py")
    assert done.returncode == 1 and "finite True 12" in done.stdout and "error[nan-gradient]" in done.stdout


def test_the_command_that_a_report_gives_finds_the_op():
    script(steps=30, loss="(model(x) + (model(x).detach() * (step != 20)).abs().log().sin()).square().mean()")
    (found,) = watch("train.py").returncode * report().findings
    assert found.help.endswith("stopgrad watch --trace 20 --steps 20 train.py")
    watch(*found.help.split()[-5:])
    assert "log is given numbers" in report().findings[0].detail


def test_a_traceback_is_the_scripts_own():
    script(loss="model(x[:, :3] if step == 2 else x).sum()")
    done = watch("train.py")
    assert done.returncode == 1 and plain("train.py").stderr in done.stderr
    assert done.stdout.splitlines()[-1] == "No findings. The script failed; not checked: the rest of the run."


@pytest.mark.parametrize(
    ("last", "ending", "said"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "killed", "SIGSEGV"),
        ("os.kill(os.getppid(), signal.SIGINT) or time.sleep(60)", "interrupted", "interrupted"),
        ("sys.exit(3)", "failed", "exited with 3"),
    ],
)
def test_any_ending_leaves_a_file_and_no_zero(last, ending, said):
    setup = "signal.signal(signal.SIGINT, signal.default_int_handler)"  # a background job inherits an ignored one
    script(setup=setup, clear="", after=f"step < 10 or {last}")
    done = subprocess.run(
        [*STOPGRAD, "watch", "-o", "run.stopgrad", "train.py"], capture_output=True, text=True, start_new_session=True
    )
    assert done.returncode == 1 and said in done.stdout
    assert report().ending == ending and report().findings[0].code == "gradient-not-cleared"


def test_a_finding_is_said_while_the_script_runs_and_survives_a_kill_of_both():
    script(steps=10**6, clear="", after="time.sleep(0.01)")
    command = [*STOPGRAD, "watch", "-o", "run.stopgrad", "train.py"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            assert "gradient-not-cleared" in process.stderr.readline()
            deadline = time.monotonic() + 60
            while not (Path("run.stopgrad").exists() and report().findings) and time.monotonic() < deadline:
                time.sleep(0.1)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert report().ending == "running" and report().findings and "the rest of the run" in str(report())


def test_tensors_keep_a_step_that_a_toggle_runs_again():
    script(loss="model[2](model[:2](x).detach()).square().mean()")
    assert watch("--tensors", "train.py").stdout.startswith(plain("train.py").stdout)
    program = framework.load("run.stopgrad")
    (found,) = framework.diagnose(program).findings
    program.var(found.vars[0]).stop_gradient = False
    after = framework.diagnose(program)
    assert main(["run", "run.stopgrad"]) == 0
    assert not after.findings and after.parameters["0.weight"].norm > 0


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "Name what to run"),
        (["absent.py"], "absent.py: No such file"),
        (["--python", "absent/python", "train.py"], "there is no program"),
        (["--python", "false", "train.py"], "Is it a Python"),
        (["--ignore", "nonsense", "train.py"], "There is no diagnostic"),
        (["-o", "train.py", "train.py"], "would be overwritten"),
        (["-o", "absent/run.stopgrad", "train.py"], "cannot be written"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(words, said, capsys):
    script()
    assert main(["watch", "-o", "run.stopgrad", *words]) == 2 and said in capsys.readouterr().err
    assert os.listdir() == ["train.py"] and Path("train.py").read_text().startswith("import")


def test_compiled_code_is_compiled_once_and_its_neighbours_are_traced():
    setup = """
        graphs = []
        def backend(graph, inputs):
            graphs.append(graph)
            return graph
        body = torch.compile(model[:2], backend=backend, fullgraph=True)
        head = torch.compile(lambda h: model[2](h), backend=backend, fullgraph=True)
    """
    script(setup=setup, steps=40, loss="head(body(x).detach()).square().mean()", after="assert len(graphs) == 2")
    done = watch("train.py")
    assert done.stdout.startswith(plain("train.py").stdout) and "Warning" not in done.stderr
    assert [each.code for each in report().findings] == ["gradient-blocked"] and "compiled code" in done.stdout


def test_a_whole_step_may_be_compiled():
    Path("train.py").write_text(
        "import torch\nmodel, x = torch.nn.Linear(4, 1), torch.randn(16, 4)\noptimizer = torch.optim.SGD(model.parameters(), 0.1)\n"
        "@torch.compile(backend='eager')\ndef step():\n    model(x).square().mean().backward()\n    optimizer.step()\n"
        "for _ in range(20):\n    step()\n"
    )
    assert watch("train.py").returncode == 0
    assert [each.code for each in report().findings] == ["gradient-not-cleared"], str(report())


TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr",
    "127.0.0.1",
    "--nproc-per-node",
    "2",
    "--no-python",
]
GROUP = "import torch.distributed as dist\ndist.init_process_group('gloo')\nx = x + dist.get_rank()\n"
DDP = GROUP + "model = nn.parallel.DistributedDataParallel(model)"
FSDP = (
    GROUP
    + "from torch.distributed.fsdp import fully_shard\nmesh = dist.init_device_mesh('cpu', (2,))\nfully_shard(model[2], mesh=mesh), fully_shard(model, mesh=mesh)"
)


@pytest.mark.parametrize(
    ("changes", "code", "said"),
    [
        ({"setup": FSDP}, None, "4 of 4 trainable parameters get a gradient."),
        ({"setup": FSDP + "\nmodel[1].forward = torch.Tensor.detach"}, "gradient-blocked", "'0.weight' and '0.bias'"),
        (
            {"setup": DDP, "loss": "model.module(x).square().mean()", "end": "del model, optimizer, loss"},
            "replicas-differ",
            "train.py:11",
        ),
        (
            {"setup": "model[0].spare = nn.Linear(1, 1)\n" + DDP},
            "backward-failed",
            "'0.spare.weight' and '0.spare.bias' were unused",
        ),
        (
            {"setup": DDP, "loss": "model(x / (step != 15 or not dist.get_rank()) * 0).sum()"},
            "nan-gradient",
            "step 15, rank 1",
        ),
    ],
    ids=["fsdp", "fsdp with a cut", "round the wrapper", "unused parameter", "nan on one rank"],
)
def test_two_ranks_give_one_report(changes, code, said):
    end = changes.pop("end", "")
    script(**changes, after="step < 20 or dist.barrier()")
    Path("train.py").write_text(Path("train.py").read_text() + end)
    done = watch("train.py", launcher=TORCHRUN)
    assert [each.code for each in report().findings] == [code] * bool(code), str(report())
    assert said in str(report()) and done.stdout.count("on each of 2 ranks") == 1


@pytest.mark.parametrize(
    "setup", [FSDP, "model = torch.compile(model, backend='aot_eager', fullgraph=True)"], ids=["fsdp", "compiled"]
)
def test_capture_takes_sharded_and_compiled_models(setup):
    script(setup=setup)
    command = [*TORCHRUN * (setup == FSDP), *STOPGRAD, "capture", "--strict", "-o", "run.stopgrad", "train.py"]
    assert subprocess.run(command, capture_output=True, timeout=300).returncode == 0
    assert not report().skipped and [each.norm > 0 for each in report().parameters.values()] == [True] * 4


def test_capture_does_not_shadow_a_module_called_framework():
    Path("job").mkdir()
    Path("job/framework.py").write_text("SCALE = 2")
    script("job/train.py", setup="from framework import SCALE")
    assert main(["capture", "-o", "run.stopgrad", "job/train.py"]) == 0 and sys.modules["framework"] is framework

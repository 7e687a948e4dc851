"""`stopgrad capture` on unmodified scripts."""

import json
import runpy
import sys
from textwrap import dedent

import pytest
import torch

import framework
from framework.cli import main
from tests.tracing.case import assert_same_gradients

pytestmark = pytest.mark.filterwarnings("ignore")

HEAD = """\
import sys, torch, torch.nn.functional as F
from torch import nn
torch.manual_seed(0)
"""
CLASSIFIER = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.LazyLinear(6), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(0.2))
            self.head = nn.Linear(6, 3)
            self.head.weight.data.normal_(0, 0.1)

        def forward(self, x):
            features = self.body(x)
            if "--detach" in sys.argv:
                features = features.detach()  # blame
            return self.head(features)

    data = torch.utils.data.TensorDataset(torch.randn(64, 4), torch.randint(3, (64,)))
    model, history = Net().double().float(), []
    optimizer, scaler = torch.optim.Adam(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
    for x, y in torch.utils.data.DataLoader(data, batch_size=8, shuffle=True):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        print("loss", loss.item())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        history.append((loss, {name: p.grad for name, p in model.named_parameters()}))
"""
GAN = """
    def train():
        G, D = nn.Sequential(nn.Linear(2, 4), nn.Tanh()), nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
        for_g, for_d = torch.optim.Adam(G.parameters()), torch.optim.Adam(D.parameters())
        for _ in range(3):
            D.zero_grad()
            F.softplus(-D(torch.randn(8, 4))).mean().backward()
            fake = G(torch.randn(8, 2))
            stale = D(fake)
            F.softplus(D(fake.detach())).mean().backward()
            for_d.step()  # blame
            G.zero_grad()
            F.softplus(-(stale if "--stale" in sys.argv else D(fake))).mean().backward()
            for_g.step()

    if __name__ == "__main__":
        train()
"""


@pytest.fixture
def capture(tmp_path, capsys):
    def run(body, *options, arguments=()):
        script, output = tmp_path / "train.py", tmp_path / "step.stopgrad"
        script.write_text(HEAD + dedent(body))
        status = main(["capture", "-o", str(output), "--format", "json", *options, str(script), *arguments])
        out, run.errors = capsys.readouterr()
        run.script, run.report = script, json.loads(out) if out else None
        run.program = framework.load(output) if output.exists() else None
        found = run.report["diagnostics"] if out else []
        assert all(each["source"]["code"].endswith("# blame") for each in found if each["source"]), found
        return status, [each["code"] for each in found]

    return run


@pytest.mark.parametrize("step", [1, 2, 7])
def test_the_nth_step_has_that_steps_gradients(capture, step):
    assert capture(CLASSIFIER, "--step", str(step)) == (0, [])
    assert capture.errors.count("loss ") == step and not capture.report["skipped"]
    assert sum(op.type == "aten.nll_loss_forward" for op in capture.program.all_ops()) == 1
    assert "torch.update" not in {op.type for op in capture.program.all_ops()}
    assert_same_gradients(capture.program, *runpy.run_path(str(capture.script))["history"][step - 1])


def test_arguments_reach_the_script_and_a_warning_fails_only_when_strict(capture):
    before = [*sys.argv], [*sys.path], torch.optim.Optimizer.zero_grad
    assert capture(CLASSIFIER, arguments=["--detach", "--strict"]) == (0, ["gradient-blocked"])
    assert capture(CLASSIFIER, "--strict", arguments=["--detach"]) == (1, ["gradient-blocked"])
    assert capture(CLASSIFIER, "--strict", "--ignore", "gradient-blocked", arguments=["--detach"]) == (0, [])
    assert (sys.argv, sys.path, torch.optim.Optimizer.zero_grad) == before


@pytest.mark.parametrize("step", [1, 2, 3, 5, 9])
def test_each_backward_call_of_a_gan_is_healthy(capture, step):
    assert capture(GAN, "--step", str(step)) == (0, [])
    if step % 3 == 0:
        assert capture.report["parameters"]["G.0.weight"]["gradient"]


def test_a_backward_call_that_would_raise(capture):
    assert capture(GAN, "--step", "3", arguments=["--stale"]) == (1, ["overwritten-variable"])
    script = """
        model = nn.Linear(2, 1)
        with torch.no_grad():
            loss = model(torch.ones(2)).sum()  # blame
        try:
            loss.backward()
        except Exception:
            pass
    """
    assert capture(script) == (1, ["loss-has-no-gradient"])


def test_state_carried_between_steps_is_an_input(capture):
    script = """
        rnn, state = nn.GRU(2, 3), None
        optimizer = torch.optim.SGD(rnn.parameters(), lr=0.1)
        for _ in range(3):
            output, state = rnn(torch.randn(2, 1, 2), state if state is None else state.detach())
            torch.autograd.backward(output, torch.ones_like(output))
            optimizer.step()
    """
    assert capture(script) == (0, [])
    first = capture.report["ops"]
    assert capture(script, "--step", "3") == (0, [])
    assert capture.report["ops"] <= first


def test_plain_tensors_updated_by_hand(capture):
    script = """
        slope, offset, x = torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True), torch.randn(8)
        for _ in range(3):
            (slope * x + offset).square().mean().backward()
            with torch.no_grad():
                slope -= 0.1 * slope.grad
    """
    assert capture(script, "--step", "2") == (0, [])
    assert [*capture.report["parameters"]] == ["slope", "offset"]


def test_a_closure_and_a_layer_left_out_of_the_optimizer(capture):
    script = """
        model = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1))
        optimizer = torch.optim.LBFGS(model[0].parameters())

        def closure():
            loss = model(torch.ones(2)).square().sum()
            loss.backward()
            return loss

        optimizer.step(closure)
    """
    assert capture(script, "--step", "2") == (0, ["not-in-optimizer"])
    assert capture.report["diagnostics"][0]["parameters"] == ["2.weight", "2.bias"]


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        "update(); optimizer.step(None)",
        "update(); optimizer.step(closure=None)",
        "optimizer.step(update)",
        "optimizer.step(closure=update)",
    ],
)
def test_numbers_are_checked_however_the_optimizer_was_called(capture, call, fused):
    script = f"""
        model, x = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)), torch.randn(4, 2)
        optimizer, history = torch.optim.AdamW(model.parameters(), 0.1, fused={fused}), []

        def update():
            optimizer.zero_grad()
            loss = (model(x) * (step != 3)).square().sum().sqrt()  # blame
            loss.backward()
            history.append((loss, {{name: p.grad for name, p in model.named_parameters()}}))

        for step in range(4):
            {call}
    """
    assert capture(script, "--step", "4") == (1, ["nan-gradient"])
    assert capture(script, "--step", "3") == (0, []) and not capture.report["skipped"]
    assert_same_gradients(capture.program, *runpy.run_path(str(capture.script))["history"][2])


@pytest.mark.parametrize(
    "made", ["model.bias * 2", "Squared.apply(model.bias)", "checkpoint(torch.tanh, model.bias, use_reentrant=True)"]
)
def test_a_tensor_that_is_computed_once_before_the_loop(capture, made):
    script = f"""
        from torch.utils.checkpoint import checkpoint
        from tests.tracing.test_whole_steps import Squared
        model = nn.Linear(2, 1)
        offset = {made}  # blame
        for _ in range(2):
            (model(torch.ones(2)) + offset).square().sum().backward()
    """
    assert capture(script, "--step", "2") == (1, ["freed-graph"])
    assert "compute it again" in capture.report["diagnostics"][0]["help"]


def test_a_second_call_on_the_same_loss(capture):
    script = """
        loss = nn.Linear(2, 1)(torch.ones(2)).square().sum()  # blame
        loss.backward()
        loss.backward()
    """
    assert capture(script, "--step", "2") == (1, ["freed-graph"])


@pytest.mark.parametrize(
    ("script", "options", "message"),
    [
        ("pass", [], "ended before any backward call"),
        ("sys.exit(3)", [], "exited with 3 before any backward call"),
        ("{}['key']", [], "KeyError: 'key' ("),
        ("def (", [], "SyntaxError"),
        (GAN, ["--step", "10"], "ended after 9 backward calls, not 10"),
        ("nn.Linear(2, 2)(torch.ones(2)).backward()", [], "must be one number"),
    ],
)
def test_a_script_that_gives_no_step_is_one_line_and_exit_2(capture, script, options, message):
    assert capture(script, *options) == (2, [])
    assert message in capture.errors and capture.errors.count("\n") == 1 and capture.program is None


def test_a_missing_script_or_folder_or_an_output_that_is_the_script(tmp_path, capsys):
    script = tmp_path / "train.py"
    assert main(["capture", "-o", str(tmp_path / "out"), str(script)]) == 2
    script.write_text("print('ran')")
    assert main(["capture", "-o", str(tmp_path / "no" / "out"), str(script)]) == 2
    assert main(["capture", "-o", str(script), str(script)]) == 2
    out, errors = capsys.readouterr()
    assert not out and errors.count("No such file") == 2 and "overwrite one of the inputs" in errors

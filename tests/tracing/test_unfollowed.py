"""A term that left torch is found, or else listed as not checked. Plain constants are neither."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import framework
from framework.tracing.script import capture_script

pytestmark = pytest.mark.filterwarnings("ignore")


def written(loss, p):
    terms = torch.zeros(2)
    terms[0], terms[1] = loss, p
    return terms.sum()


EXITS = {
    "float": float,
    "item": lambda p: p.item(),
    "tolist": lambda p: p.tolist(),
    "numpy": lambda p: float(p.detach().numpy()),
    "dlpack": lambda p: float(np.from_dlpack(p.detach())),
    "text": lambda p: float(f"{p:.5f}"),
    "int": lambda p: int(p * 1000),
}
FORMULAS = {
    "short factor": lambda p: 0.1234 * p,
    "long factor": lambda p: 0.12345 * p,
    "log1p": math.log1p,
    "affine": lambda p: 0.5 * p + 1,
    "rounded": lambda p: round(p, 2),
    "numpy": lambda p: np.arcsinh(np.float64(p)),
}
ENTRIES = {
    "added": lambda loss, p: loss + p,
    "subtracted from": lambda loss, p: (p - loss) * -0.5,
    "as a tensor": lambda loss, p: loss + 0.1 * torch.tensor(p),
    "weighted in a stack": lambda loss, p: (
        torch.stack([loss, torch.tensor(p).float()]) * torch.tensor([1, 0.1])
    ).sum(),
    "in a dot product": lambda loss, p: torch.stack([loss, torch.tensor(p).float()]) @ torch.tensor([1, 0.1]),
    "written into a tensor": written,
    "filled": lambda loss, p: loss + torch.full((), p),
    "stacked": lambda loss, p: torch.stack([loss, torch.tensor([p]).float()[0]]).sum(),
}


def said(program):
    report = framework.diagnose(program)
    return [each.code for each in report.findings] + [e.check for e in report.skipped if e.check != "not-in-optimizer"]


def captured(loss):
    torch.manual_seed(0)
    net, x = nn.Linear(4, 1), torch.randn(8, 4)
    return framework.capture(net, lambda: loss(net(x).square().mean(), net.weight.square().sum()))


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("exit", EXITS)
def test_a_term_that_left_torch_is_never_passed_in_silence(exit, formula, entry):
    program = captured(lambda loss, size: ENTRIES[entry](loss, FORMULAS[formula](EXITS[exit](size))))
    assert said(program) == ["dead-loss-term"]


def test_the_last_line_says_so_and_names_both_places():
    report = framework.diagnose(captured(lambda loss, size: loss + 0.12345 * float(size)))
    *_, reason, last = str(report).splitlines()
    assert reason.count(__file__) == 2 and "float()" in reason
    assert last.endswith("not checked: not-in-optimizer, dead-loss-term.")


MARGIN = 0.37


@pytest.mark.parametrize(
    "loss",
    [
        lambda loss, size: loss + MARGIN,  # nothing left torch
        lambda loss, size: -torch.distributions.Normal(loss, 1.0).log_prob(size),  # it only tests its arguments
        lambda loss, size: (float(size), written(loss, size))[1],
        lambda loss, size: (float(size), loss + 1e-3 + 2)[1],  # literals
        lambda loss, size: (float(size), sum([loss, MARGIN * size]))[1],  # a weight, and no term
        lambda loss, size: (loss + MARGIN, float(size))[0],  # logged afterwards
        lambda loss, size: (float(size), loss + torch.zeros(len([loss])).sum() + torch.tensor([0.5, 1.0]).sum())[1],
    ],
)
def test_constants_are_not_listed(loss):
    assert said(captured(loss)) == []


@pytest.mark.parametrize(
    ("term", "wanted"),
    [("margin", []), ("0.1 * torch.tensor(math.erf(float(net.weight.sum()))).to('cpu')", ["dead-loss-term"])],
)
def test_in_a_script_that_logs_its_loss(tmp_path, term, wanted):
    script = tmp_path / "train.py"
    script.write_text(
        "import math, torch\ntorch.manual_seed(0)\nnet, margin = torch.nn.Linear(2, 1), math.pi\nfor _ in range(2):\n"
        f"    loss = net(torch.ones(2)).square().sum() + {term}\n    loss.backward()\n    print(f'{{loss:.3f}}', loss.item())\n"
    )
    assert said(capture_script(str(script), step=2)) == wanted

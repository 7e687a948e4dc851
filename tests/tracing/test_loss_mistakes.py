"""The codes about how a loss is put together, on captured steps."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import framework

pytestmark = pytest.mark.filterwarnings("ignore")
LABEL, TARGET = torch.tensor([0, 1, 1, 0, 1, 0]), torch.linspace(0, 1, 6)
CASES = {
    "softmax twice": (lambda z: F.cross_entropy(z.softmax(1), LABEL), "wrong-loss-input"),
    "sigmoid twice": (lambda z: F.binary_cross_entropy_with_logits(z[:, 0].sigmoid(), TARGET), "wrong-loss-input"),
    "logits into nll": (lambda z: F.nll_loss(z, LABEL), "wrong-loss-input"),
    "log_softmax over the batch": (lambda z: F.nll_loss(z.log_softmax(0), LABEL), "wrong-loss-input"),
    "column into mse": (lambda z: F.mse_loss(z.sum(1, keepdim=True), TARGET), "loss-broadcast"),
    "column minus row": (lambda z: (z.sum(1, keepdim=True) - TARGET).square().mean(), "loss-broadcast"),
    "one class ignored": (lambda z: F.cross_entropy(z, LABEL, ignore_index=0), "ignored-targets"),
    "all ignored": (lambda z: F.cross_entropy(z, torch.full((6,), -100)), "ignored-targets"),
    "log_softmax twice": (lambda z: F.cross_entropy(z.log_softmax(1), LABEL), None),
    "log of softmax into nll": (lambda z: F.nll_loss(z.softmax(1).log(), LABEL), None),
    "pairs on purpose": (lambda z: (z[:, 0][:, None] - z[:, 1]).square().mean(), None),
    "pairs with data on purpose": (lambda z: (TARGET[:, None] - z.sum(1)).square().mean(), None),
}


@pytest.mark.parametrize("name", CASES)
def test_one_finding_or_none(name):
    torch.manual_seed(0)
    (loss, code), model, x = CASES[name], nn.Linear(3, 2), torch.randn(6, 3)
    report = framework.diagnose(framework.capture(model, lambda: loss(model(x))))
    assert [each.code for each in report.findings] == [code] * bool(code), str(report)

"""Float16 under a GradScaler is replayed with the scale."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import framework
from framework.formats import load_files, to_bytes

pytestmark = pytest.mark.filterwarnings("ignore")


def faint(weight=1e-6):
    """A model and a loss whose float16 gradients underflow unless they are scaled."""
    torch.manual_seed(0)
    net, x = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 16)), torch.randn(64, 8)
    y = net(x).detach() + 1

    def loss():
        with torch.autocast("cpu", torch.float16):
            return F.mse_loss(net(x), y) * weight

    return net, loss


def codes(report):
    return [each.code for each in report.findings]


def make_scaler(**options):
    return torch.amp.GradScaler("cpu", **options)


@pytest.mark.parametrize(
    "way", ["backward", "whole step", "divided afterwards", "returned scaled", "scaled by the caller"]
)
def test_the_gradients_are_those_that_the_scaler_unscales(way):
    (net, loss), scaler = faint(), make_scaler()

    def whole_step():
        scaler.scale(value := loss()).backward()
        return value

    step = {
        "whole step": whole_step,
        "backward": lambda: scaler.scale(loss()).backward(),
        "divided afterwards": lambda: (scaler.scale(loss() * 4) / 4).backward(),
        "returned scaled": lambda: scaler.scale(loss()),
        "scaled by the caller": loss,
    }[way]
    report = framework.diagnose(load_files({"step": to_bytes(framework.capture(net, step))}))
    assert codes(report) == [] and any("GradScaler" in note for note in report.notes), str(report)
    assert report.numbers.loss == pytest.approx(loss().item())
    scaler.scale(loss()).backward()
    for name, weight in net.named_parameters():
        assert report.parameters[name].norm == pytest.approx(weight.grad.norm().item() / 65536, rel=1e-3)
        assert report.parameters[name].norm > 0


def test_without_a_scaler_the_underflow_is_real_and_is_named():
    net, loss = faint()
    (finding,) = framework.diagnose(framework.capture(net, loss)).findings
    loss().backward()
    assert not net[0].weight.grad.any()
    assert finding.code == "dead-gradient" and "GradScaler" in finding.help


def test_an_overflow_that_the_scaler_would_back_off_from_is_no_finding():
    (net, loss), scaler = faint(weight=100.0), make_scaler()
    report = framework.diagnose(framework.capture(net, lambda: scaler.scale(loss()).backward()))
    assert codes(report) == [] and any("would skip the step" in note for note in report.notes), str(report)
    scaler.scale(loss()).backward()
    assert not net[2].bias.grad.isfinite().all()


def test_a_nan_that_no_scale_cures_is_a_finding():
    (net, loss), scaler = faint(), make_scaler()
    program = framework.capture(net, lambda: scaler.scale(loss() + (net[0].bias * 0).sum().sqrt()).backward())
    (finding,) = framework.diagnose(program).findings
    assert (finding.code, finding.op.type) == ("nan-gradient", "aten.sqrt")

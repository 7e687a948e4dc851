"""Capturing and watching on CUDA. `./dev cuda` runs these with the kernels' tests."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import framework
from tests.watching import broken, healthy, loops
from tests.watching.checks import check_broken, check_healthy

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


@pytest.mark.parametrize("case", broken.CASES, ids=lambda case: case.__name__)
def test_a_fault_is_one_finding_at_its_line(case, tmp_path):
    check_broken(case, tmp_path / "run.stopgrad", "cuda")


@pytest.mark.parametrize("case", healthy.CASES, ids=lambda case: case.__name__)
def test_a_correct_run_is_quiet_and_unchanged(case, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    check_healthy(case, "cuda")


@pytest.mark.parametrize("batches", [1, 4])
def test_a_step_synchronises_once(batches):
    model, x = loops.mlp().cuda(), torch.randn(16, 8, device="cuda")
    optimizer = loops.adam(model)
    with framework.watch(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for step in range(1, 31):
            torch.cuda.set_sync_debug_mode(int(21 <= step <= 30))
            optimizer.zero_grad()
            for _ in range(batches):
                model(x).square().mean().backward()
            optimizer.step()
        torch.cuda.set_sync_debug_mode(0)
    assert sum("called a synchronizing" in str(each.message) for each in caught) == 10


class Attention(nn.Linear):
    def forward(self, x):
        q = super().forward(x).view(2, 8, 2, 16).transpose(1, 2)
        return F.scaled_dot_product_attention(q, q.flip(2), q, is_causal=True)


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: 2 * gradient)


class Penalised(nn.Linear):
    def forward(self, x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(Doubled.apply(super().forward(x)).tanh().sum(), x, create_graph=True)[0]


LAYERS = {
    "efficient attention": (Attention, SDPBackend.EFFICIENT_ATTENTION, torch.float32),
    "flash attention": (Attention, SDPBackend.FLASH_ATTENTION, torch.bfloat16),
    "lstm": (nn.LSTM, SDPBackend.MATH, torch.float32),
    "gru": (nn.GRU, SDPBackend.MATH, torch.float32),
    "rms norm": (lambda *sizes: nn.Sequential(nn.Linear(*sizes), nn.RMSNorm(32)), SDPBackend.MATH, torch.float32),
    "gradient penalty": (Penalised, SDPBackend.MATH, torch.float32),
}


@pytest.mark.parametrize("there", ["cpu", "cuda"])
@pytest.mark.parametrize("here", ["cpu", "cuda"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_step_captured_on_one_device_replays_on_either(name, here, there):
    torch.manual_seed(0)
    make, backend, dtype = LAYERS[name]
    model, x = make(32, 32).to(here, dtype), torch.randn(2, 8, 32).to(here, dtype)

    def step():
        with sdpa_kernel([backend] if here == "cuda" else [SDPBackend.FLASH_ATTENTION]):
            result = model(x)
        return (result[0] if isinstance(result, tuple) else result).float().sin().sum()

    report = framework.diagnose(framework.capture(model, step), device=there)
    step().backward()
    assert not report.findings and report.numbers, str(report)
    for key, weight in model.named_parameters():
        assert report.parameters[key].norm == pytest.approx(weight.grad.float().norm().item(), rel=0.03), key

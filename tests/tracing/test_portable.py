"""CUDA's own kernels replay anywhere. tests/cuda compares them with the real ones."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from framework.ops.pytorch.aten import run_aten


def replay(name, args, **tensors):
    return run_aten(name, "default", tensors, args, torch.device("cpu"))


@pytest.mark.parametrize("kind", ["flash", "efficient", "cudnn"])
def test_attention(kind):
    q, k, v = torch.randn(3, 2, 2, 5, 4)
    got = replay(f"_scaled_dot_product_{kind}_attention", {"is_causal": True, "scale": 0.3}, query=q, key=k, value=v)
    torch.testing.assert_close(got[0], F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.3))


@pytest.mark.parametrize(
    ("name", "cell", "state"), [("lstm", nn.LSTMCell(3, 4), "cx"), ("gru", nn.GRUCell(3, 4), "hx")]
)
def test_cells(name, cell, state):
    x, h = torch.randn(2, 3), torch.randn(2, 4)
    gates = {"input_gates": x @ cell.weight_ih.T, "hidden_gates": h @ cell.weight_hh.T}
    got = replay(
        f"_thnn_fused_{name}_cell", {}, **gates, **{state: h}, input_bias=cell.bias_ih, hidden_bias=cell.bias_hh
    )
    torch.testing.assert_close(got[:-1], cell(x, (h, h)) if name == "lstm" else (cell(x, h),))


def test_rms_norm():
    x, weight = torch.randn(2, 4), torch.randn(4)
    got = replay("_fused_rms_norm", {"normalized_shape": [4], "eps": 0.1}, input=x, weight=weight)
    torch.testing.assert_close(got[0], x / (x.square().mean(1, keepdim=True) + 0.1).sqrt() * weight)

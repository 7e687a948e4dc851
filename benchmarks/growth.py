"""How capturing, diagnosing and drawing grow: with the length of a step, with its findings, and with the weights."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Iterator

import torch
from torch import nn

import framework
from benchmarks import paddle_peer
from benchmarks.capture import pretrained
from benchmarks.figure import ROOT, Figure, Unavailable, in_turn
from framework.view import render

LARGE = "HuggingFaceTB/SmolLM2-135M-Instruct"


def unrolled(steps: int) -> Callable[[], object]:
    torch.manual_seed(0)
    model, x = nn.ModuleList([nn.GRUCell(8, 16), nn.Linear(16, 1)]), torch.randn(steps, 16, 8)

    def step() -> torch.Tensor:
        states = [torch.zeros(16, 16)]
        for row in x:
            states.append(model[0](row, states[-1]))
        return model[1](torch.stack(states)).square().mean()

    return lambda: framework.diagnose(framework.capture(model, step))


def cut_heads(count: int) -> Callable[[], object]:
    torch.manual_seed(0)
    model, x = nn.ModuleList(nn.Linear(8, 1) for _ in range(count + 1)), torch.randn(4, 8)

    def step() -> torch.Tensor:
        loss = model[0](x).square().mean()
        for head in model[1:]:
            loss = loss + head(x).square().mean().item()
        return loss

    program = framework.capture(model, step)
    return lambda: render(framework.diagnose(program), format="svg")


def peak_mebibytes(who: str) -> float:
    """In a process of its own, in which freed memory goes back to the system at once."""
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.growth", who], capture_output=True, cwd=ROOT, env=environment
    )
    if done.returncode:
        raise Unavailable(done.stderr.decode().strip().rpartition("\n")[2])
    return int(done.stdout) / 2**20


def measure() -> Iterator[Figure]:
    long, short = in_turn(unrolled(1000), unrolled(100), runs=6, collect=True)
    yield Figure("capture and diagnose a GRU unrolled over 1,000 steps", long, short, "100 steps", at_most=12)
    many, few = in_turn(cut_heads(500), cut_heads(50), runs=6, collect=True)
    yield Figure("diagnose and draw 500 heads cut by .item()", many, few, "50 heads", at_most=12)
    ours, eager = map(peak_mebibytes, ("ours", "eager"))
    yield Figure("capture and diagnose 135M parameters: peak memory", ours, eager, "an eager step", "MiB", 1.5)


def _peak_bytes(who: str) -> int:
    """With the weights, and without the libraries."""
    import transformers.models.llama.modeling_llama  # noqa: F401

    before = paddle_peer.resident_bytes("VmRSS")
    model, step = pretrained(LARGE)
    _ = framework.diagnose(framework.capture(model, step)) if who == "ours" else step().backward()
    return paddle_peer.resident_bytes("VmHWM") - before


if __name__ == "__main__":
    print(_peak_bytes(sys.argv[1]))

"""One forward and backward run, beside eager PyTorch and Paddle's executor. CUDA too, where there is one."""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator

import torch

from benchmarks import paddle_peer
from benchmarks.figure import ROOT, Figure, in_turn
from benchmarks.models import MODELS, TRANSFORMERS, eager_step, our_step

STEPS = {"ours": our_step, "eager": eager_step}


def peak_mebibytes(who: str, model: str, device: str) -> float:
    """In a process of its own, in which freed memory goes back to the system at once."""
    command = [sys.executable, "-m", "benchmarks.running", who, model, device]
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=ROOT, env=environment).stdout) / 2**20


def measure() -> Iterator[Figure]:
    for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        for model in MODELS:
            name, real = f"{model} on {device}", "tiny" not in model  # the tiny one shows the cost of an op alone
            ours, eager = in_turn(our_step(model, device), eager_step(model, device), runs=33 if real else 99)
            yield Figure(f"{name}: one step", ours, eager, "eager PyTorch", at_most=1.1 if real else 1.5)
            if not real:
                continue
            memory = [peak_mebibytes(who, model, device) for who in STEPS]
            yield Figure(f"{name}: peak memory", memory[0], memory[1], "eager PyTorch", "MiB", 1.2)
            if device == "cpu" and (paddles := paddle_peer.ask(model, json.dumps(TRANSFORMERS.get(model)))):
                yield Figure(f"{name}: one step", ours, paddles["seconds"], "Paddle 3.3")
                yield Figure(f"{name}: peak memory", memory[0], paddles["bytes"] / 2**20, "Paddle 3.3", "MiB")


if __name__ == "__main__":
    # Our memory estimate loads this part of torch, as every torch optimizer does: 74 MiB that are no tensors.
    importlib.import_module("torch._dynamo")
    before = paddle_peer.resident_bytes("VmRSS")
    step = STEPS[sys.argv[1]](*sys.argv[2:])
    for _ in range(2):
        step()
    print(torch.cuda.max_memory_allocated() if sys.argv[3] == "cuda" else paddle_peer.resident_bytes("VmHWM") - before)

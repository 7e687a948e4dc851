"""What `stopgrad watch` costs: one script runs watched and unwatched, and the two processes take turns."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack

import torch

from benchmarks.figure import ROOT, Figure, Median, Unavailable

# The steps of one turn, the turns, and the target for time.
MODELS = {"MLP": (500, 40, 1.5), "ResNet-50": (1, 24, 1.03), "135M": (1, 24, 1.03), "135M with LoRA": (1, 24, 1.03)}
_LOOKED_AT = 5  # the first steps; the second and third are traced, and the first also pays for imports


def measure() -> Iterator[Figure]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for name in MODELS:
        yield from figures(name, device)
    yield from paddles_figures()


def paddles_figures() -> list[Figure]:
    if not (python := os.environ.get("STOPGRAD_PADDLE")):
        raise Unavailable("the rest needs STOPGRAD_PADDLE, a Python with Paddle")
    return _compared("Paddle's ResNet-50 on cpu", python, [str(ROOT / "benchmarks/paddle_trainee.py")], 1, 24, 1.05)


def figures(name: str, device: str) -> list[Figure]:
    script = [str(ROOT / "benchmarks/trainee.py"), name, device]
    return _compared(f"{name} on {device}", sys.executable, script, *MODELS[name])


def _compared(name: str, python: str, script: list[str], steps: int, turns: int, target: float) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        commands = (
            [sys.executable, "-m", "framework", "watch", "--python", python, "-o", f"{folder}/run.stopgrad", *script],
            [python, *script],
        )
        pair = [
            stack.enter_context(
                subprocess.Popen(
                    each, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
                )
            )
            for each in commands
        ]
        first = [[_turn(each, 1) for each in pair] for _ in range(_LOOKED_AT)]
        later = [[_turn(each, steps) for each in pair] for _ in range(turns)]
        for each in pair:
            each.communicate()

    def seconds(rows: list[list[tuple[float, float]]]) -> list[Median]:
        return [Median(row[side][0] for row in rows) for side in (0, 1)]

    label, peer = f"watching {name}", "unwatched"
    (watched, plain), (traced, untraced) = seconds(later), seconds(first[1:3])
    peak, plain_peak = (max(row[side][1] for row in later) for side in (0, 1))
    traced_peak, first_peak = (max(row[side][1] for row in first) for side in (0, 1))
    found = [
        Figure(f"{label}: a step", watched, plain, peer, at_most=target),
        Figure(f"{label}: a traced step", traced, untraced, peer, at_most=2),
        Figure(f"{label}: peak memory", peak, plain_peak, peer, "MiB", 1.05),
        Figure(f"{label}: peak memory of the first steps", traced_peak, first_peak, peer, "MiB"),
    ]
    if steps > 1:
        found.append(
            Figure(f"{label}: after {steps * turns:,} steps", peak, later[3][0][1], f"after {steps * 4:,}", "MiB", 1.01)
        )
    return found


def _turn(process: subprocess.Popen[str], steps: int) -> tuple[float, float]:
    assert process.stdin and process.stdout
    print(steps, file=process.stdin, flush=True)
    try:
        seconds, peak = map(float, process.stdout.readline().split())
    except ValueError:
        raise Unavailable("it needs transformers, peft and a download from Hugging Face: use ./dev bench") from None
    return seconds, peak

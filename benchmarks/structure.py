"""Reading, diagnosing and appending the backward pass, beside Paddle 3.3 and as programs grow."""

from __future__ import annotations

import subprocess
import sys
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import framework
from benchmarks import paddle_peer
from benchmarks.figure import Figure, Unavailable, corpus_case, in_turn

RUNS = 9


def everything(path: Path) -> None:
    program = framework.load(path)
    report = framework.diagnose(program).to_dict()
    assert framework.append_backward(program.var(report["loss"]))


def peak_mebibytes(path: Path) -> float:
    tracemalloc.start()
    everything(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def measure() -> Iterator[Figure]:
    small, large = corpus_case("paddle2/big_transformer_24"), corpus_case("paddle2/big_transformer_240")
    large_time, small_time = in_turn(partial(everything, large), partial(everything, small), runs=RUNS, collect=True)
    name = "240 layers: load, diagnose, append_backward"
    yield Figure(name, large_time, small_time, "24 layers", at_most=12)
    yield Figure(f"{name}, peak memory", peak_mebibytes(large), peak_mebibytes(small), "24 layers", "MiB", 12)

    path = corpus_case("paddle3/big_transformer_24")
    paddles, importing = paddle_peer.ask("backward", str(path)), paddle_peer.command("-c", "import paddle")
    if paddles is None or importing is None:
        raise Unavailable("the rest needs STOPGRAD_PADDLE, a Python with paddlepaddle 3.3")
    fresh = [framework.load(path).var("loss") for _ in range(RUNS + 1)]
    alone, together = in_turn(
        lambda: framework.append_backward(fresh.pop()), partial(everything, path), runs=RUNS, collect=True
    )
    peer = "Paddle's append_backward"
    yield Figure("24 layers: append_backward", alone, paddles["seconds"], peer, at_most=1 / 10)
    yield Figure("24 layers: load, diagnose, append_backward", together, paddles["seconds"], peer, at_most=1 / 3)

    check = [sys.executable, "-m", "framework", "check", str(corpus_case("paddle2/big_resnet50"))]
    ours, theirs = in_turn(
        *(partial(subprocess.run, each, check=True, capture_output=True) for each in (check, importing))
    )
    yield Figure("`stopgrad check` of ResNet-50, whole process", ours, theirs, "`import paddle`", at_most=1)

"""Paddle 3's side of the benchmarks. `ask` runs this file with the interpreter that STOPGRAD_PADDLE names."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ADDRESS_SPACE_KIB = 16_000_000  # Paddle's backward pass can grow without bound


def command(*arguments: str) -> list[str] | None:
    python = os.environ.get("STOPGRAD_PADDLE")
    limited = ["bash", "-c", f'ulimit -v {ADDRESS_SPACE_KIB}; exec "$@"', "bash"]
    return [*limited, python, *arguments] if python else None


def ask(*arguments: str) -> dict[str, float] | None:
    words = command(__file__, *arguments)
    if words is None:
        return None
    return json.loads(subprocess.run(words, check=True, capture_output=True, text=True).stdout.splitlines()[-1])


def resident_bytes(field: str, pid: int | str = "self") -> int:
    """VmRSS is the process's memory now, and VmHWM its peak."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def _append_backward(paddle: Any, path: str) -> dict[str, float]:
    times = []
    for _ in range(3):
        program = paddle.static.Program()
        paddle.base.core.deserialize_pir_program(path, program)
        loss = program.global_block().ops[-1].operand_source(0)
        with paddle.static.program_guard(program):
            start = time.perf_counter()
            paddle.static.append_backward(loss)
            times.append(time.perf_counter() - start)
    return {"seconds": statistics.median(times)}


def _step(paddle: Any, model: str, sizes: str) -> dict[str, float]:
    import numpy as np

    static, nn, before = paddle.static, paddle.nn, resident_bytes("VmRSS")
    paddle.base.core.set_num_threads(os.cpu_count())
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        if model == "resnet50":
            shape, net = [2, 3, 224, 224], paddle.vision.models.resnet50()
        else:
            layers, batch, length, width, heads = json.loads(sizes)
            blocks = [nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, "gelu") for _ in range(layers)]
            shape, net = [batch, length, width], nn.Sequential(*blocks)
        out = net(static.data("x", shape, "float32"))
        loss = paddle.mean(out * out)
        fetches = [loss, *(gradient for _, gradient in static.append_backward(loss) if gradient is not None)]
    executor, times = static.Executor(paddle.CPUPlace()), []
    executor.run(startup)
    feed = {"x": np.random.default_rng(0).standard_normal(shape, "float32")}
    for _ in range(4):
        start = time.perf_counter()
        executor.run(main, feed=feed, fetch_list=fetches)
        times.append(time.perf_counter() - start)
    return {"seconds": statistics.median(times[1:]), "bytes": resident_bytes("VmHWM") - before}


if __name__ == "__main__":
    import paddle

    paddle.enable_static()
    print(
        json.dumps(_append_backward(paddle, sys.argv[2]) if sys.argv[1] == "backward" else _step(paddle, *sys.argv[1:]))
    )

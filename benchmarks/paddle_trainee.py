"""As `trainee.py`, for Paddle's ResNet-50 in dynamic mode."""

from __future__ import annotations

import sys
import time

import paddle
from peak import peak_since_last_asked  # type: ignore[import-not-found]


def main() -> None:
    paddle.seed(0)
    model, x, y = paddle.vision.models.resnet50(), paddle.randn([4, 3, 224, 224]), paddle.randint(0, 1000, [4])
    optimizer = paddle.optimizer.AdamW(1e-4, parameters=model.parameters())
    for line in sys.stdin:
        start = time.perf_counter()
        for _ in range(int(line)):
            optimizer.clear_grad()
            paddle.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        print((time.perf_counter() - start) / int(line), peak_since_last_asked(), flush=True)


if __name__ == "__main__":
    main()

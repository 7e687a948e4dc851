"""One eager step as a Program.

In PyTorch, `recorder` sees every aten op and writes it on a `tape`. `aliases` turns views and in-place writes into pure
ops, `calls` sees what torch does outside its ops, `outside` follows values that leave torch and come back, and
`functions` records hand-written backward passes. `program` then names everything and builds the Program.

A Paddle step is recorded by the probe instead, for `paddle_step`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from framework.ir import Program
from framework.tracing.paddle_step import capture_paddle, is_paddles
from framework.tracing.step_function import capture_torch

__all__ = ["capture"]


def capture(model: Any, step: Callable[[], Any], optimizer: Any = None) -> Program:
    """Run `step()`, which returns the loss, and record it as a Program that carries its tensors.

    A step that calls backward itself is judged by the losses of those calls.
    `model` is a torch module or a paddle.nn.Layer, a list or dict of those and of weights, or None. Weights, buffers,
    `.grad` and the random state are left as they were, also if the step raises.
    """
    return (capture_paddle if is_paddles(model, optimizer) else capture_torch)(model, step, optimizer)

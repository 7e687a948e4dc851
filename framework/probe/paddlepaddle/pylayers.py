"""See into a PyLayer of a step that is being kept, by running its forward and backward once more, on copies."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import paddle
from paddle import Tensor

from ..tape import Observed, Operation
from .recorder import PaddleTracer


@dataclass
class InsideLayer:
    arguments: list[Observed]  # of the real call
    inputs: list[Observed]  # their copies
    results: list[Observed]
    upstream: list[Observed]
    gradients: list[Observed | None]
    ops: list[Operation]
    forward_ops: int


def rehearse(tracer: PaddleTracer, kind: Any, arguments: list[Observed], args: Any, kwargs: Any) -> InsideLayer:
    """Call it while the tracer is not busy. `arguments` are what the tensors in `args` and `kwargs` stood for."""
    inputs: list[Observed] = []

    def stand_in(tensor: Tensor, values: list[Observed]) -> Tensor:
        copy = tracer.backend.unseen(lambda: tensor.detach().clone(), ())
        values.append(tracer.backend.unseen(tracer.follow_as_input, (copy,)))
        return copy

    def copied(held: Any) -> Any:
        if isinstance(held, list | tuple):
            return type(held)(map(copied, held))
        return stand_in(held, inputs) if isinstance(held, Tensor) else held

    def listed(held: Any) -> list[Any]:
        return [each for part in held for each in listed(part)] if isinstance(held, list | tuple) else [held]

    def ignore(*args: Any) -> None: ...

    saved: list[Tensor] = []
    context = SimpleNamespace(save_for_backward=lambda *held: saved.extend(held), saved_tensor=lambda: tuple(saved))
    context.mark_not_inplace = context.set_materialize_grads = ignore
    outer, tracer.recent, random = tracer.recent, deque(), paddle.get_rng_state()
    try:
        returned = kind.forward(context, *copied(args), **{key: copied(held) for key, held in kwargs.items()})
        outputs = [each.clone() for each in listed(returned) if isinstance(each, Tensor)]
        results, forward_ops, upstream = [*map(tracer.read, outputs)], len(tracer.recent), list[Observed]()
        passed = listed(kind.backward(context, *(stand_in(each, upstream) for each in outputs)))
        gradients = [None if each is None else tracer.read(each.clone()) for each in passed]
        if not all(each.producer for each in (*results, *filter(None, gradients))):
            raise ValueError("a result does not depend on the inputs")
        return InsideLayer(arguments, inputs, results, upstream, gradients, [*tracer.recent], forward_ops)
    finally:
        tracer.recent = outer
        paddle.set_rng_state(random)

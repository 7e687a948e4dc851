"""Record one call of a step function, and leave the model as it was.

Its backward calls and updates are noted and not run. So there is little to put back, and a backward call that
would crash cannot take the caller's process along.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import paddle
from paddle import Tensor, nn
from paddle.optimizer import Optimizer

from ..loop.autograd import BackwardRun
from ..loop.graphs import TracedCall
from ..loop.orders import Orders
from ..records import Header, KeptStep
from ..sites import Send
from ..tape import Operation, history
from .backend import schedule_of
from .keeper import Keeper
from .patches import PaddleAttachment


class NoLoss(Exception):
    """Its argument is what the step has returned."""


def record_step(send: Send, parts: Sequence[Any], step: Callable[[], Any], optimizers: Sequence[Optimizer]) -> KeptStep:
    """`parts` are layers and weights."""
    recording = _Recording(send, Header(), Orders())
    census, tracer = recording.watcher.census, recording.tracer
    layers = [each for each in parts if isinstance(each, nn.Layer)]
    census.adopt(layers)
    for each in parts:
        census.meet(each) if isinstance(each, nn.Layer) else census.number(each, search=False)
    held = {weight for each in optimizers for weight in census.updaters[census.updater(each)].weights}
    own = {number for _, number in census.numbers.items()}
    recording.looks_into_static, tracer.keeper = True, (keeper := Keeper(tracer))
    with ExitStack() as undo:
        _keep_state(undo, layers, optimizers)
        recording.start()
        undo.callback(recording.detach)
        returned = step()
        if not recording.losses and not isinstance(returned, Tensor):
            raise NoLoss(returned)
        losses = recording.losses or [returned]
        call = BackwardRun(
            [paddle.add_n([each.sum() for each in losses]) if losses[1:] else losses[0]], recording.site, None, False
        )
        recording.detach()
        census.refresh()
        kept = keeper.step(
            TracedCall(tracer, recording.autograd, call, 0), call.site, held if optimizers else None, own or None
        )
    send("header", None, recording.watcher.header)
    return kept


class _Recording(PaddleAttachment):
    def __init__(self, send: Send, header: Header, orders: Orders) -> None:
        super().__init__(send, header, orders)
        self.losses: list[Tensor] = []
        self.site: int | None = None
        self._spent: dict[Operation, int | None] = {}

    def _differentiate(
        self, run: Callable[[], Any], losses: list[Tensor], inputs: list[Tensor] | None, given: dict[str, Any]
    ) -> Any:
        self.losses, self.site = [*self.losses, *losses], self.watcher.sites.here()
        for op in history(self._safely(lambda: [*map(self.tracer.read, losses)]), lambda value: value.seen.live):
            if op in self._spent:
                op.earlier = -1 if self._spent[op] is None else self._spent[op]
            elif not given.get("retain_graph"):
                self._spent[op] = self.site
        return None if inputs is None else self.switch.aside(run)  # paddle.grad changes nothing, and its result is used

    def _update(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        closure = kwargs.get("closure", args[1] if args[1:] else None)
        return closure() if callable(closure) else None

    _clear = _update


def _keep_state(undo: ExitStack, layers: list[nn.Layer], optimizers: Sequence[Optimizer]) -> None:
    undo.callback(paddle.set_rng_state, paddle.get_rng_state())
    for layer in layers:
        for tensor in (*layer.parameters(), *layer.buffers()):
            undo.callback(_put_back, tensor, tensor.detach().clone(), tensor.stop_gradient)
        for each in layer.sublayers(include_self=True):
            undo.callback(setattr, each, "training", each.training)
    for schedule in filter(None, map(schedule_of, optimizers)):
        undo.callback(schedule.set_state_dict, schedule.state_dict())


def _put_back(tensor: Tensor, numbers: Tensor, is_stopped: bool) -> None:
    tensor.set_value(numbers)
    tensor.stop_gradient = is_stopped

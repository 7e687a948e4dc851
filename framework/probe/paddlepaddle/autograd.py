"""What Paddle's own graph, and the tape, can tell about a backward call."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from paddle import Tensor

from ..loop.autograd import Autograd, BackwardRun, Clue, Write, first_write_after
from ..origins import Suspect
from ..records import Failure
from ..tape import Observed, Operation, history
from .nans import Sentries
from .recorder import PaddleTracer
from .tensors import grad_fn, is_leaf_node, node_of, nodes_behind

_MOST_COUNTED = 5000
_SAVE_NOTHING = {"scale", "assign", "clone", "transpose", "copy_to", "contiguous", "split", "split_with_num"}
_SCALES = {"add", "subtract", "multiply", "divide"}  # if the other operand is a Python number


class PaddleAutograd(Autograd):
    def __init__(self, tracer: PaddleTracer, sentries: Sentries) -> None:
        self._tracer, self._sentries = tracer, sentries

    def look_behind(self, call: BackwardRun) -> None:
        call.nodes = [*nodes_behind([*map(node_of, call.losses)])]

    def serves_others(self, call: BackwardRun) -> bool:
        nodes = (grad_fn(tensor) for tensor, _ in self._tracer.census.numbers.items())
        weights = {node.node_ptr() for node in nodes if node is not None}
        return any(is_leaf_node(node) and node.node_ptr() not in weights for node in call.nodes)

    def size(self, call: BackwardRun) -> int:
        return sum(1 for _ in itertools.islice(nodes_behind([*map(node_of, call.losses)]), _MOST_COUNTED))

    def reached(self, call: BackwardRun, loss: Observed) -> Iterable[Operation]:
        ops = history([loss], lambda value: value.seen.live and not value.seen.stop)
        for op in ops:
            saves = op.name not in _SAVE_NOTHING and not (op.name in _SCALES and len(op.inputs) == 1)
            op.freed |= op.earlier is not None and saves
        return ops

    def learn(self, call: BackwardRun) -> None:
        self._tracer.spent += call.nodes
        self._sentries.learn(call.traced.ops if call.traced else [])

    def clue(self, call: BackwardRun) -> Clue | None:
        return self._sentries.hook()

    def explain_loss(self, call: BackwardRun, loss: Tensor) -> Suspect:
        return self._sentries.in_loss()

    def blame(self, failure: Failure, call: BackwardRun, steps: dict[int, Write]) -> None:
        """An optimizer's step is never the writer: Paddle does not count it as a write."""
        if (op := self._tracer.entered) is None:
            return
        failure.op, failure.op_site = op.name, op.site
        if "inplace operation" in failure.message and (write := first_write_after(op, (*op.reads, *op.outputs), {})):
            _, failure.writer, failure.writer_site = write

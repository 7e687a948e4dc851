"""Ask torch's own graph about a backward call."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from .. import private
from ..loop.autograd import Autograd, BackwardRun, Clue, Write, first_write_after
from ..loop.tracer import Tracer
from ..origins import Suspect
from ..records import Failure
from ..tape import Observed, Operation
from . import nans
from .recorder import TAG
from .tensors import node_name, nodes_behind

_MOST_PATTERNS = 64


class TorchAutograd(Autograd):
    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._census = tracer, tracer.census
        self._patterns: dict[int | None, nans.Pattern] = {}
        self._nodes_made = 0

    def look_behind(self, call: BackwardRun) -> None:
        call.nodes = nodes_behind([each.grad_fn for each in call.losses])
        for node in call.nodes if not self._census.is_sharded else ():
            leaf = getattr(node, "variable", None)
            if isinstance(leaf, nn.Parameter) and self._tracer.values.get(leaf) is None:
                self._census.number(leaf)

    def serves_others(self, call: BackwardRun) -> bool:
        return any(map(self._serves_another, call.nodes))

    def size(self, call: BackwardRun) -> int:
        before, self._nodes_made = self._nodes_made, private.next_sequence_nr()
        return self._nodes_made - before

    def reached(self, call: BackwardRun, loss: Observed) -> Iterable[Operation]:
        for node in call.nodes:
            if (op := node.metadata.get(TAG)) and op.earlier is not None:
                op.freed |= _is_freed(node)
        return {node.metadata[TAG]: None for node in call.nodes if TAG in node.metadata}

    def learn(self, call: BackwardRun) -> None:
        if len(self._patterns) < _MOST_PATTERNS or call.site in self._patterns:
            self._patterns[call.site] = nans.Pattern(call.nodes)

    def clue(self, call: BackwardRun) -> Clue | None:
        pattern = self._patterns.get(call.site)
        if pattern is None or call.losses[0].grad_fn is None:
            return None
        hooked = pattern.hook(call.losses[0].grad_fn)
        return lambda: nans.in_gradient(hooked)

    def explain_loss(self, call: BackwardRun, loss: Tensor) -> Suspect:
        return nans.in_loss(loss, self._patterns.get(call.site))

    def blame(self, failure: Failure, call: BackwardRun, steps: dict[int, Write]) -> None:
        if (entered := self._tracer.entered) is not None:
            failure.op, failure.op_site = entered.name, entered.site
        if "inplace operation" not in failure.message:
            return
        for node in call.nodes or nodes_behind([each.grad_fn for each in call.losses]):
            if any(isinstance(each, RuntimeError) and "inplace" in str(each) for _, each in private.saved_by(node)):
                op: Operation | None = node.metadata.get(TAG)
                failure.op, failure.op_site = (op.name, op.site) if op else (node_name(node), None)
                if op and (write := first_write_after(op, (*op.reads, *op.outputs), steps)):
                    _, failure.writer, failure.writer_site = write
                return

    def _serves_another(self, node: Any) -> bool:
        """It hands a gradient to an input, or to a module's backward hook."""
        leaf = getattr(node, "variable", None)
        if leaf is None:
            return type(node).__name__.startswith("BackwardHook")
        return not isinstance(leaf, nn.Parameter) and self._census.numbers.get(leaf) is None


def _is_freed(node: Any) -> bool:
    if not hasattr(type(node), "saved_tensors"):
        return private.has_freed_tensors(node)
    return True  # a custom function's context: asking would unpack what it saved

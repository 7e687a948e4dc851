"""Where paths to the loss are cut, and which cut comes first."""

from __future__ import annotations

import enum
import heapq
import itertools
from collections.abc import Hashable, Iterable, Iterator, Set
from dataclasses import dataclass

from framework.backward.values import Node, Value
from framework.ir import GradState, Operator, Variable, words
from framework.ops.meaning import Meaning


class CutKind(enum.Enum):
    """Each value is the cost of crossing one: any number of a cheaper kind is preferred to one of a dearer."""

    ZERO = 1
    FLAG = 1 << 24
    NON_DIFFERENTIABLE = 1 << 48


@dataclass(frozen=True)
class Cut:
    """`value` is where the gradient stops: a stopped variable, or the output of the op that ends the path."""

    kind: CutKind
    value: Value

    @property
    def op(self) -> Operator | None:
        return self.value.producer.op if self.value.producer else None

    @property
    def order(self) -> int:
        return self.value.order

    @property
    def quantises(self) -> bool:
        """It is a quantisation op, or the flag that comes with one."""
        node, var = self.value.producer, self.value.var
        if self.kind is CutKind.FLAG and var.stop_gradient and not (var.stopped_by or var.is_toggled):
            return any(reader.info.means(Meaning.STOPS_ITS_INPUT) for reader in self.value.consumers)
        return self.kind is CutKind.NON_DIFFERENTIABLE and node is not None and node.info.means(Meaning.QUANTISES)

    @property
    def cost(self) -> int:
        """A quantised model has such an op on every path, so one is no reason to blame another path."""
        return 1 if self.quantises else self.kind.value

    @property
    def cause(self) -> Hashable:
        """Cuts that one op, one statement or the quantising of the model made are one cause."""
        stop = self.value.var.stopped_by
        if self.quantises:
            return Meaning.QUANTISES
        if self.kind is CutKind.FLAG:
            return stop.group if stop and stop.group else self.value.var
        return self.kind, self.op

    def __str__(self) -> str:
        node, var = self.value.producer, self.value.var
        if self.kind is CutKind.FLAG or node is None:
            return words.flag_phrase(var) + " as the input of a quantiser" * self.quantises
        name = words.short_type(node.op)
        if self.kind is CutKind.ZERO:
            return f"the derivative of {name} is zero everywhere"
        if node.info.gradient is GradState.NON_DIFFERENTIABLE:
            return f"{name} is not differentiable"
        if not self.value.is_float and var.dtype:
            return f"{name} gives {var.name} as {var.dtype}, which carries no gradient"
        return f"{name} passes no gradient from {var.name} to this input"


def op_cut(source: Value, node: Node, output: Value) -> Cut | None:
    """What the op itself does to the gradient on its way from `output` to `source`."""
    if source not in node.grad_inputs or output not in node.grad_outputs:
        return Cut(CutKind.NON_DIFFERENTIABLE, output)
    return Cut(CutKind.ZERO, output) if node.info.gradient is GradState.ZERO else None


@dataclass(slots=True)
class _Route:
    cost: int
    next: Value | None
    first: Cut | None  # the first cut after this value that ends the path
    first_zero: Cut | None


class Routes:
    """For each ancestor of `targets`, its data path to one of them that is the easiest to repair."""

    def __init__(self, targets: Iterable[Value], stopped: Set[Variable]) -> None:
        self.stopped = stopped
        self._routes = {target: _Route(0, None, None, None) for target in targets}
        tie = itertools.count()
        pending = [(0, next(tie), target) for target in self._routes]
        while pending:
            cost, _, value = heapq.heappop(pending)
            route, node = self._routes[value], value.producer
            if node is None or cost > route.cost:
                continue
            first = route.first
            if value.var in stopped:
                cost, first = cost + CutKind.FLAG.value, Cut(CutKind.FLAG, value)
            for source in node.data:
                longer = _Route(cost, value, first, route.first_zero)
                if cut := op_cut(source, node, value):
                    longer.cost += cut.cost * source.is_float  # among integers the path is cut already
                    if cut.kind is CutKind.ZERO:
                        longer.first_zero = cut
                    else:
                        longer.first = cut
                if source not in self._routes or longer.cost < self._routes[source].cost:
                    self._routes[source] = longer
                    heapq.heappush(pending, (longer.cost, next(tie), source))

    def __contains__(self, value: Value) -> bool:
        return value in self._routes

    def cost(self, value: Value) -> int:
        return self._routes[value].cost

    def first_cut(self, value: Value) -> Cut | None:
        """Where the trouble begins for `value`. A zero derivative counts only if nothing ends the path."""
        route = self._routes[value]
        return route.first or route.first_zero

    def path(self, value: Value) -> list[Value]:
        path = [value]
        while following := self._routes[path[-1]].next:
            path.append(following)
        return path

    def cuts(self, value: Value) -> Iterator[Cut]:
        """Every cut from `value`, its own flag included, to the target."""
        if value.var in self.stopped:
            yield Cut(CutKind.FLAG, value)
        for source, output in itertools.pairwise(self.path(value)):
            if output.producer and source.is_float and (cut := op_cut(source, output.producer, output)):
                yield cut
            if output.var in self.stopped:
                yield Cut(CutKind.FLAG, output)


def frontier(starts: Iterable[Value], on_path: Set[Value], stopped: Set[Variable], zero: bool = False) -> list[Cut]:
    """The cuts that together block every path from `starts` through `on_path`. With `zero`, round is one too."""
    seen = set(starts)
    cuts = {Cut(CutKind.FLAG, value): None for value in seen if value.var in stopped}
    pending = [value for value in seen if value.var not in stopped]
    while pending:
        value = pending.pop()
        for node in value.consumers:
            for output in (output for output in node.outputs if output in on_path and value in node.data):
                cut = op_cut(value, node, output)
                if cut and (zero or cut.kind is not CutKind.ZERO):
                    cuts[cut] = None
                elif output.var in stopped:
                    cuts[Cut(CutKind.FLAG, output)] = None
                elif output not in seen:
                    seen.add(output)
                    pending.append(output)
    return sorted(cuts, key=lambda cut: cut.order)

"""A backward call: its arguments, the state that it met, and what its loss has to do with another."""

from __future__ import annotations

import math
from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from framework.ir import Source
from framework.tracing.loss_terms import combines_terms, term_records
from framework.tracing.tape import Record, Tape, TapeValue, as_list, history


@dataclass(frozen=True)
class BackwardArguments:
    tensors: list[Any]
    gradients: list[Any]
    inputs: list[Any]
    retains: bool

    @classmethod
    def of(cls, args: tuple[Any, ...], kwargs: dict[str, Any], is_grad: bool = False) -> BackwardArguments:
        """Of `Tensor.backward`, of `autograd.backward`, or of `autograd.grad`, which takes its inputs second."""
        names = ("tensors", *("inputs",) * is_grad, "gradient", "retain_graph", "create_graph")
        given = dict(zip(names, args, strict=False)) | kwargs
        tensors, inputs = as_list(given.get("tensors")), given.get("inputs")
        gradients = next(
            (given[key] for key in ("gradient", "grad_tensors", "grad_outputs") if given.get(key) is not None), None
        )
        retains = given.get("create_graph") if given.get("retain_graph") is None else given["retain_graph"]
        return cls(
            tensors,
            [None] * len(tensors) if gradients is None else as_list(gradients),
            [*inputs.values()] if isinstance(inputs, dict) else as_list(inputs),
            bool(retains),
        )

    def loss(self) -> Any:
        """A tensor whose gradient is the one that the call computes."""
        pairs = zip(self.tensors, self.gradients, strict=True)
        terms = [tensor if weight is None else (tensor * weight.detach()).sum() for tensor, weight in pairs]
        return sum(terms[1:], terms[0])


@dataclass(frozen=True)
class BackwardCall:
    """The state of the step when the call was made. What happens later cannot harm that call."""

    loss: TapeValue
    source: Source | None
    order: int
    frozen: Set[Tensor]
    records: list[Record]  # all since the call before, those that the loss does not use included
    inputs: Set[Tensor]  # if there are any, the call computes only their gradients


def only_reports(returned: TapeValue, calls: list[BackwardCall]) -> bool:
    """Whether what the step returns only tells of these calls' losses, and is no new loss to call backward on."""
    spent = {value for call in calls for record in term_records(call.loss) for value in record.reads}
    spent |= {call.loss for call in calls}
    numbers = {value for value in spent if math.prod(value.shape) == 1}
    return _is_made_of(returned, numbers, lambda record: True) or _is_made_of(returned, spent, combines_terms)


def _is_made_of(value: TapeValue, parts: Set[TapeValue], by: Callable[[Record], bool]) -> bool:
    """Whether it is computed from `parts` and constants, by such ops alone."""
    records = history([value], lambda record: parts.isdisjoint(record.writes) and by(record))
    ends = {value, *(each for record in records for each in record.reads)}
    ends -= {each for record in records for each in record.writes}
    return all(end in parts or not end.tracked for end in ends)


def loss_of(calls: list[BackwardCall], returned: TapeValue | None, tape: Tape) -> TapeValue:
    """The sum of the calls' losses. That of a single call gives way to a returned loss of which it is a multiple."""
    total = part = calls[0].loss
    while len(calls) == 1 and part.producer and combines_terms(part.producer):
        varying = [value for value in part.producer.reads if value.tracked]
        if len(varying) != 1:
            break
        (part,) = varying
        if part is returned:
            return part
    for call in calls[1:]:
        like, inputs = max(total, call.loss, key=lambda value: len(value.shape)), {"self": total, "other": call.loss}
        total = tape.derive("aten.add", like, inputs, overload="Tensor", kind="elementwise_add", source=call.source)
    return total

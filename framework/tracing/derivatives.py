"""Ask autograd what it does with an op, by trying the op once on tensors that the step gave it."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from framework.tracing.schemas import Schema
from framework.tracing.tape import as_list, is_freed


@dataclass
class Derivative:
    """Arguments and results are named as in the op's schema."""

    saves: dict[str, set[str]] = field(default_factory=dict)  # for each differentiable argument, what it needs kept
    missing: set[str] = field(default_factory=set)  # arguments whose derivative is "not implemented"
    results: set[str] = field(default_factory=set)  # those that take a gradient


_answers: dict[Hashable, Derivative] = {}


class DerivativeTrials:
    """They are put after the step, since inside an op autograd is switched off."""

    def __init__(self) -> None:
        self._examples: dict[Hashable, tuple[Schema, dict[str, Any]]] = {}

    def note(self, schema: Schema, given: dict[str, Any]) -> Hashable:
        question = (schema, *((name, _trait(value)) for name, value in given.items()))
        if question not in _answers and question not in self._examples:
            self._examples[question] = schema, {name: _mapped(value, Tensor.detach) for name, value in given.items()}
        return question

    def answer(self, question: Hashable) -> Derivative:
        if question not in _answers:
            with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                _answers[question] = _try(*self._examples.pop(question))
        return _answers[question]


def _trait(value: Any) -> Hashable:
    """What an op's derivative can depend on."""
    if isinstance(value, Tensor):
        return value.dtype, value.layout
    if isinstance(value, list | tuple):
        return frozenset(map(_trait, value))
    return value if isinstance(value, str | bool | torch.dtype) else None


def _mapped(value: Any, change: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_mapped(item, change) for item in value]
    return change(value) if isinstance(value, Tensor) else value


def _floats(value: Any) -> list[Tensor]:
    return [each for each in as_list(value) if isinstance(each, Tensor) and each.dtype in _DIFFERENTIABLE]


_DIFFERENTIABLE = {torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128}


def _try(schema: Schema, example: dict[str, Any]) -> Derivative:
    found = Derivative()
    for name in (name for name, value in example.items() if _floats(value)):
        given = {key: _mapped(value, _own) for key, value in example.items()}
        leaves = [tensor.requires_grad_() for tensor in _floats(given[name])]
        # Batch norm changes its statistics without saying so in its schema.
        given |= {key: _mapped(given[key], Tensor.clone) for key in (*schema.written, *_STATISTICS) if key in given}
        saved: list[Tensor] = []
        try:
            with torch.autograd.graph.saved_tensors_hooks(lambda t, saved=saved: saved.append(t) or t, lambda t: t):  # type: ignore[misc]
                returned = schema.function(**given)
        except RuntimeError:  # "not differentiable with respect to argument", or an out= form
            continue
        results = schema.results_of(given, returned)
        ends = {key: [each for each in _floats(held) if each.requires_grad] for key, held in results.items()}
        outputs = [tensor for tensors in ends.values() for tensor in tensors]
        if not outputs:
            continue
        try:
            gradients = torch.autograd.grad(outputs, leaves, [*map(torch.ones_like, outputs)], allow_unused=True)
            if all(gradient is None for gradient in gradients):
                continue
        except RuntimeError as error:
            if "not implemented" in str(error) and "derivative" in str(error):
                found.missing.add(name)
        kept = {id(tensor) for tensor in saved}
        held = {key: value for key, value in given.items() if key not in schema.written} | results
        found.saves[name] = {key for key, value in held.items() if any(id(each) in kept for each in as_list(value))}
        found.results |= {key for key, tensors in ends.items() if tensors}
    return found


_STATISTICS = ("running_mean", "running_var")


def _own(tensor: Tensor) -> Tensor:
    if is_freed(tensor):
        return tensor.new_ones(tensor.shape)
    return tensor.clone() if tensor.is_inference() else tensor.detach()

"""Put back what a captured step changed."""

from __future__ import annotations

import random
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from framework.probe import private
from framework.tracing.aliases import has_memory, layout_of


class Undo(ExitStack):
    """Leaving it restores, last change first, the random state and everything that it was told to keep."""

    def __init__(self) -> None:
        super().__init__()
        self._kept: set[Any] = set()
        self.callback(random.setstate, random.getstate())
        self.callback(np.random.set_state, np.random.get_state())
        self.callback(private.grad_switch, torch.is_grad_enabled())
        self.callback(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_initialized():
            self.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())

    def keep_modules(self, modules: Iterable[nn.Module]) -> None:
        """What each module holds, whatever the step assigns. A cache's size must go back with the cache."""
        for module in modules:
            parts = private.own_parameters(module), private.own_buffers(module), private.own_modules(module)
            for table in (vars(module), *parts):  # TorchScript's are no dicts
                self._keep_table(table)
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                self.keep_tensor(tensor)

    def keep_tensor(self, tensor: Tensor) -> None:
        if tensor.is_leaf and self._is_new(id(tensor)):
            self.callback(_reset, tensor, tensor.data, tensor.requires_grad, tensor.grad)

    def keep_contents(self, tensor: Tensor) -> None:
        """Called before a write. Restoring through `.data` leaves the version counter alone."""
        if has_memory(tensor) and self._is_new((tensor.data_ptr(), layout_of(tensor))) and 0 not in tensor.stride():
            self.callback(_refill, tensor.data, tensor.detach().clone())

    def keep_generator(self, generator: torch.Generator) -> None:
        if self._is_new(id(generator)):
            self.callback(generator.set_state, generator.get_state())

    def keep_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        state = {parameter: dict(entry) for parameter, entry in optimizer.state.items()}
        if self._is_new(id(optimizer)):
            self.callback(optimizer.state.update, state)
            self.callback(optimizer.state.clear)
            for group in optimizer.param_groups:  # a scheduler sets the rate here
                self._keep_table(group)

    def keep_attributes(self, owner: Any) -> None:
        """Those of a scheduler or a scaler, what its own dicts hold, and the schedulers that it chains."""
        if self._is_new(id(owner)):
            for table in (vars(owner), *vars(owner).values()):
                self._keep_table(table)
                for inner in table if isinstance(table, list) else ():
                    if isinstance(inner, LRScheduler):
                        self.keep_attributes(inner)

    def _keep_table(self, table: Any) -> None:
        if isinstance(table, dict):
            self.callback(table.update, dict(table))
            self.callback(table.clear)

    def _is_new(self, key: Any) -> bool:
        new = key not in self._kept
        self._kept.add(key)
        return new


def _reset(tensor: Tensor, data: Tensor, requires_grad: bool, grad: Tensor | None) -> None:
    if tensor.grad_fn is not None:  # a buffer that the step wrote a differentiable value into
        tensor.detach_()
    if not has_memory(tensor) or not tensor.is_set_to(data):
        tensor.data = data
    if tensor.requires_grad != requires_grad:
        tensor.requires_grad_(requires_grad)
    tensor.grad = grad


def _refill(tensor: Tensor, contents: Tensor) -> None:
    with torch.inference_mode(tensor.is_inference()):
        tensor.data.copy_(contents)

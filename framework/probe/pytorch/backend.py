"""Torch's tensors, modules and optimizers, as the loop model asks about them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from .. import private
from ..loop.backend import Backend, Norms, Sampler, spacing
from ..loop.identity import ByIdentity
from ..records import ABSENT, FROZEN, Updater
from . import tensors
from .tensors import joined, plain

_version = private.version.target
_SMALL = 1 << 20
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)


class TorchSampler(Sampler):
    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._plans = [_plan(each) for each in weights]
        self.sizes = [size for size, _, _ in self._plans]
        self._all_views = all(direct for _, _, direct in self._plans)
        self._keeps_views = (
            self._all_views and all(each.is_cpu for each in weights) and sum(map(torch.numel, weights)) < _SMALL
        )
        self._views: tuple[list[int], list[Tensor]] = [], []

    def take(self, weights: list[Tensor]) -> Tensor:
        """The views of a small model are kept. Those of a large one would keep its memory once it has moved."""
        pointers = [*map(Tensor.data_ptr, weights)] if self._keeps_views else None
        if pointers is None or pointers != self._views[0]:
            pairs = zip(weights, self._plans, strict=True)
            views = [
                w.detach().as_strided((size,), (step,)) if is_view else _copied(w, size, step)
                for w, (size, step, is_view) in pairs
            ]
            if pointers is None:
                return joined(views)
            self._views = pointers, views
        return joined(self._views[1])

    def take_gradients(self, weights: list[Tensor]) -> Tensor | None:
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in weights]
        alike = (
            not one.is_sparse and one.stride() == other.stride() for one, other in zip(gradients, weights, strict=True)
        )
        return self.take(gradients) if self._all_views and all(alike) else None

    def versions(self, weights: list[Tensor]) -> list[int]:
        return [*map(_version, weights)]


class TorchBackend(Backend):
    dialect = "torch"
    tensor_type, parameter_type, module_type, optimizer_type = Tensor, nn.Parameter, nn.Module, Optimizer
    replica_type = DistributedDataParallel
    phases = {os.path.join("parallel", "distributed.py"): "replicas", os.path.join("amp", "grad_scaler.py"): "step"}

    def __init__(self) -> None:
        self.schedules = ByIdentity()  # for an optimizer: its scheduler's type, site and steps

    def unseen(self, work: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        return tensors.unseen(work, args)

    def has_grad(self) -> bool:
        return torch.is_grad_enabled()

    def is_live(self, tensor: Tensor) -> bool:
        return tensor.requires_grad

    def is_leaf(self, tensor: Tensor) -> bool:
        return tensor.grad_fn is None

    def is_on_host(self, tensor: Tensor) -> bool:
        return tensor.is_cpu

    def is_lazy(self, tensor: Tensor) -> bool:
        return nn.parameter.is_lazy(tensor)

    def dtype_name(self, tensor: Tensor) -> str:
        return tensors.dtype_name(tensor)

    def shape(self, tensor: Tensor) -> list[int]:
        return [] if tensor.is_nested or nn.parameter.is_lazy(tensor) else [*map(int, tensor.shape)]

    def version(self, tensor: Tensor) -> int:
        return 0 if tensor.is_inference() else _version(tensor)

    def shard(self, tensor: Tensor) -> Tensor:
        return private.local_part(tensor)

    def summary(self, tensor: Tensor) -> tuple[Any, ...] | None:
        return tensors.summary(tensor)

    def unit_peaks(self, tensor: Tensor, axes: list[int]) -> Tensor | None:
        return tensor.amax(axes) if plain(tensor) is tensor else None

    def mean(self, loss: Tensor) -> Tensor | float | None:
        numbers = plain(loss)
        if numbers is None or not numbers.numel():
            return None
        numbers = numbers if numbers.numel() == 1 else numbers.mean()
        return numbers.item() if numbers.is_cpu else numbers.clone()

    def gradients(self, weights: Sequence[Tensor], given: Sequence[Tensor | None] | None = None) -> Norms:
        found, marks = [], []
        for weight, gradient in zip(weights, [each.grad for each in weights] if given is None else given, strict=True):
            if gradient is not None and (type(gradient) is not Tensor or gradient.is_sparse or gradient.is_complex()):
                gradient = plain(gradient)
            if gradient is None:
                marks.append(ABSENT if weight.requires_grad else FROZEN)
            else:
                found.append(gradient)
                marks.append(0.0)
        return joined(tensors.norms(found), torch.stack) if found else None, marks

    def sampler(self, weights: Sequence[Tensor]) -> Sampler:
        return TorchSampler(weights)

    def digests(self, weights: Mapping[int, Tensor]) -> dict[int, int]:
        sums = {number: each.int() for number, held in weights.items() if (each := tensors.digest(held)) is not None}
        return dict(zip(sums, joined([*sums.values()], torch.stack).tolist() if sums else [], strict=True))

    def fetch(self, parts: Sequence[Tensor]) -> np.ndarray:
        flat = joined([each if each.dim() == 1 else each.reshape(1) for each in parts]).cpu()
        return (flat if flat.dtype is torch.float64 else flat.float()).numpy()

    def read(self, numbers: Sequence[Tensor | float]) -> list[float]:
        return tensors.read(numbers)

    def is_module(self, held: Any) -> bool:
        return isinstance(held, nn.Module) and "training" in vars(held)

    def named_modules(self, root: nn.Module) -> Iterable[tuple[str, nn.Module]]:
        return root.named_modules()

    def own_parameters(self, module: nn.Module) -> Mapping[str, Tensor | None]:
        return private.own_parameters(module)

    def unwrapped(self, module: nn.Module) -> nn.Module:
        while isinstance(module, DistributedDataParallel | nn.DataParallel) or private.is_compiled(module):
            module = next(module.children())
        return module

    def moves_statistics(self, layer: nn.Module) -> bool:
        return getattr(layer, "running_mean", None) is not None

    def has_modes(self, layer: nn.Module) -> bool:
        if isinstance(layer, _DROPOUTS):
            return layer.p > 0
        has_dropout = isinstance(layer, nn.RNNBase | nn.MultiheadAttention) and layer.dropout > 0
        return has_dropout or self.moves_statistics(layer)

    def held_by(self, optimizer: Optimizer) -> list[Tensor] | None:
        if "param_groups" not in vars(optimizer):
            return None
        return [each for group in optimizer.param_groups for each in group["params"]]

    def rate(self, optimizer: Optimizer) -> Tensor | float | None:
        rates = [group.get("lr") for group in optimizer.param_groups]
        if isinstance(rates[0], Tensor):
            return rates[0].clone()
        return max((float(each) for each in rates if each is not None), default=None)

    def describe(self, optimizer: Optimizer, record: Updater) -> None:
        groups = optimizer.param_groups
        peaks = [group[key] for group in groups for key in ("initial_lr", "max_lr") if type(group.get(key)) is float]
        epsilon = groups[0].get("eps") if groups else None
        record.peak, record.epsilon = max(peaks, default=None), epsilon if isinstance(epsilon, float) else None
        if schedule := self.schedules.get(optimizer):
            record.scheduler, record.scheduler_site, record.scheduler_steps = schedule


def _plan(weight: Tensor) -> tuple[int, int, bool]:
    """How many elements to take, how far apart, and whether a view can show them."""
    numbers = plain(weight)
    count = 0 if numbers is None else numbers.numel()
    is_dense = numbers is weight and (weight.is_contiguous() or weight.is_contiguous(memory_format=torch.channels_last))
    return *spacing(count), bool(count) and is_dense and type(weight) in (Tensor, nn.Parameter)


def _copied(weight: Tensor, size: int, stride: int) -> Tensor:
    numbers = plain(weight)
    if numbers is None or numbers.numel() <= (size - 1) * stride:
        return torch.zeros(size, device="cpu")
    return numbers.reshape(-1)[::stride][:size]

"""Paddle's tensors, layers and optimizers, as the loop model asks about them."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.base.framework import EagerParamBase
from paddle.optimizer import Optimizer, lr

from ..loop.backend import Backend, Norms, Sampler, spacing
from ..loop.identity import ByIdentity
from ..records import ABSENT, FROZEN, Updater
from . import tensors

_DROPOUTS = (nn.Dropout, nn.Dropout2D, nn.Dropout3D, nn.AlphaDropout)
_POWER_ITERATION = ("weight_u", "weight_v")


class PaddleSampler(Sampler):
    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._plans = [spacing(math.prod(each.shape)) for each in weights]
        self.sizes = [size for size, _ in self._plans]

    def take(self, weights: list[Tensor]) -> np.ndarray:
        return tensors.samples(weights, self._plans)

    def take_gradients(self, weights: list[Tensor]) -> np.ndarray | None:
        gradients = [each._grad_ivar() for each in weights]
        if any(each is not None and not each.is_dense() for each in gradients):
            return None
        pairs = zip(gradients, weights, strict=True)
        return self.take([paddle.zeros_like(weight) if each is None else each for each, weight in pairs])


class PaddleBackend(Backend):
    """Its numbers are numpy's, and are on the host at once."""

    dialect = "paddle"
    tensor_type, parameter_type, module_type, optimizer_type = Tensor, EagerParamBase, nn.Layer, Optimizer
    replica_type = paddle.DataParallel
    phases = {
        os.path.join("paddle", "amp", "grad_scaler.py"): "step",
        **{os.path.join("paddle", "optimizer", name): "optimizer" for name in os.listdir(paddle.optimizer.__path__[0])},
    }
    backward_may_crash = True  # as it does through the indices of topk

    def __init__(self) -> None:
        self.is_measuring = False
        self.scheduled_at = ByIdentity()

    def unseen(self, work: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        was_measuring, self.is_measuring = self.is_measuring, True
        try:
            with np.errstate(all="ignore"):
                return work(*args)
        finally:
            self.is_measuring = was_measuring

    def has_grad(self) -> bool:
        return paddle.is_grad_enabled()

    def is_live(self, tensor: Tensor) -> bool:
        return not tensor.stop_gradient

    def is_leaf(self, tensor: Tensor) -> bool:
        return tensors.node_of(tensor) is None

    def is_on_host(self, tensor: Tensor) -> bool:
        return True  # there is nothing left to wait for, wherever it is

    def dtype_name(self, tensor: Tensor) -> str:
        return tensors.dtype_name(tensor)

    def shape(self, tensor: Tensor) -> list[int]:
        return [*tensor.shape]

    def version(self, tensor: Tensor) -> int:
        return tensor.inplace_version if tensor._is_initialized() and tensor.is_dense() else 0

    def summary(self, tensor: Tensor) -> tuple[float, ...] | None:
        return tensors.summary(tensor)

    def unit_peaks(self, tensor: Tensor, axes: list[int]) -> np.ndarray:
        return tensors.peaks(tensor, axes)

    def mean(self, loss: Tensor) -> float | None:
        return float(tensors.flat(loss).mean()) if tensors.has_numbers(loss) and 0 not in loss.shape else None

    def gradients(self, weights: Sequence[Tensor], given: Sequence[Tensor | None] | None = None) -> Norms:
        """An optimizer passes over a frozen weight, whatever gradient it still holds."""
        found, marks = [], []
        for weight, gradient in zip(weights, given or [each._grad_ivar() for each in weights], strict=True):
            if weight.stop_gradient or gradient is None or not tensors.has_numbers(gradient):
                marks.append(FROZEN if weight.stop_gradient else ABSENT)
            else:
                found.append(gradient)
                marks.append(0.0)
        return tensors.norms(found) if found else None, marks

    def sampler(self, weights: Sequence[Tensor]) -> Sampler:
        return PaddleSampler(weights)

    def digests(self, weights: Mapping[int, Tensor]) -> dict[int, int]:
        return {number: tensors.digest(each) for number, each in weights.items() if tensors.has_numbers(each)}

    def fetch(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts, dtype=np.float64)

    def read(self, numbers: Sequence[float]) -> list[float]:
        return [*map(float, numbers)]

    def is_module(self, held: Any) -> bool:
        return isinstance(held, nn.Layer) and "_sub_layers" in vars(held)

    def named_modules(self, root: nn.Layer) -> Iterable[tuple[str, nn.Layer]]:
        return root.named_sublayers(include_self=True)

    def own_parameters(self, module: nn.Layer) -> Mapping[str, Tensor | None]:
        return {key: each for key, each in module._parameters.items() if not _is_statistic(key, each)}

    def own_statistics(self, module: nn.Layer) -> Mapping[str, Tensor]:
        return {key: each for key, each in module._parameters.items() if _is_statistic(key, each)}

    def attributes(self, module: nn.Layer) -> Mapping[str, Any]:
        """Paddle files a plain tensor among the buffers, but leaves it out of the state dict."""
        plain = module._non_persistable_buffer_names_set
        return vars(module) | {key: each for key, each in module._buffers.items() if key in plain}

    def unwrapped(self, module: nn.Layer) -> nn.Layer:
        while isinstance(module, paddle.DataParallel):
            module = module._layers
        return module

    def moves_statistics(self, layer: nn.Layer) -> bool:
        is_fixed = getattr(layer, "_use_global_stats", None) or getattr(layer, "_is_test", None)
        return "_mean" in layer._parameters and not is_fixed

    def has_modes(self, layer: nn.Layer) -> bool:
        if isinstance(layer, _DROPOUTS):
            return layer.p > 0
        has_dropout = isinstance(layer, nn.LSTM | nn.GRU | nn.SimpleRNN | nn.MultiHeadAttention) and layer.dropout > 0
        return has_dropout or self.moves_statistics(layer)

    def held_by(self, optimizer: Optimizer) -> list[Tensor] | None:
        groups = vars(optimizer).get("_param_groups")
        if groups is None:
            return None
        return [each for group in groups for each in (group["params"] if isinstance(group, dict) else [group])]

    def rate(self, optimizer: Optimizer) -> float:
        """A group's `learning_rate` is a factor on the optimizer's."""
        groups = (group for group in optimizer._param_groups if isinstance(group, dict))
        return float(optimizer.get_lr()) * max((group.get("learning_rate", 1.0) for group in groups), default=1.0)

    def describe(self, optimizer: Optimizer, record: Updater) -> None:
        epsilon, schedule = getattr(optimizer, "_epsilon", None), schedule_of(optimizer)
        record.epsilon = epsilon if isinstance(epsilon, float) else None
        if schedule is not None:
            record.scheduler, record.scheduler_site = type(schedule).__name__, self.scheduled_at.get(schedule)
            record.scheduler_steps, record.peak = steps_of(schedule), _peak(schedule)


def schedule_of(optimizer: Optimizer) -> lr.LRScheduler | None:
    rate = getattr(optimizer, "_learning_rate", None)
    return rate if isinstance(rate, lr.LRScheduler) else None


def steps_of(schedule: lr.LRScheduler) -> int:
    """With the step that its constructor takes."""
    return schedule.last_epoch + 1


def _peak(schedule: lr.LRScheduler) -> float | None:
    if isinstance(schedule, lr.NoamDecay):  # its base is a factor
        return None
    if isinstance(schedule, lr.PiecewiseDecay):
        return float(max(schedule.values))
    return float(
        schedule.end_lr if isinstance(schedule, lr.LinearWarmup) else getattr(schedule, "max_lr", schedule.base_lr)
    )


def _is_statistic(key: str, held: Tensor | None) -> bool:
    return (
        held is not None
        and (key in ("_mean", "_variance", "_scale", "_state", "_accum") or key in _POWER_ITERATION)
        and held.stop_gradient
    )

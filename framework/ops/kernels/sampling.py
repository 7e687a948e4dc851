"""Random tensors. They follow Paddle's distributions, but not its sequence of numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from framework.ir import GradState
from framework.ops.checks import has_rank, require, sizes_of, torch_dtype
from framework.ops.examples import example, floats, positive
from framework.ops.kernels.creation import batch_shape
from framework.ops.kernels.unary import zero_grad
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

_RANDOM = GradState.NON_DIFFERENTIABLE
_SHAPE = {"ShapeTensor": "shape", "ShapeTensorList": "shape"}


def _empty(shape: Sequence[int], dtype: Any, device: torch.device) -> Tensor:
    return torch.empty(sizes_of(shape), dtype=torch_dtype(dtype), device=device)


def _seeded(generator: torch.Generator, seed: int) -> torch.Generator:
    """An op with a seed of its own draws the same numbers in every run."""
    return generator.manual_seed(seed) if seed else generator


@op(
    "uniform_random",
    "-> Out",
    gradient=_RANDOM,
    from_tensor=_SHAPE,
    spelled="uniform",
    examples=[example(shape=[2, 3], min=0.0, max=2.0), example(shape=[3, 3], diag_num=3, diag_step=3)],
)
def uniform(
    *,
    shape: Sequence[int] = (),
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    dtype: Any = "float32",
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
    device: torch.device,
    generator: torch.Generator,
) -> Tensor:
    require(min <= max, f"min must not be greater than max. But received min = {min} and max = {max}.")
    out = _empty(shape, dtype, device).uniform_(min, max, generator=_seeded(generator, seed))
    if diag_num > 0:
        out.view(-1)[:: diag_step + 1][:diag_num].fill_(diag_val)
    return out


@op(
    "gaussian_random",
    "-> Out",
    gradient=_RANDOM,
    from_tensor=_SHAPE,
    spelled="normal gaussian",
    examples=[example(shape=[2, 3], mean=1.0, std=0.5)],
)
def gaussian(
    *,
    shape: Sequence[int] = (),
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: Any = "float32",
    device: torch.device,
    generator: torch.Generator,
) -> Tensor:
    require(std >= 0, f"std must not be negative. But received {std}.")
    return _empty(shape, dtype, device).normal_(mean, std, generator=_seeded(generator, seed))


@op("truncated_gaussian_random", "-> Out", gradient=_RANDOM, examples=[example(shape=[2, 3], std=0.5)])
def truncated_gaussian(
    *,
    shape: Sequence[int],
    mean: float = 0.0,
    std: float = 1.0,
    a: float | None = None,
    b: float | None = None,
    seed: int = 0,
    dtype: Any = "float32",
    device: torch.device,
    generator: torch.Generator,
) -> Tensor:
    """The values lie between `a` and `b`, or without them within two deviations of the mean."""
    require(std > 0, f"std must be positive. But received {std}.")
    low, high = mean - 2 * std if a is None else a, mean + 2 * std if b is None else b
    first, last = (math.erf((bound - mean) / (std * math.sqrt(2))) for bound in (low, high))
    drawn = uniform(shape=shape, min=first, max=last, seed=seed, dtype=dtype, device=device, generator=generator)
    return (drawn.erfinv() * (std * math.sqrt(2)) + mean).clamp(low, high)


@op(
    "uniform_random_batch_size_like",
    "Input -> Out",
    gradient=_RANDOM,
    shape_only="Input",
    examples=[example(floats(2, 3), shape=[-1, 4])],
)
def uniform_batch_size_like(
    like: Tensor,
    *,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    dtype: Any = "float32",
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
    device: torch.device,
    generator: torch.Generator,
) -> Tensor:
    sizes = batch_shape(like, shape, input_dim_idx, output_dim_idx)
    diagonal = {"diag_num": diag_num, "diag_step": diag_step, "diag_val": diag_val}
    return uniform(
        shape=sizes, min=min, max=max, seed=seed, dtype=dtype, device=device, generator=generator, **diagonal
    )


@op(
    "gaussian_random_batch_size_like",
    "Input -> Out",
    gradient=_RANDOM,
    shape_only="Input",
    examples=[example(floats(2, 3), shape=[-1, 4])],
)
def gaussian_batch_size_like(
    like: Tensor,
    *,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: Any = "float32",
    device: torch.device,
    generator: torch.Generator,
) -> Tensor:
    sizes = batch_shape(like, shape, input_dim_idx, output_dim_idx)
    return gaussian(shape=sizes, mean=mean, std=std, seed=seed, dtype=dtype, device=device, generator=generator)


@op("randint", "-> Out", gradient=_RANDOM, from_tensor=_SHAPE, dtype="int64", examples=[example(shape=[4], high=3)])
def randint(
    *,
    shape: Sequence[int] = (),
    low: int = 0,
    high: int,
    seed: int = 0,
    dtype: Any = "int64",
    device: torch.device,
    generator: torch.Generator,
) -> Tensor:
    require(low < high, f"low must be less than high. But received low = {low} and high = {high}.")
    return _empty(shape, dtype, device).random_(low, high, generator=_seeded(generator, seed))


@op("randperm", "-> Out", gradient=_RANDOM, dtype="int64", examples=[example(n=5)])
def randperm(
    *, n: int, seed: int = 0, dtype: Any = "int64", device: torch.device, generator: torch.Generator
) -> Tensor:
    return torch.randperm(n, dtype=torch_dtype(dtype), device=device, generator=_seeded(generator, seed))


@op("bernoulli", "X -> Out", gradient=_RANDOM, examples=[example(floats(2, 3, low=0))])
def bernoulli(x: Tensor, *, generator: torch.Generator) -> Tensor:
    return torch.bernoulli(x, generator=generator)


@op("poisson", "X -> Out", gradient=GradState.ZERO, examples=[example(positive(2, 3))])
def poisson(x: Tensor, *, generator: torch.Generator) -> Tensor:
    return torch.poisson(x, generator)


poisson.grad()(zero_grad)


@op("multinomial", "X -> Out", gradient=_RANDOM, dtype="int64", examples=[example(positive(2, 3), num_samples=2)])
def multinomial(x: Tensor, *, num_samples: int = 1, replacement: bool = False, generator: torch.Generator) -> Tensor:
    has_rank((1, 2), X=x)
    return torch.multinomial(x, int(num_samples), replacement, generator=generator)

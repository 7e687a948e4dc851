"""Running sums, products and extremes along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from framework.ops.checks import axis_of, torch_dtype
from framework.ops.examples import example, floats, positive
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

_EXAMPLES = [
    example(floats(2, 3)),
    example(floats(3, 2), axis=0, reverse=True),
    example(floats(2, 3), flatten=True),
]


def _scan(function: Callable[..., Tensor], x: Tensor, axis: int, start: float | None, reverse: bool) -> Tensor:
    """With a `start`, the scan is exclusive: it begins with that value and leaves out each element itself."""
    axis = axis_of(axis, x.dim())
    out = function(x.flip(axis) if reverse else x, axis)
    if start is not None and x.numel():
        steps = torch.atleast_1d(out)
        first = torch.full_like(steps.narrow(axis, 0, 1), start)
        out = torch.cat([first, steps.narrow(axis, 0, steps.shape[axis] - 1)], axis).reshape(x.shape)
    return (out.flip(axis) if reverse else out).to(torch.int64 if x.dtype == torch.bool else x.dtype)


@op("cumsum", "X -> Out", ignores="dtype", examples=[*_EXAMPLES, example(floats(2, 3), exclusive=True, reverse=True)])
def cumsum(
    x: Tensor, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    return _scan(torch.cumsum, x.reshape(-1) if flatten else x, axis, 0 if exclusive else None, reverse)


@op("logcumsumexp", "X -> Out", examples=_EXAMPLES)
def logcumsumexp(
    x: Tensor, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    return _scan(torch.logcumsumexp, x.reshape(-1) if flatten else x, axis, -math.inf if exclusive else None, reverse)


@op("cumprod", "X -> Out", examples=[example(positive(2, 3)), example(positive(3), exclusive=True, reverse=True)])
def cumprod(x: Tensor, *, dim: int = -1, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return _scan(torch.cumprod, x, dim, 1 if exclusive else None, reverse)


def _running_extreme(type: str) -> None:
    @op(type, "x -> out indices?", no_grad="indices", examples=[example(floats(2, 4)), example(floats(3, 2), axis=0)])
    def kernel(x: Tensor, *, axis: int = -1, dtype: Any = "int64") -> tuple[Tensor, Tensor]:
        values, indices = getattr(torch, type)(x, axis_of(axis, x.dim()))
        return values, indices.to(torch_dtype(dtype))


_running_extreme("cummax")
_running_extreme("cummin")

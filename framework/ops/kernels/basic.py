"""The ops that the backward pass itself appends: constants, copies and sums."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from framework.ir import GradState
from framework.ops.checks import same_shape, sizes_of, torch_dtype
from framework.ops.examples import example, floats
from framework.ops.kernels.control import add_gradients
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op


def _number(value: Any, str_value: str, dtype: Any) -> Any:
    """Paddle 1.x and 2.x keep the exact value as text, since the `value` attribute is a float32."""
    if str_value:
        value = int(str_value) if str_value.lstrip("-").isdecimal() else float(str_value)
    return representable(value, torch_dtype(dtype))


def representable(value: Any, dtype: torch.dtype) -> Any:
    """The nearest number of that dtype. Masks and bounds are often written as a number too large for it."""
    if dtype.is_complex:
        return value
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        if abs(value) > limits.max:  # a hair above the largest number still rounds to it
            return math.copysign(limits.max if abs(value) < limits.max * (1 + limits.eps / 4) else math.inf, value)
        return value
    if dtype == torch.bool:
        return bool(value)
    return int(min(max(value, torch.iinfo(dtype).min), torch.iinfo(dtype).max))


def _filled(attrs: Mapping[str, Any]) -> Any:
    count = math.prod(sizes_of(attrs["shape"]))
    return [_number(attrs["value"], attrs["str_value"], attrs["dtype"])] * count if count <= 64 else None


@op(
    "fill_constant",
    "-> Out",
    gradient=GradState.NON_DIFFERENTIABLE,
    from_tensor={"ShapeTensor": "shape", "ShapeTensorList": "shape", "ValueTensor": "value"},
    constant=_filled,
    spelled="full",
    examples=[example(shape=[2, 3], value=1.5)],
)
def fill_constant(
    *, shape: Sequence[int] = (), value: float = 0.0, dtype: Any = "float32", str_value: str = "", device: torch.device
) -> Tensor:
    return torch.full(sizes_of(shape), _number(value, str_value, dtype), dtype=torch_dtype(dtype), device=device)


@op(
    "fill_any_like",
    "X -> Out",
    gradient=GradState.NON_DIFFERENTIABLE,
    shape_only="X",
    spelled="full_like",
    examples=[example(floats(2, 3), value=2.0)],
)
def fill_any_like(x: Tensor, *, value: float = 0.0, dtype: Any = None, device: torch.device) -> Tensor:
    return fill_constant(shape=x.shape, value=value, dtype=x.dtype if dtype in (None, -1) else dtype, device=device)


@op("assign", "X -> Out", spelled="identity", rule={"X": "{dOut} × 1"}, examples=[example(floats(2, 3))])
def assign(x: Any) -> Any:
    return x  # no kernel writes into its inputs, so nothing needs copying


@assign.grad()
def assign_grad(dout: Any) -> Any:
    return dout


@op("sum", "X* -> Out", spelled="add_n", rule={"X": "{dOut} × 1"}, examples=[example((floats(2, 3),) * 3)])
def add_n(terms: list[Any]) -> Any:
    if len({term.shape for term in terms if isinstance(term, torch.Tensor)}) > 1:
        tensors = {f"X[{index}]": term for index, term in enumerate(terms) if isinstance(term, torch.Tensor)}
        if any(term.numel() != 1 for term in tensors.values()):
            same_shape(**tensors)
    return reduce(add_gradients, terms)


@add_n.grad("X", shape_only="X")
def add_n_grad(terms: list[Any], dout: Any) -> list[Any]:
    return [dout] * len(terms)

"""Tensors made from numbers and shapes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from framework.ir import GradState
from framework.ops.checks import axis_of, has_values, require, same_size, sizes_of, torch_dtype
from framework.ops.examples import example, floats, ints
from framework.ops.kernels.basic import fill_constant
from framework.ops.kernels.unary import zero_grad
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

_CONSTANT = GradState.NON_DIFFERENTIABLE
_VALUE_LISTS = ("values", "fp32_values", "fp64_values", "int32_values", "int64_values", "bool_values")


def _number(tensor: Tensor, slot: str) -> Any:
    require(tensor.numel() == 1, f"{slot} must hold one element. But received {slot} of shape {list(tensor.shape)}.")
    return tensor.item()


@op(
    "range",
    "Start End Step -> Out",
    gradient=GradState.MISSING,
    spelled="arange",
    examples=[example([0], [5], [2]), example([1.0], [-1.0], [-0.5])],
)
def arange(start: Tensor, end: Tensor, step: Tensor, *, dtype: Any = None, device: torch.device) -> Tensor:
    first, last, stride = _number(start, "Start"), _number(end, "End"), _number(step, "Step")
    require(stride != 0, "Step must not be 0.")
    require(math.isfinite(last - first), f"Start and End must be finite. But received {first} and {last}.")
    # Counted in the inputs' own precision: in float32, 0 to 0.3 by 0.1 is three steps, not a hair more.
    steps = _number((end - start) / step, "Step") if start.is_floating_point() else -((first - last) // stride)
    exact = torch.int64 if isinstance(first + stride, int) else torch.float64
    values = torch.arange(max(math.ceil(steps), 0), dtype=exact, device=device) * stride + first
    return values.to(start.dtype if dtype is None else torch_dtype(dtype))


@op("linspace", "Start Stop Num -> Out", gradient=_CONSTANT, examples=[example([0.0], [1.0], [4])])
def linspace(start: Tensor, stop: Tensor, num: Tensor, *, dtype: Any = None, device: torch.device) -> Tensor:
    count = int(_number(num, "Num"))
    require(count >= 0, f"Num must not be negative. But received {count}.")
    values = torch.linspace(_number(start, "Start"), _number(stop, "Stop"), count, dtype=torch.float64, device=device)
    return values.to(start.dtype if dtype is None else torch_dtype(dtype))


@op("logspace", "Start Stop Num Base -> Out", gradient=_CONSTANT, examples=[example([0.0], [1.0], [4], [2.0])])
def logspace(
    start: Tensor, stop: Tensor, num: Tensor, base: Tensor, *, dtype: Any = None, device: torch.device
) -> Tensor:
    values = _number(base, "Base") ** linspace(start, stop, num, dtype="float64", device=device)
    return values.to(start.dtype if dtype is None else torch_dtype(dtype))


def _given(attrs: Mapping[str, Any]) -> list[Any]:
    values = next((attrs[name] for name in _VALUE_LISTS if len(attrs[name])), ())
    dtype = torch_dtype(attrs["dtype"])
    return list(values) if dtype.is_floating_point or dtype.is_complex else [int(value) for value in values]


@op(
    "assign_value",
    "-> Out",
    gradient=_CONSTANT,
    constant=_given,
    examples=[example(shape=[2, 2], values=[1, 2, 3, 4]), example(shape=[2], dtype="int32", int32_values=[1, 2])],
)
def assign_value(
    *,
    shape: Sequence[int] | None = None,
    dtype: Any = "float32",
    values: Sequence[float] = (),
    fp32_values: Sequence[float] = (),
    fp64_values: Sequence[float] = (),
    int32_values: Sequence[int] = (),
    int64_values: Sequence[int] = (),
    bool_values: Sequence[int] = (),
    device: torch.device,
) -> Tensor:
    given = values or fp32_values or fp64_values or int32_values or int64_values or bool_values
    out = torch.tensor(given, dtype=torch_dtype(dtype), device=device)
    if shape is None:
        return out
    same_size("The number of values and the size of shape", values=out.numel(), shape=math.prod(sizes_of(shape)))
    return out.reshape(sizes_of(shape))


@op(
    "full_int_array",
    "-> out",
    gradient=_CONSTANT,
    constant=lambda attrs: list(attrs["value"]),
    examples=[example(value=[2, -1])],
)
def full_int_array(*, value: Sequence[int], dtype: Any = "int64", device: torch.device) -> Tensor:
    return torch.tensor(value, dtype=torch_dtype(dtype), device=device)


@op("full_with_tensor", "Value -> Out", gradient=_CONSTANT, examples=[example(floats(1), shape=[2, 3])])
def full_with_tensor(value: Tensor, *, shape: Sequence[int], dtype: Any = "float32") -> Tensor:
    require(value.numel() == 1, f"Value must hold one element. But received Value of shape {list(value.shape)}.")
    return value.reshape(()).to(torch_dtype(dtype)).expand(sizes_of(shape))


def batch_shape(like: Tensor, shape: Sequence[int], input_dim_idx: int, output_dim_idx: int) -> list[int]:
    """`shape`, with one size taken from `like`."""
    sizes = list(shape)
    require(sizes and like.dim(), "Input and shape must each have a dimension for the batch.")
    batch = like.shape[axis_of(input_dim_idx, like.dim(), "input_dim_idx")]
    sizes[axis_of(output_dim_idx, len(sizes), "output_dim_idx")] = batch
    return sizes


@op(
    "fill_constant_batch_size_like",
    "Input -> Out",
    gradient=_CONSTANT,
    shape_only="Input",
    examples=[example(floats(2, 3), shape=[4, -1], value=1.5, output_dim_idx=1)],
)
def fill_constant_batch_size_like(
    like: Tensor,
    *,
    shape: Sequence[int],
    value: float = 0.0,
    dtype: Any = "float32",
    str_value: str = "",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    device: torch.device,
) -> Tensor:
    sizes = batch_shape(like, shape, input_dim_idx, output_dim_idx)
    return fill_constant(shape=sizes, value=value, dtype=dtype, str_value=str_value, device=device)


@op("fill_any", "X -> Out", gradient=GradState.ZERO, examples=[example(floats(2, 3), value=2.0)])
def fill_any(x: Tensor, *, value: float = 0.0) -> Tensor:
    return torch.full_like(x, value)


fill_any.grad()(zero_grad)


@op("eye", "-> Out", gradient=_CONSTANT, examples=[example(num_rows=2, num_columns=3)])
def eye(*, num_rows: int, num_columns: int = -1, dtype: Any = "float32", device: torch.device) -> Tensor:
    rows, columns = sizes_of([int(num_rows), int(num_rows if num_columns == -1 else num_columns)], "the matrix")
    return torch.eye(rows, columns, dtype=torch_dtype(dtype), device=device)


@op(
    "one_hot_v2",
    "X -> Out",
    gradient=_CONSTANT,
    from_tensor={"depth_tensor": "depth"},
    dtype="float32",
    spelled="one_hot",
    examples=[example(ints(2, 3, high=4), depth=4), example(ints(3, 1, high=4), depth=4, column=True)],
)
def one_hot(
    x: Tensor, *, depth: int, dtype: Any = "float32", allow_out_of_range: bool = False, column: bool = False
) -> Tensor:
    """With `column`, a last axis of size one gives way to the classes, as in Paddle 1."""
    require(depth > 0, f"depth must be positive. But received {depth}.")
    if not allow_out_of_range and has_values(x) and x.numel():
        low, high = map(int, x.aminmax())
        require(low >= 0 and high < depth, f"X must be in [0, {depth}). But received {low if low < 0 else high}.")
    classes = x if column and x.shape[-1:] == (1,) else x.unsqueeze(-1)
    return (classes == torch.arange(int(depth), device=x.device)).to(torch_dtype(dtype))


@op(
    "sequence_mask",
    "X -> Y",
    gradient=_CONSTANT,
    from_tensor={"MaxLenTensor": "maxlen"},
    dtype="int64",
    examples=[example(ints(3, high=4), maxlen=4)],
)
def sequence_mask(lengths: Tensor, *, maxlen: int = -1, out_dtype: Any = "int64") -> Tensor:
    steps = torch.arange(int(lengths.max() if maxlen < 0 else maxlen), device=lengths.device)
    return (steps < lengths.unsqueeze(-1)).to(torch_dtype(out_dtype))


def _triangle_indices(type: str) -> None:
    @op(type, "-> out", gradient=_CONSTANT, dtype="int64", examples=[example(rows=3, cols=2)])
    def kernel(*, rows: int, cols: int, offset: int = 0, dtype: Any = "int64", device: torch.device) -> Tensor:
        return getattr(torch, type)(rows, cols, offset, dtype=torch_dtype(dtype), device=device)


_triangle_indices("tril_indices")
_triangle_indices("triu_indices")


@op(
    "shard_index",
    "X -> Out",
    gradient=_CONSTANT,
    examples=[example(ints(3, 1, high=8), index_num=8, nshards=2, shard_id=1)],
)
def shard_index(x: Tensor, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Tensor:
    require(0 <= shard_id < nshards, f"shard_id must be in [0, {nshards}). But received {shard_id}.")
    size = -(-index_num // nshards)
    return torch.where(x // size == shard_id, x % size, ignore_value)

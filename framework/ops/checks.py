"""The checks that kernels share. The executor adds the op, its place and its variables to the error."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from framework.ir import InvalidArgumentError, UnimplementedError
from framework.ir.dtypes import dtype_name
from framework.ops.lazy import Tensor, torch


def require(holds: object, message: str) -> None:
    if not holds:
        raise InvalidArgumentError(message)


def supported(attribute: str, value: Any, choices: Collection[Any]) -> None:
    """An attribute value that has no kernel is an error, never a wrong number."""
    if value not in choices:
        options = ", ".join(map(repr, choices))
        raise UnimplementedError(f"Attribute {attribute}={value!r} is not supported. Supported: {options}.")


def same_shape(**tensors: Tensor) -> None:
    if len({tuple(tensor.shape) for tensor in tensors.values()}) > 1:
        raise InvalidArgumentError(f"{' and '.join(tensors)} must have the same shape. {_received(tensors)}")


def broadcastable(**tensors: Tensor) -> None:
    shapes = [tensor.shape for tensor in tensors.values()]
    for axis in range(1, max(map(len, shapes)) + 1):
        if len({shape[-axis] for shape in shapes if len(shape) >= axis} - {1}) > 1:
            raise InvalidArgumentError(f"{' and '.join(tensors)} must broadcast to one shape. {_received(tensors)}")


def has_rank(ranks: int | Sequence[int], **tensors: Tensor) -> None:
    allowed = [ranks] if isinstance(ranks, int) else ranks
    for name, tensor in tensors.items():
        if tensor.dim() not in allowed:
            dimensions = " or ".join(map(str, allowed))
            raise InvalidArgumentError(f"{name} must have {dimensions} dimensions. {_received({name: tensor})}")


def same_size(what: str, **sizes: int) -> None:
    """`what` is the subject of the sentence, such as "The columns of X and the rows of Y"."""
    if len(set(sizes.values())) > 1:
        received = " and ".join(f"{name} = {size}" for name, size in sizes.items())
        raise InvalidArgumentError(f"{what} must be equal. But received {received}.")


def divides(name: str, divisor: int, what: str, size: int) -> None:
    if divisor < 1 or size % divisor:
        raise InvalidArgumentError(f"{name} must divide {what}, {size}. But received {divisor}.")


def gradient_covers(gradient: Tensor, target: Tensor) -> None:
    require(
        gradient.shape[0] >= target.shape[0],
        "First dimension of gradient must be greater or equal than first dimension of target. "
        f"But received gradient dimension = {gradient.shape[0]} and target dimension is {target.shape[0]}.",
    )


def ids_within(count: int, what: str, *, ignored: int | None = None, **tensors: Tensor) -> None:
    """Ids or labels are integers below `count`. Values are read only on the CPU, where that stalls nothing."""
    for name, ids in tensors.items():
        require(not ids.is_floating_point(), f"{name} must hold integers. But received {ids.dtype}.")
        if ids.device.type == "cpu" and ids.numel():
            low, high = (ids if ignored is None else ids.masked_fill(ids == ignored, 0)).aminmax()
            wrong = int(low) if low < 0 else int(high)
            require(0 <= wrong < count, f"{name} must be in [0, {count}), {what}. But received {wrong}.")


def axis_of(axis: int, rank: int, attribute: str = "axis") -> int:
    """`axis` counted from the front, once it is known to exist."""
    rank = max(rank, 1)
    if not -rank <= axis < rank:
        raise InvalidArgumentError(f"{attribute} must be in [{-rank}, {rank}). But received {attribute} = {axis}.")
    return axis % rank


def listed(value: int | Sequence[int]) -> list[int]:
    """A list attribute, for which a hand-written program may give one number."""
    return [value] if isinstance(value, int) else list(value)


def axes_of(axes: int | Sequence[int], rank: int, attribute: str = "axis") -> list[int]:
    """Distinct axes, counted from the front."""
    found = [axis_of(axis, rank, attribute) for axis in listed(axes)]
    require(len(set(found)) == len(found), f"{attribute} must not name an axis twice. But received {axes}.")
    return found


def sizes_of(shape: int | Sequence[int], attribute: str = "shape") -> list[int]:
    sizes = listed(shape)
    require(min(sizes, default=0) >= 0, f"No size in {attribute} may be negative. But received {sizes}.")
    return sizes


def same_length(**lists: Sequence[Any]) -> None:
    same_size(f"The lengths of {' and '.join(lists)}", **{name: len(values) for name, values in lists.items()})


def has_values(tensor: Tensor) -> bool:
    """Whether a check can read the tensor without waiting for a device."""
    return type(tensor) is torch.Tensor and tensor.is_cpu


def positions_in(size: int, index: Tensor, slot: str = "Index") -> Tensor:
    """`index` as int64 counted from the front. Its range is checked on the CPU; a GPU asserts it by itself."""
    require(
        not index.is_floating_point() and index.dtype != torch.bool,
        f"{slot} must hold integers. But received {dtype_name(index.dtype)}.",
    )
    index = index.long()
    if has_values(index) and index.numel():
        low, high = map(int, index.aminmax())
        outside = low if low < -size else high
        require(-size <= outside < size, f"Each value of {slot} must be in [{-size}, {size}). But received {outside}.")
        if low >= 0:
            return index
    return torch.where(index < 0, index + size, index)


def torch_dtype(dtype: Any) -> torch.dtype:
    """The torch type for a `dtype` attribute, which is a Paddle code in 1.x and 2.x and a name elsewhere."""
    return getattr(torch, dtype_name(dtype))


def _received(tensors: dict[str, Tensor]) -> str:
    return "But received " + " and ".join(f"{name} of shape {list(t.shape)}" for name, t in tensors.items()) + "."

"""Small questions about tensors, asked so that neither autograd nor a mode of the user's notices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import private

_BITS = {1: torch.int8, 2: torch.int16}
_PLAIN = (Tensor, nn.Parameter)


class Unseen:
    """A context in which our own ops reach no mode and build no graph."""

    def __enter__(self) -> None:
        self._guards = private.without_function_modes(), private.without_dispatch()
        for guard in self._guards:
            guard.__enter__()
        self._grad = torch.is_grad_enabled()
        private.grad_switch(False)

    def __exit__(self, *_: object) -> None:
        private.grad_switch(self._grad)
        for guard in reversed(self._guards):
            guard.__exit__(None, None, None)


def tensors_in(held: Any, depth: int = 3) -> Iterator[Tensor]:
    if isinstance(held, Tensor):
        yield held
    elif depth and isinstance(held, list | tuple | dict):
        items = [*held.values()] if isinstance(held, dict) else held
        if items and not (len(items) > 64 and isinstance(items[0], int | float)):
            for item in items:
                yield from tensors_in(item, depth - 1)


def plain(tensor: Tensor) -> Tensor | None:
    """The dense, real tensor that holds its numbers on this rank, if there is one."""
    if type(tensor) not in _PLAIN:
        tensor = private.local_part(tensor)
        if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__ or nn.parameter.is_lazy(tensor):
            return None
    if tensor.is_sparse:
        return tensor.coalesce().values()
    if tensor.layout is not torch.strided or tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        return None
    if not private.has_storage(tensor) or not tensor.untyped_storage().nbytes():  # FSDP frees it between uses
        return None
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    return None if tensor.is_floating_point() and tensor.element_size() == 1 else tensor


def summary(tensor: Tensor) -> tuple[Tensor, ...] | None:
    """Norm, low and high, on the device."""
    numbers = plain(tensor)
    if numbers is None or not numbers.numel():
        return None
    if not numbers.is_floating_point():
        numbers = numbers.float()
    return norm(numbers), *torch.aminmax(numbers)


def norm(numbers: Tensor) -> Tensor:
    if numbers.is_cpu and numbers.dtype is torch.float32 and numbers.numel() > 4096 and numbers.is_contiguous():
        flat = numbers.view(-1)
        return flat.dot(flat).sqrt()  # several times faster than vector_norm there
    return torch.linalg.vector_norm(numbers, dtype=torch.float32 if numbers.element_size() < 4 else None)


def norms(tensors: Sequence[Tensor]) -> list[Tensor]:
    if not tensors:
        return []
    if tensors[0].is_cpu and any(each.numel() > 1 << 16 for each in tensors):
        return [*map(norm, tensors)]
    if any(each.dtype is torch.float16 for each in tensors):  # its norm overflows before its elements do
        return [
            *private.norms(
                [each.float() if each.dtype is torch.float64 else each for each in tensors], dtype=torch.float32
            )
        ]
    return [*private.norms(tensors)]


def joined(parts: Sequence[Tensor], join: Any = torch.cat) -> Tensor:
    """One tensor on the device that has most of a model, which need not be the first part's."""
    try:
        return join(parts)
    except RuntimeError:
        device = next((each.device for each in parts if not each.is_cpu), parts[0].device)
        return join([each.to(device, non_blocking=True) for each in parts])


def read(scalars: Sequence[Tensor]) -> list[float]:
    """With one synchronisation."""
    return joined(scalars, torch.stack).tolist() if scalars else []


def digest(weight: Tensor) -> Tensor | None:
    numbers = plain(weight)
    if numbers is None:
        return None
    bits = _BITS.get(numbers.element_size(), torch.int32)
    flat = numbers.detach() if numbers.element_size() <= 4 else numbers.detach().reshape(-1)
    return flat.view(bits).sum(dtype=bits)


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def nodes_behind(roots: Sequence[Any]) -> list[Any]:
    """Autograd's nodes, in an order that is the same for every graph of one shape."""
    found = dict.fromkeys(root for root in roots if root is not None)
    nodes = [*found]
    for node in nodes:
        for following, _ in node.next_functions:
            if following is not None and following not in found:
                found[following] = None
                nodes.append(following)
    return nodes


def node_of(tensor: Tensor) -> Any:
    try:
        return tensor.grad_fn
    except RuntimeError:  # a view of a weight, made and written under no_grad
        return None


def node_name(node: Any) -> str:
    """`sqrt` for SqrtBackward0."""
    return type(node).__name__.partition("Backward")[0]

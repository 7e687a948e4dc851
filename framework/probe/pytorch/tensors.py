"""Small questions about tensors, asked so that neither autograd nor a mode of the user's notices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import private

_BITS = {1: torch.int8, 2: torch.int16}
_PLAIN = (Tensor, nn.Parameter)
# Looked up once, since every step needs them several times.
_without_function_modes, _without_dispatch = private.without_function_modes.target, private.without_dispatch.target
_grad_switch, _norms = private.grad_switch.target, private.norms.target


def unseen(work: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Call it so that its ops reach no mode and build no graph."""
    had_grad = torch.is_grad_enabled()
    with _without_function_modes(), _without_dispatch():
        _grad_switch(False)
        try:
            return work(*args)
        finally:
            _grad_switch(had_grad)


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


def summary(tensor: Tensor) -> tuple[Any, ...] | None:
    """Norm, low and high, on the device. On the CPU they are read at once: thousands of tiny tensors between the
    large ones would keep the allocator from handing memory back."""
    numbers = plain(tensor)
    if numbers is None or not numbers.numel():
        return None
    if not numbers.is_floating_point():
        numbers = numbers.float()
    found = norm(numbers), *torch.aminmax(numbers)
    return tuple(each.item() for each in found) if numbers.is_cpu else found


def norm(numbers: Tensor) -> Tensor:
    if numbers.is_cpu and numbers.dtype is torch.float32 and numbers.numel() > 4096 and numbers.is_contiguous():
        flat = numbers.view(-1)
        return flat.dot(flat).sqrt()  # several times faster than vector_norm there
    return torch.linalg.vector_norm(numbers, dtype=torch.float32 if numbers.element_size() < 4 else None)


def norms(tensors: Sequence[Tensor]) -> list[Tensor]:
    if not tensors:
        return []
    if tensors[0].is_cpu and max(map(torch.numel, tensors)) > 1 << 16:
        return [*map(norm, tensors)]
    if torch.float16 in [each.dtype for each in tensors]:  # its norm overflows before its elements do
        return [
            *private.norms(
                [each.float() if each.dtype is torch.float64 else each for each in tensors], dtype=torch.float32
            )
        ]
    return [*_norms(tensors)]


def joined(parts: Sequence[Tensor], join: Any = torch.cat) -> Tensor:
    """One tensor on the device that has most of a model, which need not be the first part's."""
    try:
        return join(parts)
    except RuntimeError:
        device = next((each.device for each in parts if not each.is_cpu), parts[0].device)
        return join([each.to(device, non_blocking=True) for each in parts])


def read(scalars: Sequence[Tensor | float]) -> list[float]:
    """With one synchronisation."""
    tensors = [each for each in scalars if isinstance(each, Tensor)]
    numbers = iter(joined(tensors, torch.stack).tolist() if tensors else ())
    return [next(numbers) if isinstance(each, Tensor) else each for each in scalars]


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

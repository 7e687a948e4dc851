"""The numbers in Paddle's tensors. On the CPU they are read where they lie; a device reduces them first."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import paddle
from paddle import Tensor

_IN_PLACE = {"float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64", "bool"}
_LEAF_NODE = "GradNodeAccumulation"


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).rpartition(".")[2]


def is_on_host(tensor: Tensor) -> bool:
    return tensor.place.is_cpu_place()


def has_numbers(tensor: Tensor) -> bool:
    return tensor._is_initialized() and (tensor.is_dense() or tensor.is_selected_rows())


def copied(tensor: Tensor) -> np.ndarray:
    """Numpy has no bfloat16, so that is widened. Of a sparse gradient, these are the rows that it has."""
    numbers = tensor.numpy()
    return (numbers.astype(np.uint32) << 16).view(np.float32) if dtype_name(tensor) == "bfloat16" else numbers


def flat(tensor: Tensor) -> np.ndarray:
    """Its elements as real numbers, without a copy if they are in order in the host's memory."""
    dtype = dtype_name(tensor)
    if dtype in _IN_PLACE and tensor.is_dense() and is_on_host(tensor) and tensor.is_contiguous():
        layout = {"data": (tensor.data_ptr(), True), "shape": (math.prod(tensor.shape),), "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=layout | {"typestr": np.dtype(dtype).str}, of=tensor))
    numbers = copied(tensor).reshape(-1)
    return numbers.view(numbers.real.dtype)


def summary(tensor: Tensor) -> tuple[float, float, float] | None:
    """Norm, low and high."""
    if not has_numbers(tensor) or 0 in tensor.shape:
        return None
    if _is_far(tensor):
        wide = _wide(tensor)
        size, low, high = paddle.stack([wide.square().sum().sqrt(), wide.min(), wide.max()]).tolist()
        return (size, size, size) if math.isnan(size) else (size, low, high)  # Paddle's min and max may skip NaN
    numbers = flat(tensor)
    return _norm(numbers), float(numbers.min()), float(numbers.max())


def norms(tensors: Sequence[Tensor]) -> np.ndarray:
    far = [_wide(each).square().sum().sqrt() for each in tensors if _is_far(each)]
    found = iter(paddle.stack(far).tolist() if far else ())
    return np.array([next(found) if _is_far(each) else _norm(flat(each)) for each in tensors])


def samples(tensors: Sequence[Tensor], plans: Sequence[tuple[int, int]]) -> np.ndarray:
    """Of each, so many elements that are so far apart."""
    if tensors and all(map(_is_far, tensors)):
        pairs = zip(tensors, plans, strict=True)
        return paddle.concat([_wide(each.detach().flatten()[::step][:size]) for each, (size, step) in pairs]).numpy()
    return np.concatenate(
        [
            flat(each)[: size * step : step] if has_numbers(each) and 0 not in each.shape else np.zeros(size)
            for each, (size, step) in zip(tensors, plans, strict=True)
        ]
    )


def peaks(tensor: Tensor, axes: list[int]) -> np.ndarray:
    return _wide(tensor).max(axes).numpy() if _is_far(tensor) else flat(tensor).reshape(tensor.shape).max(tuple(axes))


def digest(tensor: Tensor) -> int:
    numbers = flat(tensor)
    return int(numbers.view(f"i{min(numbers.itemsize, 4)}").sum(dtype=np.int32))


def grad_fn(tensor: Tensor) -> Any:
    """Paddle's getter takes one reference too many at each read, which would keep the whole graph alive for good."""
    if (node := tensor.grad_fn) is None:
        return None
    before = sys.getrefcount(node)
    if tensor.grad_fn is node and sys.getrefcount(node) == before + 1:
        for _read in range(2):
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(node))
    return node


def node_of(tensor: Tensor) -> Any:
    """The node that made it, if autograd would go on through one."""
    node = None if tensor.stop_gradient else grad_fn(tensor)
    return None if node is None or is_leaf_node(node) else node


def is_leaf_node(node: Any) -> bool:
    return node.name() == _LEAF_NODE


def nodes_behind(roots: Sequence[Any]) -> Iterator[Any]:
    nodes = [root for root in roots if root is not None]
    seen = {node.node_ptr() for node in nodes}
    for node in nodes:
        yield node
        for following in node.next_functions:
            if following is not None and (address := following.node_ptr()) not in seen:
                seen.add(address)
                nodes.append(following)


def _is_far(tensor: Tensor) -> bool:
    return not is_on_host(tensor) and tensor.is_dense() and "complex" not in dtype_name(tensor)


def _wide(tensor: Tensor) -> Tensor:
    return tensor.detach().astype("float32")


def _norm(numbers: np.ndarray) -> float:
    """Not by dot: the threads of numpy's BLAS would go on spinning while Paddle's compute."""
    if numbers.dtype.kind != "f" or numbers.itemsize < 4:
        numbers = numbers.astype(np.float32)
    return math.sqrt(np.einsum("i,i", numbers, numbers))

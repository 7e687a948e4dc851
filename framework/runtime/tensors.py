"""Numpy in, numpy out."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from framework.ir import InvalidArgumentError, Variable
from framework.ir.dtypes import carries_gradient
from framework.ops.checks import torch_dtype
from framework.ops.lazy import Tensor, torch

# Numpy has no such types of its own, so their bits travel as integers of the same width.
_BIT_TYPES = {"bfloat16": np.int16, "float8_e4m3fn": np.int8, "float8_e5m2": np.int8}


def to_tensor(value: Any, var: Variable, device: torch.device) -> Any:
    """`value` on the device, in the variable's dtype. It may share memory with `value`."""
    if var.kind == "list":
        return [_as_tensor(item, var.name).to(device) for item in value]
    tensor = _as_tensor(value, var.name)
    if var.is_parameter and var.shape is not None and not _fits(tuple(tensor.shape), var):
        raise InvalidArgumentError(
            f"Parameter '{var.name}' has shape {list(var.shape)}. But received a value of shape {list(tensor.shape)}."
        )
    if tensor.is_floating_point() and not carries_gradient(var.dtype) and not tensor.eq(tensor.round()).all():
        raise InvalidArgumentError(f"Variable '{var.name}' is {var.dtype}. But received values with fractions.")
    return tensor.to(device, torch_dtype(var.dtype) if var.dtype else None)


def shares_memory(tensor: Any, value: Any) -> bool:
    if isinstance(value, np.ndarray) and torch.is_tensor(tensor):
        return tensor.is_cpu and tensor.data_ptr() == value.ctypes.data
    return False


def to_numpy(value: Any) -> Any:
    if isinstance(value, list):
        return [to_numpy(item) for item in value]
    if value is None or isinstance(value, np.ndarray):
        return value
    if value.dtype is torch.float32 and value.is_cpu and not (value.requires_grad or value.is_neg()):
        return value.numpy()
    return (value.float() if str(value.dtype).removeprefix("torch.") in _BIT_TYPES else value).numpy(force=True)


def _fits(shape: tuple[int, ...], var: Variable) -> bool:
    declared = var.shape or ()
    if len(shape) != len(declared):
        return var.is_scalar and all(size == 1 for size in shape)
    return all(expected in (-1, size) for size, expected in zip(shape, declared, strict=True))


def _as_tensor(value: Any, name: str) -> Tensor:
    if isinstance(value, torch.Tensor):
        return value.detach()
    try:
        array = np.asarray(value)
        if array.dtype.name in _BIT_TYPES:
            return _as_tensor(array.view(_BIT_TYPES[array.dtype.name]), name).view(torch_dtype(array.dtype.name))
        if not array.dtype.isnative or any(stride < 0 for stride in array.strides):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a read-only array is safe: no kernel writes into its inputs
            return torch.from_numpy(array)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"The value for '{name}' is not an array of numbers: {error}") from None

"""Tensors that are given by their numbers. Each is data, as it is in the libraries, and no op."""

from __future__ import annotations

import math
from typing import Any

from framework.formats.text.calls import flags
from framework.formats.text.calls.emitting import (
    cast,
    default_float,
    dtype_of,
    emit,
    leaf,
    make_room,
    only,
    shape,
    tensor,
    whole,
    wholes,
)  # fmt: skip
from framework.formats.text.constants import is_number
from framework.formats.text.draft import draft
from framework.ir import Variable
from framework.ops.builder import numbers_of
from framework.ops.checks import require


def finished(x: Variable, requires_grad: Any = False, device: Any = None) -> Variable:
    only(device=(device, None, "cpu"))
    return flags.parameter(x) if requires_grad else x


def from_data(data: Any, dtype: Any = None, how: str = "torch.tensor()") -> Variable:
    """Made of tensors, it is a copy that passes no gradient."""
    if isinstance(data, Variable) or (isinstance(data, list) and any(isinstance(each, Variable) for each in data)):
        x = cast(data, dtype)
        if draft().needs_gradient(x):
            return flags.stopped(x, how)
        return flags.copy_of(x) if x.name in draft().program.values else emit("assign", x)
    array = numbers_of(data)
    return leaf(array, dtype_of(dtype) or (default_float() if array.dtype.kind == "f" else array.dtype.name))


def converted(data: Any, dtype: Any = None) -> Variable:
    """as_tensor and asarray leave the library's own tensor as it is."""
    is_own = isinstance(data, Variable) and draft().libraries.get(data, draft().library) == draft().library
    x = cast(data, dtype) if is_own else from_data(data, dtype, "a conversion")
    if isinstance(data, Variable) and x is not data and x.dtype == data.dtype:
        draft().share_memory(data, x)
    return x


def filled(sizes: Any, value: Any, dtype: Any = None) -> Variable:
    import numpy as np

    require(is_number(value), f"The value to fill with must be a number. But received {value!r:.60}.")
    sizes = wholes(sizes)
    make_room(sizes)
    natural = "bool" if isinstance(value, bool) else "int64" if isinstance(value, int) else default_float()
    return leaf(np.broadcast_to(value, sizes), dtype_of(dtype) or natural)


def filled_like(x: Any, value: Any, dtype: Any = None) -> Variable:
    x = tensor(x)
    if None in shape(x):
        return emit("full_like", x, value=value, dtype=dtype_of(dtype) or draft().dtype(x))
    draft().spend(x)
    return filled(shape(x), value, dtype or draft().dtype(x))


def arange(start: Any, end: Any, step: Any, dtype: Any = None) -> Variable:
    import numpy as np

    bounds = [
        each if isinstance(each, float) else whole(each)
        for each in ((0, start, step) if end is None else (start, end, step))
    ]
    require(step != 0, "step must not be 0.")
    count = max(math.ceil((bounds[1] - bounds[0]) / bounds[2]), 0)
    make_room([count])
    natural = default_float() if any(isinstance(each, float) for each in bounds) else "int64"
    return leaf(bounds[0] + bounds[2] * np.arange(count), dtype_of(dtype) or natural)


def linspace(start: Any, end: Any, count: Any, dtype: Any = None, endpoint: Any = True) -> Variable:
    import numpy as np

    make_room([whole(count)])
    return leaf(np.linspace(float(start), float(end), count, bool(endpoint)), dtype_of(dtype) or default_float())


def eye(rows: Any, columns: Any, dtype: Any = None) -> Variable:
    import numpy as np

    sizes = wholes(rows, rows if columns is None else columns)
    make_room(sizes)
    return leaf(np.eye(sizes[0], sizes[1]), dtype_of(dtype) or default_float())

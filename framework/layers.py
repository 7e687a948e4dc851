"""Build a program by calling its ops, inside `program_guard`. Every op is a function here: `layers.relu(x)`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from framework.ir import InvalidArgumentError, Variable, current_program
from framework.ir.dtypes import ITEM_SIZE, carries_gradient
from framework.ir.source import calling_line
from framework.ops import builder
from framework.runtime.random_values import concrete_shape, generator_for, require_room

_INITS = ("normal", "uniform", "zeros", "ones")


def data(
    shape: Sequence[int] | None = None,
    dtype: str | None = None,
    *,
    name: str | None = None,
    value: Any = None,
    init: str | None = None,
    scale: float = 1.0,
    stop_gradient: bool = True,
) -> Variable:
    """An input. It is fed, unless it carries a `value` or one drawn by `init` and multiplied by `scale`."""
    var = _declare("data", name, shape, dtype, value, init, scale)
    var.stop_gradient = bool(stop_gradient)
    return var


def parameter(
    shape: Sequence[int] | None = None,
    dtype: str = "float32",
    *,
    name: str | None = None,
    value: Any = None,
    init: str | None = None,
    scale: float = 1.0,
    trainable: bool = True,
    stop_gradient: bool = False,
) -> Variable:
    """A weight. Without `value` or `init`, its first run gives it a seeded random value."""
    var = _declare("parameter", name, shape, dtype, value, init, scale)
    var.persistable = var.is_parameter = True
    var.stop_gradient = bool(stop_gradient or not trainable)
    return var


def stop_gradient(x: Variable, *, name: str | None = None) -> Variable:
    """A copy of `x` through which no gradient passes. `x` itself keeps its flag."""
    block = current_program().global_block()
    (copy,) = builder.call(block, "assign", [x], {}, names=[name or builder.new_name(block, "stopped")])
    assert isinstance(copy, Variable)
    copy.stop_gradient = True
    return copy


def __getattr__(op: str) -> Callable[..., Any]:
    try:
        builder.find_op(op)
    except InvalidArgumentError as error:
        raise AttributeError(error.message) from None

    def layer(*arguments: Any, name: str | None = None, outputs: builder.Outputs = None, **keywords: Any) -> Any:
        block = current_program().global_block()
        results = builder.call(block, op, arguments, keywords, outputs, [name] if name else [])
        return results[0] if len(results) == 1 else results

    return layer


def _declare(
    kind: str, name: str | None, shape: Any, dtype: str | None, value: Any, init: str | None, scale: float
) -> Variable:
    program = current_program()
    block = program.global_block()
    if value is not None:
        value = builder.numbers_of(value)
        dtype = dtype or ("float32" if value.dtype.kind == "f" else value.dtype.name)
        shape = value.shape if shape is None else shape
    if not isinstance(shape, list | tuple) or not all(
        size is None or (type(size) is int and size >= -1) for size in shape
    ):
        raise InvalidArgumentError(
            f"{kind} needs shape=[...] with whole numbers, or a value. But received {shape!r:.60}."
        )
    if name in block.vars:
        raise InvalidArgumentError(f"The program already has a variable '{name}'.")
    var = block.create_var(name or builder.new_name(block, kind), dtype or "float32", shape)
    var.source = calling_line()
    if value is not None or init is not None:
        program.values[var.name] = _first_value(var, value, init, scale)
        if value is None and init in ("normal", "uniform"):
            program.random_values.add(var.name)
    return var


def _first_value(var: Variable, value: Any, init: str | None, scale: float) -> Any:
    import numpy as np

    if value is not None and value.ndim and value.shape != var.shape:
        raise InvalidArgumentError(
            f"'{var.name}' has shape {list(var.shape or ())}, but its value has {[*value.shape]}."
        )
    if value is None and init not in _INITS:
        raise InvalidArgumentError(f"init must be one of {', '.join(_INITS)}. But received {init!r:.60}.")
    if not isinstance(scale, int | float):
        raise InvalidArgumentError(f"scale must be a number. But received {scale!r:.60}.")
    shape, draw = concrete_shape(var), generator_for(var.name)
    carried = (
        sum(getattr(each, "nbytes", 0) for each in var.block.program.values.values()) if math.prod(shape) > 4096 else 0
    )
    require_room(2 * math.prod(shape) * max(ITEM_SIZE[var.dtype or "float32"], 8), carried)
    if value is not None:
        array = np.broadcast_to(value, shape)
    elif init in ("zeros", "ones"):
        array = np.full(shape, scale * (init == "ones"))
    elif not carries_gradient(var.dtype):
        array = draw.integers(0, max(int(scale), 2), shape)  # labels or tokens below `scale`
    else:
        array = scale * (draw.standard_normal(shape) if init == "normal" else draw.uniform(-1, 1, shape))
    return np.array(array, var.dtype if var.dtype in np.sctypeDict else "float32")

"""Append one op for a library's call, and check the arguments that many calls share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from framework import layers
from framework.formats.text.draft import draft
from framework.formats.text.errors import BeyondSubset
from framework.ir import InvalidArgumentError, Variable, limits
from framework.ir.dtypes import carries_gradient, dtype_name
from framework.ops import builder
from framework.ops.checks import axis_of, require
from framework.runtime.random_values import require_room


class Fields(list[Any]):
    """What torch.max(x, dim) gives: a pair that also has its two names."""

    fields = ("values", "indices")


def emit(op: str, *inputs: Any, **attrs: Any) -> Variable:
    return emit_several(op, 1, *inputs, **attrs)[0]


def emit_several(op: str, count: int, *inputs: Any, **attrs: Any) -> list[Variable]:
    current = draft()
    current.count(0)
    limits.PARTS.check(count)
    outputs = [each for each in builder.call(current.block, op, inputs, attrs, count) if isinstance(each, Variable)]
    current.record()
    current.libraries.update(dict.fromkeys(outputs, current.library))
    given = [each for value in inputs for each in (value if isinstance(value, list) else [value])]
    if len({each.dtype for each in given if isinstance(each, Variable) and carries_gradient(each.dtype)} - {None}) > 1:
        outputs[0].dtype = None  # the builder took the first input's, and the kernel may choose the wider
        current.dtype(outputs[0])
    return outputs


def leaf(value: Any, dtype: str, is_random: bool = False) -> Variable:
    current = draft()
    current.count()
    var = layers.data(value=value, dtype=dtype)
    var.source, current.libraries[var] = current.source, current.library
    current.made(var)
    if is_random:
        current.program.random_values.add(var.name)
    return var


def tensor(value: Any) -> Variable:
    """A variable as it is, and numbers as the library would convert them."""
    if isinstance(value, Variable):
        return draft().latest(value)
    require(value is not None, "Expected a tensor or a number. But received None, as for a size that was left open.")
    if not isinstance(value, int | float | list):
        raise InvalidArgumentError(f"Expected a tensor. But received {value!r:.60}.")
    if isinstance(value, list) and any(isinstance(each, Variable) for each in value):
        return emit("stack", tensors(value))
    array = builder.numbers_of(value)
    return leaf(array, default_float() if array.dtype.kind == "f" else array.dtype.name)


def tensors(values: Any) -> list[Variable]:
    require(isinstance(values, list) and values, f"Expected a list of tensors. But received {values!r:.60}.")
    return alike([*map(tensor, values)])


def optional(value: Any) -> Variable | None:
    return None if value is None else tensor(value)


def default_float() -> str:
    return "float64" if draft().library == "numpy" else "float32"


def is_float(x: Variable) -> bool:
    return carries_gradient(draft().dtype(x))


def cast(x: Any, dtype: Any) -> Variable:
    x = tensor(x)
    wanted = dtype_of(dtype) or draft().dtype(x)
    return x if draft().dtype(x) == wanted else emit("cast", x, dtype=wanted)


def floats(x: Any) -> Variable:
    """Our kernels keep integers whole, where the libraries go over to floats."""
    x = tensor(x)
    return x if is_float(x) else cast(x, default_float())


def alike(operands: list[Variable]) -> list[Variable]:
    """NumPy brings any two dtypes to one, also for a matrix product."""
    dtypes = {draft().dtype(each) for each in operands} if draft().library == "numpy" else set()
    if len(dtypes) < 2:
        return operands
    import numpy as np

    return [cast(each, np.result_type(*dtypes).name) for each in operands]


def dtype_of(dtype: Any) -> str | None:
    """Python's own float and int are 64 bits wide in every library."""
    name = getattr(dtype, "path", dtype)
    require(name is None or isinstance(name, str), f"Expected a dtype. But received {dtype!r:.60}.")
    name = {"float": "float64", "double": "float64"}.get(name, name)
    return None if name is None else dtype_name(name)


def shape(x: Any) -> list[Any]:
    return draft().shape(tensor(x))


def rank(x: Any) -> int:
    return len(shape(x))


def axis_in(x: Variable, axis: Any) -> int:
    return axis_of(whole(axis), rank(x), "dim")


def size(x: Variable, axis: Any) -> int:
    return whole(shape(x)[axis_in(x, axis)])


def whole(value: Any) -> int:
    if isinstance(value, Variable) and not is_float(value) and not shape(value):
        draft().spend(value)
        return int(draft().value(value))
    require(value is not None, "Expected a whole number. But received None, as for a size that was left open with -1.")
    require(
        isinstance(value, int) and not isinstance(value, bool), f"Expected a whole number. But received {value!r:.60}."
    )
    return int(value)


def spread(given: Sequence[Any]) -> list[Any]:
    """Sizes or axes, given one by one or as one list."""
    return [*given[0]] if len(given) == 1 and isinstance(given[0], list | tuple) else [*given]


def wholes(*given: Any) -> list[int]:
    return [*map(whole, spread(given))]


def only(**arguments: tuple[Any, ...]) -> None:
    """Each is the value that was given, then those that are held. No argument is ever passed over."""
    for name, (value, *held) in arguments.items():
        if value not in held:
            raise BeyondSubset(f"The text form holds only {name}={' or '.join(map(repr, held))}, not {value!r:.40}.")


def make_room(sizes: list[int]) -> None:
    """Before anything is allocated. A value is made in 64 bits at most, and then copied."""
    require(min(sizes, default=0) >= 0, f"No size may be negative. But received {sizes}.")
    needed = 16 * math.prod(sizes)
    held = sum(each.nbytes for each in draft().program.values.values()) if needed > 1 << 16 else 0
    require_room(needed, held)

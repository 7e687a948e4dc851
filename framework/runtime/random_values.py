"""Seeded stand-ins for the weights and feeds that a file does not hold."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framework.backward.graph import Graph
from framework.backward.values import Value
from framework.ir import InvalidArgumentError, Program, ResourceExhaustedError, Variable, limits
from framework.ir.dtypes import ITEM_SIZE, carries_gradient

if TYPE_CHECKING:
    import numpy as np

BATCH = 2  # for an open first dimension
SIDE = 64  # for an image's open height and width
LENGTH = 8  # for any other open dimension
_ONES = {"scale", "variance", "scale_factor"}  # slots of normalisation ops whose neutral value is one


def generator_for(name: str, seed: int = 0) -> np.random.Generator:
    import numpy as np

    return np.random.default_rng([seed, zlib.crc32(name.encode("utf-8", "replace"))])


def require_room(size: int, held: int = 0) -> None:
    """Made-up values live in this process, which may be a server: one request may take half of what is free."""
    limits.RUN_BYTES.check(held + size)
    free = _free_bytes() if size > 1 << 24 else None
    if free is not None and size > free // 2:
        raise ResourceExhaustedError(
            f"Making up these values needs {size:,} bytes, more than half of the {free:,} that this machine has free."
        )


def _free_bytes() -> int | None:
    """What Linux says is available, within a container's limit. None on other systems."""
    free = []
    with suppress(OSError, StopIteration):
        lines = Path("/proc/meminfo").read_text().splitlines()
        free.append(next(int(line.split()[1]) * 1024 for line in lines if line.startswith("MemAvailable")))
    with suppress(OSError, ValueError):
        most, used = (int(Path(f"/sys/fs/cgroup/memory.{name}").read_text()) for name in ("max", "current"))
        free.append(max(most - used, most // 8))  # `used` counts file caches, which can be dropped
    return min(free, default=None)


def concrete_shape(var: Variable) -> tuple[int, ...]:
    if var.shape is None:
        raise InvalidArgumentError(f"'{var.name}' has no declared shape, so no value can be made up for it. Feed one.")
    open_size = SIDE if len(var.shape) == 4 else LENGTH
    return tuple(size if size >= 0 else open_size if axis else BATCH for axis, size in enumerate(var.shape))


def initial_value(var: Variable, seed: int = 0) -> Any:
    """A weight of the size that keeps activations near one: uniform, with variance 1 / fan-in."""
    shape = concrete_shape(var)
    require_room(math.prod(shape) * 4)
    fan_in = shape[0] if len(shape) == 2 else math.prod(shape[1:])
    bound = math.sqrt(3 / max(fan_in, 1)) if len(shape) > 1 else 0.1
    values = generator_for(var.name, seed).random(shape, "float32")
    values *= 2 * bound
    values -= bound
    return values


def fill_random(program: Program, given: Iterable[str] = (), seed: int = 0) -> list[str]:
    """Give every feed and weight that has no value a random one, in place, and return their names."""
    have = {*given, *program.values}
    leaves = Graph(program).leaves.values()
    lacking = [v for v in leaves if v.name not in have and v.var.kind == "tensor" and v.var.shape is not None]
    require_room(sum(math.prod(concrete_shape(v.var)) * ITEM_SIZE[v.var.dtype or "float32"] for v in lacking))
    for value in lacking:
        program.values[value.name] = _stand_in(value, seed)
        program.random_values.add(value.name)
    return [value.name for value in lacking]


def _stand_in(value: Value, seed: int) -> Any:
    var, draw = value.var, generator_for(value.name, seed)
    shape = concrete_shape(var)
    if not carries_gradient(var.dtype):
        return draw.integers(0, 2, shape).astype(var.dtype)  # a valid label, token or index of almost any model
    if not var.persistable:
        return draw.standard_normal(shape, "float32")
    slots = {slot.lower() for node in value.consumers for slot, values in node.reads.items() if value in values}
    if "learningrate" in slots or "learning_rate" in slots:
        return abs(initial_value(var, seed))
    return initial_value(var, seed) + (1 if slots & _ONES else 0)

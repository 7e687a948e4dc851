"""Seeded stand-ins for the weights and feeds that a file does not hold."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framework.backward.graph import Graph
from framework.backward.reach import walk
from framework.backward.values import Value
from framework.ir import InvalidArgumentError, Program, ResourceExhaustedError, Variable, limits
from framework.ir.dtypes import ITEM_SIZE, carries_gradient
from framework.ops.meaning import Meaning

if TYPE_CHECKING:
    import numpy as np

BATCH = 2  # for an open first dimension
SIDE = 64  # for an image's open height and width
LENGTH = 8  # for any other open dimension
# Slots of normalisation and quantisation ops whose neutral value is one.
_ONES = {"scale", "scales", "variance", "scalefactor", "inscale", "inaccum", "instate"}
_LENGTHS = {"sequencelength", "length", "lengths", "logitslength"}  # slots
_ORDERS = {"less_than", "less_equal", "greater_than", "greater_equal"}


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


def require_weights(weights: list[Variable], with_gradients: bool) -> None:
    """Before the first of them is made."""
    require_room(sum(math.prod(concrete_shape(var)) * 4 for var in weights) * (1 + with_gradients))


def _free_bytes() -> int | None:
    """What Linux says is available, within the limits of a container and of the process. None on other systems."""
    free = []
    with suppress(OSError, StopIteration):
        lines = Path("/proc/meminfo").read_text().splitlines()
        free.append(next(int(line.split()[1]) * 1024 for line in lines if line.startswith("MemAvailable")))
    with suppress(OSError, ValueError):
        most, used = (int(Path(f"/sys/fs/cgroup/memory.{name}").read_text()) for name in ("max", "current"))
        free.append(max(most - used, most // 8))  # `used` counts file caches, which can be dropped
    with suppress(OSError, ValueError):
        lines = Path("/proc/self/limits").read_text().splitlines()
        free += [int(line.split()[3]) for line in lines if line.startswith("Max address space")]  # ulimit -v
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
    feeds = [v.var for v in leaves if not v.var.persistable and v.var.kind == "tensor" and v.var.shape is not None]
    shapes = [_given_shape(var, given) or concrete_shape(var) for var in feeds]
    for value in lacking:
        program.values[value.name] = _stand_in(value, seed, shapes)
        program.random_values.add(value.name)
    return [value.name for value in lacking]


def _given_shape(var: Variable, given: Iterable[str]) -> tuple[int, ...]:
    values = given if isinstance(given, Mapping) and var.name in given else var.block.program.values
    return tuple(getattr(values.get(var.name), "shape", ()))


def _stand_in(value: Value, seed: int, feed_shapes: list[tuple[int, ...]]) -> Any:
    import numpy as np

    var, draw = value.var, generator_for(value.name, seed)
    shape, is_float = concrete_shape(var), carries_gradient(var.dtype)
    dtype = "float32" if is_float else var.dtype
    if var.persistable and is_float:
        if "learningrate" in _slots(value):
            return abs(initial_value(var, seed))
        return initial_value(var, seed) + (1 if _slots(value) & _ONES else 0)
    if not var.persistable and (size := _size_it_gives(value, feed_shapes)):
        return np.broadcast_to(np.array(size, dtype), shape).copy()
    if is_float and "mask" not in var.name.lower():
        return draw.standard_normal(shape, "float32")
    values = np.asarray(draw.integers(0, 2, shape), dtype)  # a valid label, token or index of almost any model
    if len(shape) > 1 and shape[-1] > 1:
        values[..., 0] = 1  # no row is all padding, or masked throughout
    return values


def _size_it_gives(value: Value, feed_shapes: list[tuple[int, ...]]) -> list[int]:
    """What a feed holds that describes another: the whole length of the sequences, or the size of the images."""
    name, shape = value.name.lower(), concrete_shape(value.var)
    image = next((each for each in feed_shapes if len(each) == 4), None)
    if image and len(shape) <= 2 and shape[-1:] in ((2,), (3,), (4,)):
        if "scale" in name:
            return [1]
        if re.search(r"(im|img|image|orig|ori)\w*(shape|size|info)", name) and shape[-1] < 4:
            return [*(image[1:3] if image[3] <= 4 else image[2:]), 1][: shape[-1]]
    sequences = [each for each in feed_shapes if len(each) > 1 and each[1] > 1]
    if sequences and len(shape) <= 2 and math.prod(shape[1:]) == 1 and value.var.dtype != "bool" and _is_length(value):
        return [sequences[0][1]]
    return []


def _is_length(feed: Value) -> bool:
    """It is named so, goes into a slot for lengths, or is compared with positions."""

    def copies(value: Value) -> Iterator[Value]:
        nodes = (node for node in value.consumers if node.info.means(Meaning.REARRANGES) and value in node.data)
        return (result for node in nodes for result in node.outputs[:1])

    def sources(value: Value) -> list[Value]:
        return value.producer.data if value.producer and value.producer.info.means(Meaning.REARRANGES) else []

    if feed.is_float or "labellength" in _slots(feed):
        return False
    if re.search(r"(^|_|seq)len(gth)?s?($|_|\d)", feed.name.lower()):
        return True
    values = walk([feed], copies)
    readers = {node for value in values for node in value.consumers if value in node.data}
    compared = walk((value for node in readers if node.info.kind in _ORDERS for value in node.data), sources)
    return (
        any(_slots(value) & _LENGTHS for value in values)
        or any(node.info.kind == "sequence_mask" for node in readers)
        or any(value.producer and value.producer.info.kind == "range" for value in compared)
    )


def _slots(value: Value) -> set[str]:
    """Those that read it, in a spelling that all versions of Paddle share."""
    slots = (slot for node in value.consumers for slot, values in node.reads.items() if value in values)
    return {slot.lower().replace("_", "") for slot in slots}

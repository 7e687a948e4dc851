"""The op that a call in a watched run stands for, by the name that the probe has given it."""

from __future__ import annotations

from functools import lru_cache

from framework.ir import Dialect, GradState
from framework.ops import catalog
from framework.ops.binding import PIR_PREFIX, find_binding
from framework.ops.pytorch.kinds import call_kind

_BY_A_NUMBER = ("elementwise_mul", "elementwise_div")
_KINDS = {"dropout": "dropout", "from_outside": "assign", "write": "overwrite", "setitem": "overwrite"}


@lru_cache(maxsize=4096)
def type_of(name: str, dialect: Dialect) -> str:
    """What is no op in Paddle's catalog, such as a detach, is named after the framework."""
    return PIR_PREFIX + name if catalog.find(PIR_PREFIX + name, dialect) else f"{dialect.name}.{name}"


def kind_of(name: str, dialect: Dialect, operands: int, size: int, args: dict[str, int]) -> str:
    """`operands` counts the tensors among the arguments, and `size` the elements of the result."""
    if not dialect.catalogs:
        return call_kind(name.rstrip("_"), operands, size)
    binding = find_binding(type_of(name, dialect), dialect)
    kind = _KINDS.get(name) or (binding.definition.type if binding else name)
    if "reflected" in args or "adds_axis" in args:
        return "reciprocal" if "reflected" in args else "reshape2"
    if kind in ("reshape2", "unsqueeze2", "squeeze2"):
        return "assign" if size == 1 else "reshape2"
    return "scale" if kind in _BY_A_NUMBER and operands == 1 else kind


def has_gradient(name: str, dialect: Dialect) -> GradState:
    """As far as the catalog knows."""
    entry = catalog.find(PIR_PREFIX + name, dialect)
    return GradState.NON_DIFFERENTIABLE if entry and entry.gradient == "empty" else GradState.HAS_GRAD_MAKER

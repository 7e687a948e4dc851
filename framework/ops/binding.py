"""Find the kernel for an op type, and how the file's names map onto the kernel's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from framework.ir import Dialect, GradState, grad_var_name
from framework.ops import catalog
from framework.ops.aliases import Alias, aliases
from framework.ops.definition import OpDef
from framework.ops.registry import registry

PIR_PREFIX = "pd_op."
GRAD = "_grad"
HIGHEST_ORDER = 8


@dataclass(frozen=True, eq=False)
class Binding:
    definition: OpDef
    names: Mapping[str, str | None] = field(default_factory=dict)  # the file's name -> the kernel's
    attrs: Mapping[str, Any] = field(default_factory=dict)
    writes_back: Mapping[str, str] = field(default_factory=dict)

    def ours(self, name: str) -> str | None:
        return self.names.get(name, name)

    def differentiated(self) -> Binding:
        """The binding of this op's grad op."""
        names = dict(self.names)
        for theirs, ours in self.names.items():
            # Paddle 3 writes the slots of its own grad ops in the last two ways.
            for spelling in (grad_var_name(theirs), theirs + GRAD, "grad_" + theirs):
                names.setdefault(spelling, ours and grad_var_name(ours))
        return Binding(self.definition.grad_def, names, self.attrs)


@lru_cache(maxsize=4096)
def find_binding(op_type: str, dialect: Dialect) -> Binding | None:
    if op_type.count(GRAD) > HIGHEST_ORDER:
        return None
    alias = _find_alias(op_type, dialect)
    if alias is not None:
        return _bind(alias, op_type, dialect)
    if op_type.endswith(GRAD):
        forward = find_binding(op_type.removesuffix(GRAD), dialect)
        differentiable = (GradState.HAS_GRAD_MAKER, GradState.ZERO)
        return forward.differentiated() if forward and forward.definition.gradient in differentiable else None
    return None


def _find_alias(op_type: str, dialect: Dialect) -> Alias | None:
    for spelling in dict.fromkeys((op_type, op_type.removesuffix("_"))):  # Paddle 3 marks in-place ops with "_"
        alias = aliases().get(f"{dialect.name}:{spelling}") or aliases().get(spelling)
        if alias:
            return alias
    if op_type in registry():
        return Alias(op_type)
    entry = catalog.find(op_type, dialect) if op_type.startswith(PIR_PREFIX) else None
    if entry is None or op_type.endswith(GRAD):
        return None
    legacy = entry.legacy_type or op_type.removeprefix(PIR_PREFIX).removesuffix("_")
    return aliases().get(legacy) or (Alias(legacy) if legacy in registry() else None)


def _bind(alias: Alias, op_type: str, dialect: Dialect) -> Binding:
    definition = registry()[alias.kernel]
    names: dict[str, str | None] = {}
    entry = catalog.find(op_type, dialect) if "." in op_type else None
    if entry:
        ours = [*definition.attrs, *definition.from_tensor, *(s.name for s in definition.inputs + definition.outputs)]
        loosely = {_loose(name): name for name in ours}
        for theirs in (*entry.inputs, *entry.outputs, *entry.legacy_names):
            legacy = entry.legacy_names.get(theirs, theirs)
            renamed = alias.names.get(legacy, legacy)
            names[theirs] = renamed if renamed is None or renamed in ours else loosely.get(_loose(theirs), theirs)
    return Binding(definition, {**names, **alias.names}, alias.attrs, alias.writes_back)


def _loose(name: str) -> str:
    return name.replace("_", "").lower()

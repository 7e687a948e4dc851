"""What each Paddle release says about each of its ops, so that structure needs no kernel.

The JSON files beside this module are written by `tools/catalog`; see docs/extending.md.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from types import MappingProxyType
from typing import Any, Literal

from framework.ir import Dialect


@dataclass(frozen=True)
class Entry:
    """One op type of one Paddle release. Entries are shared: do not change what `attrs` holds."""

    type: str
    catalog: str
    gradient: Literal["maker", "empty", "missing"]
    """Whether the op has a grad maker, is declared non-differentiable, or has nothing registered."""
    inputs: tuple[str, ...]
    """Slot names; in PIR in operand order, mutable attributes included."""
    outputs: tuple[str, ...]
    grad_inputs: frozenset[str] | None
    """The input slots that get gradients; None if not known."""
    grad_outputs: frozenset[str] | None
    """The output slots whose gradient the grad op reads; None if not known."""
    shape_inputs: frozenset[str]
    """The input slots of which the op reads only the shape and dtype."""
    attrs: Mapping[str, Any]
    """Attribute defaults."""
    legacy_type: str | None
    """PIR only: the op's type in Paddle 2."""
    legacy_names: Mapping[str, str]
    """PIR only: the Paddle 2 name of an input, output or attribute."""


def find(op_type: str, dialect: Dialect) -> Entry | None:
    """The entry in the nearest of the dialect's catalogs that has one.

    A Paddle 2 type that only Paddle 3 knows, such as an op of GPU builds, is answered in Paddle 2's slot names.
    """
    for name in dialect.catalogs:
        if entry := entries(name).get(op_type):
            return entry
    return _pir_ops_by_legacy_type().get(op_type) if dialect.catalogs else None


@cache
def entries(catalog: str) -> Mapping[str, Entry]:
    """The ops of one Paddle release, by type."""
    ops = json.loads(files(__name__).joinpath(f"{catalog}.json").read_text(encoding="utf-8"))["ops"]
    return MappingProxyType({op_type: _entry(op_type, catalog, row) for op_type, row in ops.items()})


@cache
def _pir_ops_by_legacy_type() -> Mapping[str, Entry]:
    # Backwards, so that an op wins over its in-place form, which sorts after it.
    pir_ops = reversed(list(entries("paddle3").values()))
    return {entry.legacy_type: _respell(entry, entry.legacy_type) for entry in pir_ops if entry.legacy_type}


def _respell(entry: Entry, legacy_type: str) -> Entry:
    rename = entry.legacy_names.__getitem__
    return replace(
        entry,
        type=legacy_type,
        inputs=tuple(map(rename, entry.inputs)),
        outputs=tuple(map(rename, entry.outputs)),
        grad_inputs=None if entry.grad_inputs is None else frozenset(map(rename, entry.grad_inputs)),
        grad_outputs=None if entry.grad_outputs is None else frozenset(map(rename, entry.grad_outputs)),
        shape_inputs=frozenset(map(rename, entry.shape_inputs)),
        legacy_type=None,
        legacy_names=MappingProxyType({}),
    )


def _entry(op_type: str, catalog: str, row: dict[str, Any]) -> Entry:
    def gradient_slots(key: str) -> frozenset[str] | None:
        if row["gradient"] == "empty":
            return frozenset()
        return frozenset(row[key]) if key in row else None

    return Entry(
        type=op_type,
        catalog=catalog,
        gradient=row["gradient"],
        inputs=tuple(row.get("inputs", ())),
        outputs=tuple(row.get("outputs", ())),
        grad_inputs=gradient_slots("grad_inputs"),
        grad_outputs=gradient_slots("grad_outputs"),
        shape_inputs=frozenset(row.get("shape_inputs", ())),
        attrs=MappingProxyType(row.get("attrs", {})),
        legacy_type=row.get("legacy_type"),
        legacy_names=MappingProxyType(row.get("legacy_names", {})),
    )

"""Which array of a checkpoint belongs to which variable.

A layer's weight has two names. Its structured name, such as `encoder.0.weight`, is its place in the model, and the key
by which Paddle loads it. Its inner name, such as `linear_3.w_0`, is all that a program holds. That one counts the
layers that the process has built, so it shifts when a script builds another layer first.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

_NUMBERED = re.compile(r"(.+)_(\d+)\.[wb]_\d")


class SavedWeight(NamedTuple):
    key: str
    name: str  # the inner name, or the key again where the file has no other
    array: Any  # None for an array of text or objects


StateDict = list[SavedWeight]


def keyed(arrays: Mapping[str, Any]) -> StateDict:
    return [SavedWeight(key, key, array) for key, array in arrays.items()]


def by_structured_name(state: StateDict, structured: Mapping[str, str]) -> dict[str, SavedWeight]:
    """`structured` gives the variable of each structured name."""
    return {structured[entry.key]: entry for entry in state if entry.key in structured}


def by_inner_name(
    state: StateDict, structured: Mapping[str, str], variables: Collection[str]
) -> dict[str, SavedWeight]:
    """Where both sides have structured names, they must agree, but for a wrapper around the model on one side."""
    places = {name: key for key, name in structured.items()}

    def agrees(entry: SavedWeight) -> bool:
        ours, theirs = f".{places.get(entry.name, entry.key)}", f".{entry.key}"
        return entry.key == entry.name or ours.endswith(theirs) or theirs.endswith(ours)

    found = {entry.name: entry for entry in state if entry.name in variables}
    return found if all(map(agrees, found.values())) else {}


def shifted(theirs: Iterable[str], ours: Iterable[str]) -> tuple[str, str] | None:
    """Two layers of one kind, the first only in the file and the second only in the program.

    A pruned program or a partial checkpoint has layers to spare on one side alone.
    """
    in_file, in_program = _layers(theirs), _layers(ours)
    lacking = dict(sorted(in_program - in_file, reverse=True))
    spare = ((kind, number) for kind, number in sorted(in_file - in_program) if kind in lacking)
    return next(((f"{kind}_{number}", f"{kind}_{lacking[kind]}") for kind, number in spare), None)


def _layers(names: Iterable[str]) -> set[tuple[str, str]]:
    return {(found[1], found[2]) for found in map(_NUMBERED.match, names) if found}

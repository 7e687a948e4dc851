"""The layer or module that each op belongs to: its scope, or else what its parameters' names say."""

from __future__ import annotations

import re
from functools import lru_cache

from framework.view.cards import Card, Item

Path = tuple[str, ...]
DEEPEST = 12
_NUMBERED_PREFIX = re.compile(r"([^\d]+_\d+)_(\D.*)")  # encoder_layer_3_ffn_fc


def paths_of(items: list[Item]) -> list[Path]:
    ops = [item.op if isinstance(item, Card) else item.owner for item in items]
    given = [_split(op.scope) if op and op.scope else None for op in ops]
    if not any(given):
        named = [_layer_path(name) if (name := parameter_name(item)) else None for item in items]
        # Names such as linear_3.w_0 say nothing of the model's shape; they only serve as titles.
        nested = sum(len(path) > 1 for path in named if path)
        return _between(named) if nested * 2 > sum(map(bool, named)) else [()] * len(items)
    paths, following = [], Path()
    for op, path in zip(reversed(ops), reversed(given), strict=True):
        following = (path or ()) if op else following  # a leaf goes with the op that reads it
        paths.append(following)
    return paths[::-1]


def parameter_name(item: Item) -> str:
    return item.weight if isinstance(item, Card) else ""


def layer_name(parameter: str) -> str:
    return parameter.rpartition(".")[0] or parameter


@lru_cache(maxsize=256)
def _split(scope: str) -> Path:
    return _with_numbers_joined(scope.split("/"))


def _layer_path(parameter: str) -> Path:
    parts = re.split(r"[./]", parameter)[:-1] or [parameter]
    if len(parts) == 1 and (match := _NUMBERED_PREFIX.fullmatch(parts[0])):
        parts = [*match.groups()]
    return _with_numbers_joined(parts)


def _with_numbers_joined(parts: list[str]) -> Path:
    """ "layers/3" is one level, "layers.3": a group called 3 would tell nobody anything."""
    path: list[str] = []
    for part in filter(None, parts):
        if part.isdigit() and path:
            path[-1] += f".{part}"
        else:
            path.append(part)
    return tuple(path[:DEEPEST])


def _between(named: list[Path | None]) -> list[Path]:
    """An op without parameters stays in the layer before it, at the level where the next layer branches off."""
    paths: list[Path] = []
    last: Path = ()
    for position, path in enumerate([*named, ()]):
        if path is None:
            continue
        shared = next((depth for depth, (a, b) in enumerate(zip(last, path, strict=False)) if a != b), len(path))
        paths += [last[: shared + 1]] * (position - len(paths)) + [path]
        last = path
    return paths[:-1]

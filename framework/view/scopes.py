"""The modules that each op ran inside: its calls, or else its scope, or else what its parameters' names say."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, takewhile

from framework.ir import Program
from framework.view.cards import Card, Item
from framework.view.duties import CLOSING, WEIGHTED, duty_of

# Outermost first, each module's name with the number of its call. That is None where no call was recorded.
Path = tuple[tuple[str, int | None], ...]
DEEPEST = 16
MODEL = "model"  # the outermost module has no name of its own
_NUMBERED_PREFIX = re.compile(r"([^\d]+_\d+)_(\D.*)")  # encoder_layer_3_ffn_fc


def paths_of(items: Sequence[Item], program: Program) -> list[Path] | None:
    """None if nothing says where the ops belong."""
    ops = [item.op if isinstance(item, Card) else item.owner for item in items]
    if not program.calls and not any(op.scope for op in ops if op):
        return _by_parameters(items)
    called = _call_paths(program)
    given = [(_split(op.scope) if op.call is None else called[op.call]) if op else None for op in ops]
    if program.dialect.attrs_are_ops:  # Paddle 3 numbers every call, but gives its builtin ops no scope
        scoped = [position for position, path in enumerate(given) if path]
        for before, after in pairwise(scoped):
            if after > before + 1:
                path = given[before] or ()
                given[before + 1 : after] = [path[: _shared(path, given[after] or ())]] * (after - before - 1)
    paths, following = [], Path()
    for each in reversed(given):
        following = following if each is None else each  # a leaf goes with the op that reads it
        paths.append(following)
    return paths[::-1]


def _call_paths(program: Program) -> list[Path]:
    """A module is drawn inside the one that called it, even if another one holds it."""
    paths: list[Path] = []
    for number, call in enumerate(program.calls):
        outer = () if call.caller is None else paths[call.caller]
        around = [] if call.caller is None else _parts(program.calls[call.caller].scope)
        parts = _parts(call.scope)
        shared = _shared(parts, around)
        if outer and parts == around:  # a wrapper, or a module that calls itself
            paths.append(outer)
            continue
        if shared < len(around):
            names = [".".join(parts[shared:] or parts[-1:]) or MODEL]
        else:  # the containers between the two were never called
            names = _with_numbers_joined(parts[shared:]) or [MODEL]
        paths.append((*outer, *((name, None) for name in names[:-1]), (names[-1], number))[:DEEPEST])
    return paths


def _parts(scope: str) -> list[str]:
    return [*filter(None, scope.split("/"))]


def _shared(one: Sequence[object], other: Sequence[object]) -> int:
    differences = (depth for depth, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


@lru_cache(maxsize=256)
def _split(scope: str) -> Path:
    return tuple((name, None) for name in _parts(scope)[:DEEPEST])


def _with_numbers_joined(parts: list[str]) -> list[str]:
    """ "layers/3" is one level, "layers.3"."""
    names: list[str] = []
    for part in parts:
        if part.isdecimal() and names:
            names[-1] += f".{part}"
        else:
            names.append(part)
    return names


def _by_parameters(items: Sequence[Item]) -> list[Path] | None:
    weights = [item.weight if isinstance(item, Card) else "" for item in items]
    # Names such as linear_3.w_0 say nothing of the model's shape; they only serve as titles.
    names = [*filter(None, weights)]
    sample = names[:: len(names) // 100 + 1]
    if 2 * sum(len(_layer_path(name)) > 1 for name in sample) <= len(sample):
        return None
    layers = [weight for item, weight in zip(items, weights, strict=True) if duty_of(item) in WEIGHTED and weight]
    if layers and 2 * len({*layers}) <= len(
        layers
    ):  # the layers are run again, and their names do not say where a pass ends
        return None
    paths: list[Path] = []
    last: Path = ()
    for position, weight in enumerate(weights):
        if weight:
            path = _layer_path(weight)
            # An op without parameters stays in the block before it, but is no part of that block's last layer.
            depth = min(_shared(last, path) + 1, len(last) - 1)
            paths += [last if last == path else last[:depth]] * (position - len(paths)) + [path]
            last = path
    closing = sum(1 for _ in takewhile(lambda item: duty_of(item) in CLOSING, items[len(paths) :]))
    return paths + [last[:-1][:1]] * closing + [()] * (len(items) - len(paths) - closing)


def _layer_path(parameter: str) -> Path:
    parts = re.split(r"[./]", parameter)[:-1] or [parameter]
    if len(parts) == 1 and (match := _NUMBERED_PREFIX.fullmatch(parts[0])):
        parts = [*match.groups()]
    return tuple((name, None) for name in _with_numbers_joined([*filter(None, parts)])[:DEEPEST])

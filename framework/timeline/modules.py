"""The rows of the heat map: a run's weights by module, as finely as there is room for."""

from __future__ import annotations

import os
from dataclasses import dataclass
from itertools import groupby

from framework.formats.run_graph import weight_names
from framework.ir import words
from framework.measure.watched import RankRun

MOST_ROWS = 10


@dataclass(frozen=True)
class ModuleRow:
    label: str
    weights: list[int]


def module_of(name: str) -> str:
    return name.rpartition(".")[0] or name


def module_rows(rank: RankRun) -> list[ModuleRow]:
    """Weights that never get a gradient share no row with others, which would hide them. The frozen have one row."""
    names, weights = weight_names(rank.tables), rank.tables.weights
    tallies = {number: rank.history.tally(number) for number in names}
    measured = [each for each in names if tallies[each].steps + tallies[each].turns and weights[each].size]
    fed = [each for each in measured if tallies[each].gradients]
    starved = [each for each in measured if tallies[each].trainable and not tallies[each].gradients]
    frozen = [each for each in measured if not tallies[each].trainable and not tallies[each].gradients]
    unmeasured = names.keys() - measured
    frozen += [each for each in names if not weights[each].trainable and each in unmeasured and weights[each].model]
    paths = {each: module_of(names[each]).split(".") for each in (*fed, *starved)}
    shared = len(os.path.commonprefix([path[:-1] for path in paths.values()])) if paths else 0
    paths = {each: path[shared:] for each, path in paths.items()}
    room = MOST_ROWS - bool(frozen)
    rows = _rows({each: paths[each] for each in starved}, room // 3 if fed else room)
    rows += _rows({each: paths[each] for each in fed}, room - len(rows))
    rows.sort(key=lambda row: row.weights[0])
    return rows + [ModuleRow(f"{words.count(len(frozen), 'frozen weight')}", frozen)] * bool(frozen)


def _rows(paths: dict[int, list[str]], room: int) -> list[ModuleRow]:
    """Open the largest module again and again. Where its children do not all fit, neighbours share a row."""
    if not paths:
        return []
    rows: list[list[int]] = [[*paths]]
    closed: set[int] = set()
    while len(rows) < room and (choices := [row for row in rows if row[0] not in closed]):
        row = max(choices, key=len)
        children, at = _children(row, paths), rows.index(row)
        parts = min(len(children), room - len(rows) + 1)
        bounds = [len(children) * part // parts for part in range(parts + 1)]
        rows[at : at + 1] = [sum(children[start:end], []) for start, end in zip(bounds, bounds[1:], strict=False)]
        if len(children) == 1:
            closed.add(row[0])
    return [ModuleRow(_label(row, paths, rows), row) for row in rows]


def _depth(row: list[int], paths: dict[int, list[str]]) -> int:
    return len(os.path.commonprefix([paths[each] for each in row]))


def _children(row: list[int], paths: dict[int, list[str]]) -> list[list[int]]:
    depth = _depth(row, paths)
    order = dict.fromkeys(tuple(paths[each][depth : depth + 1]) for each in row)
    place = {name: number for number, name in enumerate(order)}

    def child(weight: int) -> int:
        return place[tuple(paths[weight][depth : depth + 1])]

    return [[*weights] for _, weights in groupby(sorted(row, key=child), child)]


def _label(row: list[int], paths: dict[int, list[str]], rows: list[list[int]]) -> str:
    """The module that holds just these weights, or else the first and the last of the siblings that do."""
    depth, inside = _depth(row, paths), {*row}
    prefix = paths[row[0]][:depth]
    is_whole = len(rows) == 1 or not any(path[:depth] == prefix for each, path in paths.items() if each not in inside)
    first, last = paths[row[0]][: depth + 1], paths[row[-1]][: depth + 1]
    if prefix and (is_whole or first == last):
        return ".".join(prefix)
    return f"{'.'.join(first)} … {'.'.join(last[max(depth - 1, 0) :])}"

"""The rows of the heat map: a run's weights by module, as finely as there is room for."""

from __future__ import annotations

import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from framework.formats.run_graph import weight_names
from framework.ir import words
from framework.measure.watched import RankRun

MOST_ROWS = 10
LONGEST_LABEL = 26
_NUMBER = re.compile(r"\d+")

Weights = list[int]


@dataclass(frozen=True)
class ModuleRow:
    label: str
    title: str  # the label with nothing left out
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
    tree, room = _ModuleTree(paths), MOST_ROWS - bool(frozen)
    rows = tree.divided(starved, room // 3 if fed else room)
    rows += tree.divided(fed, room - len(rows))
    count = words.count(len(frozen), "frozen weight")
    return [*map(tree.row, sorted(rows)), *[ModuleRow(count, count, frozen)] * bool(frozen)]


class _ModuleTree:
    """`paths` has each weight's module."""

    def __init__(self, paths: dict[int, list[str]]) -> None:
        self._paths = paths
        self._sizes = Counter(tuple(path[:depth]) for path in paths.values() for depth in range(len(path) + 1))
        self._shared = len(os.path.commonprefix([path[:-1] for path in paths.values()])) if paths else 0

    def divided(self, weights: Weights, room: int) -> list[Weights]:
        """The largest modules are opened together, so that like modules are shown to one depth."""
        rows = [weights] * bool(weights)
        while choices := [row for row in rows if len(self._children(row)) > 1]:
            families: dict[str, list[Weights]] = {}
            for row in choices:
                families.setdefault(_NUMBER.sub("", ".".join(self._prefix(row))), []).append(row)
            sizes = {name: max(map(len, family)) for name, family in families.items()}
            largest = max(sizes.values())
            for least in sorted({size for size in sizes.values() if 2 * size > largest}):
                if opened := self._opened(rows, [families[name] for name in sizes if sizes[name] >= least], room):
                    break
            if opened is None:
                break
            rows, are_shared = opened
            if are_shared:
                break
        return rows

    def row(self, weights: Weights) -> ModuleRow:
        """Named by the module that holds just these weights, or else by the first and the last sibling that do."""
        prefix = self._prefix(weights)
        first, last = (self._paths[weights[at]][: len(prefix) + 1] for at in (0, -1))
        depths = range(self._shared + 1, len(prefix) + 1)
        whole = next((prefix[:depth] for depth in depths if self._sizes[(*prefix[:depth],)] == len(weights)), None)
        end = ""
        if whole is None and first != last:
            end = " … " + ".".join(last[max(len(prefix) - 1, 0) if last[-1].isdecimal() else len(last) - 1 :])
        path = whole or first
        title = ".".join(path[self._start(path) :]) + end
        if end and len(title) > LONGEST_LABEL and (first[-1] + last[-1]).isdecimal():
            end = f"–{last[-1]}"
        return ModuleRow(self._shortened(path, end), title, weights)

    def _opened(
        self, rows: list[Weights], families: list[list[Weights]], room: int
    ) -> tuple[list[Weights], bool] | None:
        """The rows with these opened, and whether siblings had to share some. None if there is no room."""
        children = {row[0]: self._children(row) for family in families for row in family}
        kept = [row for row in rows if row[0] not in children]
        alike = [run for each in children.values() for run in _like_runs(each)]
        whole = [[*each.values()] for each in children.values()]
        # Parts of several like modules would be unlike. Unlike siblings share only if little else is to be seen.
        may_share = all(len(family) == 1 for family in families)
        for runs in [alike, whole] if len(rows) <= max(room // 3, 1) else [alike]:
            for size in range(1, max(map(len, runs)) + 1 if may_share else 2):
                if len(rows) < len(kept) + sum(math.ceil(len(run) / size) for run in runs) <= room:
                    parts = [sum(run[at : at + size], []) for run in runs for at in range(0, len(run), size)]
                    return kept + parts, size > 1
        return None

    def _prefix(self, weights: Weights) -> list[str]:
        return [*os.path.commonprefix([self._paths[each] for each in weights])]

    def _children(self, weights: Weights) -> dict[str, Weights]:
        depth, children = len(self._prefix(weights)), dict[str, Weights]()
        for each in weights:
            children.setdefault("".join(self._paths[each][depth : depth + 1]), []).append(each)
        return children

    def _start(self, path: list[str]) -> int:
        """What all rows share is left out, but a number keeps the name of its list."""
        return max(self._shared - path[self._shared].isdecimal(), 0)

    def _shortened(self, path: list[str], end: str) -> str:
        """Without as many of the parts that tell no two modules apart as it takes to fit."""
        start, parts = self._start(path), [*path]

        def text() -> str:
            return re.sub(r"\.?…(\.…)*\.?", "…", ".".join(parts[start:])) + end

        for at in range(start, len(path) - 1):
            is_only_child = self._sizes[(*path[:at],)] == self._sizes[(*path[: at + 1],)]
            if len(text()) > LONGEST_LABEL and is_only_child and not path[at + 1].isdecimal():
                parts[at] = "…"
        for at in range(start + 1, len(path) - 1):
            if len(text()) > LONGEST_LABEL and not path[at].isdecimal() and not path[at + 1].isdecimal():
                parts[at] = "…"
        return text() if len(text()) <= LONGEST_LABEL else f"{text()[:9]}…{text()[10 - LONGEST_LABEL :]}"


def _like_runs(children: dict[str, Weights]) -> Iterator[list[Weights]]:
    """Neighbours whose names differ by a number."""
    for _, names in groupby(children, lambda name: _NUMBER.sub("", name)):
        yield [children[name] for name in names]

"""A program's cards as a tree of groups, in which no level is longer than a screen can show."""

from __future__ import annotations

import math
from collections import Counter
from itertools import groupby, pairwise

from framework.backward.graph import Graph
from framework.backward.values import Value
from framework.view import positions
from framework.view.cards import Card, Cards, Group, Item, cards_in
from framework.view.scopes import Path, layer_name, parameter_name, paths_of

LONGEST_LEVEL = 14
LONGEST_LAYER_LEVEL = 24  # a layer's branches stand side by side, and attention reads best in one piece
PARTS = 6  # what a longer level is divided into
SMALLEST_GROUP = 3


class Outline:
    def __init__(self, graph: Graph, loss: Value | None, kept: set[Value]) -> None:
        self.cards = cards = Cards(graph, loss, kept)
        self._layers = 0
        children = [*cards.feeds, *self._arranged(cards.items)]
        few = len(cards.unread) <= SMALLEST_GROUP
        children += cards.unread if few else [Group("read by no op", self._divided(cards.unread))]
        for group in cards.stored:
            group.children = self._divided(group.children)
        self.root = Group("", [*children, *cards.stored])
        self.all: list[Card] = []
        self.groups: dict[str, Group] = {}
        self._number(self.root)

    def find(self, id: str) -> Item | None:
        if id[:1] == "c" and id[1:].isdecimal() and int(id[1:]) < len(self.all):
            return self.all[int(id[1:])]
        return self.groups.get(id)

    def inside(self, item: Item) -> list[Card]:
        return [item] if isinstance(item, Card) else self.all[item.start : item.end]

    def _arranged(self, items: list[Item]) -> list[Item]:
        for item in items:
            if isinstance(item, Group):
                item.children = self._arranged(item.children)
        return self._by_scope([*zip(items, paths_of(items), strict=True)], 0)

    def _by_scope(self, placed: list[tuple[Item, Path]], depth: int) -> list[Item]:
        children: list[Item] = []
        uses: Counter[str] = Counter()
        for name, members in groupby(placed, lambda each: each[1][depth] if depth < len(each[1]) else ""):
            run = [*members]
            if not name or sum(isinstance(item, Group) or item.op is not None for item, _ in run) < SMALLEST_GROUP:
                children += [item for item, _ in run]
            elif len(run) > 0.9 * len(placed) and depth == 0:  # the model itself: a box around everything says nothing
                prefix = f"{name}/" * any(path and path[0] != name for _, path in placed)
                return self._by_scope([(item, _unwrapped(path, name, prefix)) for item, path in placed], 0)
            else:
                uses[name] += 1
                title = name if uses[name] == 1 else f"{name} ({uses[name]})"
                inner = self._by_scope(run, depth + 1)
                if len(inner) == 1 and isinstance(inner[0], Group) and not inner[0].owner:
                    title, inner = f"{title}/{inner[0].title}", inner[0].children
                children.append(Group(title, inner))
        return children if self.cards.small else self._divided(children)

    def _divided(self, items: list[Item]) -> list[Item]:
        if len(items) <= LONGEST_LEVEL:
            return items
        if not any(isinstance(item, Group) for item in items):
            return self._in_layers(items)
        bundled: list[Item] = []  # the loose ops between named groups go first, so that the names stay in sight
        for named, members in groupby(items, lambda item: isinstance(item, Group)):
            run = [*members]
            bundled += run if named or len(run) < SMALLEST_GROUP else [Group(self._title(run), self._divided(run))]
        return self._by_position(bundled, positions.costs(bundled, self.cards))

    def _in_layers(self, items: list[Item]) -> list[Item]:
        cost = positions.costs(items, self.cards)
        starts = None if items[0].stored else positions.repeats(items, cost)
        if starts is None:
            return self._by_position(items, cost)
        layers: list[Item] = []
        for start, end in pairwise(starts):
            self._layers += 1
            children = self._by_position(items[start:end], cost[start:end], LONGEST_LAYER_LEVEL)
            layers.append(Group(f"layer {self._layers}", children))
        before, after = slice(starts[0]), slice(starts[-1], None)
        return [
            *self._part(items[before], cost[before]),
            *self._by_position(layers, [0] * len(layers), longest=PARTS + 2),
            *self._part(items[after], cost[after]),
        ]

    def _by_position(self, items: list[Item], cost: list[int], longest: int = LONGEST_LEVEL) -> list[Item]:
        if len(items) <= longest:
            return items
        size = PARTS if isinstance(items[len(items) // 2], Group) else longest - 2
        cuts = positions.boundaries(cost, min(PARTS, math.ceil(len(items) / size)))
        return [each for a, b in pairwise(cuts) for each in self._part(items[a:b], cost[a:b], longest)]

    def _part(self, items: list[Item], cost: list[int], longest: int = LONGEST_LEVEL) -> list[Item]:
        if len(items) < SMALLEST_GROUP:
            return items
        return [Group(self._title(items), self._by_position(items, cost, longest))]

    def _title(self, items: list[Item]) -> str:
        names = [item.title for item in items if isinstance(item, Group)]
        names = names or [layer_name(name) for item in items if (name := parameter_name(item))]
        if names and self.cards.loss and self.cards.of_value.get(self.cards.loss) in items:
            names.append("loss")
        if names and not items[0].stored:
            return names[0] if names[0] == names[-1] else _span(names[0], names[-1])
        ops = [card.op for item in (items[0], items[-1]) for card in cards_in(item) if card.op]
        return f"ops {ops[0].index}–{ops[-1].index}" if ops else "inputs"

    def _number(self, group: Group) -> None:
        group.id, group.start = f"g{len(self.groups)}", len(self.all)
        self.groups[group.id] = group
        for child in group.children:
            child.parent = group
            if isinstance(child, Group):
                self._number(child)
                group.ops += child.ops
            else:
                child.start = len(self.all)
                self.all.append(child)
                group.ops += (child.op is not None) + len(child.constants)
        group.end = len(self.all)
        group.stored = group.start < group.end and self.all[group.start].stored and group.title != ""


def _unwrapped(path: Path, outer: str, prefix: str) -> Path:
    if path[:1] != (outer,):
        return path
    return (prefix + path[1], *path[2:]) if path[1:] else ()


def _span(first: str, last: str) -> str:
    if first.startswith("layer ") and last.startswith("layer "):
        return f"layers {first.removeprefix('layer ')}–{last.removeprefix('layer ')}"
    first, last = first.partition(" … ")[0], last.rpartition(" … ")[2]
    stem = first.rstrip("0123456789")
    if stem != first and last.startswith(stem) and last[len(stem) :].isdigit():
        return f"{first}–{last[len(stem) :]}"
    return f"{first} … {last}"

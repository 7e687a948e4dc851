"""A program's cards as a tree of groups, in which no level is longer than a screen can show."""

from __future__ import annotations

import math
from itertools import groupby, pairwise

from framework.backward.graph import Graph
from framework.backward.values import Value
from framework.view import positions
from framework.view.attention import with_attention
from framework.view.cards import SMALLEST_GROUP, Card, Cards, Group, Item, cards_in, has_weights, is_named
from framework.view.folds import by_container, folded
from framework.view.modules import by_module
from framework.view.scopes import paths_of
from framework.view.stages import with_stem_and_head
from framework.view.structure import layers_in_stages, parts_of
from framework.view.titles import title_of
from framework.view.wiring import named

LONGEST_LEVEL = 14
LONGEST_LAYER_LEVEL = 24  # a layer's branches stand side by side, and attention reads best in one piece
BIGGEST_LAYER = 60  # ops
LONGEST_LOOSE = 4  # ops between the groups of anything bigger
PARTS = 6  # what a longer level is divided into
MAIN_SHARE = 0.8  # of its level's ops: a module that holds more starts open


class Outline:
    """`overview` lists the groups that are open at first, outer ones first."""

    def __init__(self, graph: Graph, loss: Value | None, kept: set[Value]) -> None:
        self.cards = cards = Cards(graph, loss, kept)
        children = [*cards.feeds, *self._arranged(cards.items)]
        few = len(cards.unread) <= SMALLEST_GROUP
        children += cards.unread if few else [Group("read by no op", self._by_position(cards.unread))]
        for group in cards.stored:
            group.children = self._by_position(group.children)
        self.root = Group("", [*children, *cards.stored])
        self.all: list[Card] = []
        self.groups: dict[str, Group] = {}
        self._number(self.root)
        self.overview = self._main_modules()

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
        paths = paths_of(items, self.cards.graph.program)
        level = items if paths is None else by_module(items, paths)
        if not self.cards.small:
            return self._tidied(level, None)
        return level if paths is None else self._attending(level, None)

    def _attending(self, level: list[Item], module: Group | None) -> list[Item]:
        for item in level:
            if isinstance(item, Group) and item.name:
                item.children = self._attending(item.children, item)
        return with_attention(level, module, self.cards)

    def _tidied(self, level: list[Item], module: Group | None, is_found: bool = False) -> list[Item]:
        """`is_found` says that the level's structure has been looked for already."""
        is_layer = module is not None and module.ops <= BIGGEST_LAYER
        longest = LONGEST_LAYER_LEVEL if is_layer else LONGEST_LEVEL
        if len(level) <= longest and Group not in map(type, level):
            return level if is_found or module is None else with_attention(level, module, self.cards)
        parts: list[Item] = []
        is_scoped = any(map(is_named, level))
        if is_scoped and not is_found and _boxes(level) > LONGEST_LAYER_LEVEL:
            staged = layers_in_stages(level, self.cards)
            level, is_found = staged, len(staged) < len(level)
        for are_named, members in groupby(level, is_named):
            run = [*members]
            searches = not are_named and not is_found and len(run) > longest
            for item in parts_of(run, self.cards) if searches else run:
                if isinstance(item, Group) and item.name:
                    item.children = self._tidied(item.children, item, is_found or searches)
                parts.append(item)
        if not is_found and (is_scoped or module):
            parts = with_attention(parts, module, self.cards)
        if not is_layer and not is_found and is_scoped:
            parts = with_stem_and_head(parts)
        parts = folded(parts)
        if not is_layer and _boxes(parts) > LONGEST_LEVEL + 2:
            parts = by_container(parts)
        if module and len(parts) == 1 and isinstance(parts[0], Group) and parts[0].folds:
            return parts[0].children  # the module is the fold
        return self._shortened(parts, longest, is_layer)

    def _shortened(self, level: list[Item], longest: int, is_layer: bool) -> list[Item]:
        has_box = any(map(_is_box, level))
        if not has_box and not any(map(has_weights, level)):
            return self._in_layers(level, longest)
        if (is_layer or not has_box) and _boxes(level) <= longest:
            return level
        # The loose ops go first, so that the names stay in sight; then, if need be, the smallest modules.
        loose = LONGEST_LOOSE if _boxes(level) > longest else LONGEST_LOOSE + 2
        runs = [[*members] for _, members in groupby(level, _is_box)]
        bundled = [each for run in runs for part in _apart(run) for each in self._bundled(part, loose)]
        if _boxes(bundled) > longest:
            bundled = []
            for part in (part for run in runs for part in _with_ends_apart(run)):
                is_whole_model = not has_box and has_weights(part[0])
                bundled += self._by_position(part, longest) if is_whole_model else self._bundled(part, loose)
        return self._by_position(bundled, LONGEST_LAYER_LEVEL)

    def _bundled(self, run: list[Item], loose: int) -> list[Item]:
        if _boxes(run) <= loose or _is_box(run[0]):
            return run
        return [Group(title_of(run, self.cards), self._in_layers(run, LONGEST_LEVEL))]

    def _in_layers(self, items: list[Item], longest: int) -> list[Item]:
        if _boxes(items) <= longest:
            return items
        cost = positions.costs(items, self.cards)
        starts = None if any(isinstance(item, Group) for item in items) else positions.repeats(items, cost)
        if starts is None:
            return self._by_position(items, longest, cost)
        layers: list[Item] = []
        for number, (start, end) in enumerate(pairwise(starts), 1):
            layers.append(named(f"layer {number}", self._by_position(items[start:end], LONGEST_LAYER_LEVEL)))
        return [*self._part(items[: starts[0]]), *folded(layers), *self._part(items[starts[-1] :])]

    def _by_position(
        self, items: list[Item], longest: int = LONGEST_LEVEL, cost: list[int] | None = None
    ) -> list[Item]:
        if (boxes := _boxes(items)) <= longest:
            return items
        cost = cost or positions.costs(items, self.cards)
        cuts = positions.boundaries(cost, min(PARTS, math.ceil(boxes / (LONGEST_LEVEL - 2))))
        return [each for a, b in pairwise(cuts) for each in self._part(items[a:b], longest, cost[a:b])]

    def _part(self, items: list[Item], longest: int = LONGEST_LEVEL, cost: list[int] | None = None) -> list[Item]:
        if len(items) < SMALLEST_GROUP:
            return items
        return [Group(title_of(items, self.cards), self._by_position(items, longest, cost))]

    def _number(self, group: Group) -> None:
        group.id, group.start, group.ops = f"g{len(self.groups)}", len(self.all), 0
        self.groups[group.id] = group
        # A module of an op or two has kept them together so far, and needs no box.
        if Group in map(type, group.children):
            group.children = [
                each for child in group.children for each in ([child] if _is_box(child) else cards_in(child))
            ]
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

    def _main_modules(self) -> list[Group]:
        """A backbone beside a head would leave two boxes to look at, so it starts open if there is room."""
        opened: list[Group] = []
        around, boxes = self.root, len(self.root.children)
        while groups := [child for child in around.children if isinstance(child, Group) and not child.stored]:
            main = max(groups, key=lambda group: group.ops)
            boxes += len(main.children) - 1
            has_parts = any(isinstance(child, Group) for child in main.children)
            is_main = main.ops > MAIN_SHARE * sum(group.ops for group in groups) and has_parts
            if not is_main or not main.name or main.call or main.folds or boxes > LONGEST_LEVEL + 2:
                break
            opened.append(around := main)
        return opened


def _is_box(item: Item) -> bool:
    return isinstance(item, Group) and (not item.name or item.ops >= SMALLEST_GROUP)


def _apart(run: list[Item]) -> list[list[Item]]:
    """Each module with weights by itself, and what lies between them."""
    parts = ((is_layer, [*members]) for is_layer, members in groupby(run, has_weights))
    return [part for is_layer, items in parts for part in ([[item] for item in items] if is_layer else [items])]


def _with_ends_apart(run: list[Item]) -> list[list[Item]]:
    """From the first module with weights to the last, and what comes before and after."""
    layers = [at for at, item in enumerate(run) if has_weights(item)]
    if not layers:
        return [run]
    start, end = layers[0], layers[-1] + 1
    return [*filter(None, [run[:start], run[start:end], run[end:]])]


def _boxes(items: list[Item]) -> int:
    return sum(1 if isinstance(item, Card) or _is_box(item) else item.ops for item in items)

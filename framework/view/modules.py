"""A group for each call of each of the user's modules, however small."""

from __future__ import annotations

from collections import defaultdict
from itertools import groupby

from framework.view.cards import SMALLEST_GROUP, Card, Group, Item, cards_in, has_weights, is_named
from framework.view.scopes import MODEL, Path
from framework.view.titles import number_calls

Placed = list[tuple[Item, Path]]


def by_module(items: list[Item], paths: list[Path]) -> list[Item]:
    level = _level([*zip(items, paths, strict=True)], 0, "")
    while True:  # a box around the whole model says nothing
        learning = [item for item in level if has_weights(item)]
        if len(learning) != 1 or not isinstance(model := learning[0], Group):
            return level
        beside = [card for item in level if item is not model for card in cards_in(item)]
        if not any(map(is_named, model.children)) or any(card.weight and card.op for card in beside):
            return level
        at = level.index(model)
        level[at : at + 1] = model.children


def _level(placed: Placed, depth: int, outer: str) -> list[Item]:
    """`outer` names the module whose children these are."""
    level: list[Item] = []
    calls: dict[Group, object] = {}
    unrecorded: dict[str, list[Group]] = defaultdict(list)
    for step, members in groupby(placed, lambda each: each[1][depth : depth + 1]):
        if not step:
            level += [item for item, _ in members]
            continue
        ((name, call),), whole = step, [*members]
        name = f"{outer}.{name}" if name.isdecimal() and outer else name
        for run in _copies(whole) if call is None else [whole]:
            ops = sum(item.op is not None if isinstance(item, Card) else SMALLEST_GROUP for item, _ in run)
            group = Group(name, _level(run, depth + 1, "" if name == MODEL and not depth else name))
            group.name, group.ops = name, ops
            level.append(group)
            calls[group] = group if call is None else call
            if call is None:
                unrecorded[name].append(group)
    # A container whose parts are called here and there, such as a ModuleDict, is not called itself.
    pieces = {group for groups in unrecorded.values() if len({*map(_opening, groups)}) > 1 for group in groups}
    pieces |= {group for groups in unrecorded.values() for group in groups if _wraps_one(group)}
    level = [
        each for item in level for each in (_spilled(item) if isinstance(item, Group) and item in pieces else [item])
    ]
    number_calls([(item, calls.get(item, item)) for item in level if isinstance(item, Group) and item.name])
    return level


def _opening(group: Group) -> str:
    first = next(item for item in group.children if isinstance(item, Group) or item.op or item is group.children[-1])
    return first.name if isinstance(first, Group) else first.op.type if first.op else ""


def _wraps_one(group: Group) -> bool:
    """Such as "lora_A" around "default". Paddle 3's Sequential around a single block is a stage all the same."""
    return len(group.children) == 1 and is_named(group.children[0]) and not group.name[:1].isupper()


def _spilled(group: Group) -> list[Item]:
    for child in group.children:
        if isinstance(child, Group) and child.name and not child.name.startswith(f"{group.name}."):
            child.title = child.name = f"{group.name}.{child.name}"
    return group.children


def _copies(run: Placed) -> list[Placed]:
    """Where calls were not recorded, a module that does just the same with the same weights was called again."""
    ops = {at: (item.op.type, item.weight) for at, (item, _) in enumerate(run) if isinstance(item, Card) and item.op}
    marks = [*ops.values()]
    weighted = next((mark for mark in marks if mark[1]), None)
    if weighted is None or (count := marks.count(weighted)) < 2:
        return [run]
    size = len(marks) // count
    if marks != marks[:size] * count:
        return [run]
    ends = [at + 1 for at in [*ops][size - 1 :: size]]
    return [run[start:end] for start, end in zip([0, *ends], [*ends[:-1], len(run)], strict=False)]

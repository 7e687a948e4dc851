"""Fold a long run of like siblings, or of calls of one module, into one group."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator
from itertools import groupby, pairwise

from framework.view.cards import LONGEST_LEAF, SMALLEST_GROUP, Group, Item
from framework.view.titles import between, span

SHORTEST_RUN = 6
LONGEST_RUN = 24  # a longer one opens into parts of a round size
MOST_PARTS = 12
LONGEST_PERIOD = 6  # how many modules may take turns
LONGEST_GAP = 12  # how much may stand between two of them
_NUMBER = re.compile(r"_?\d+")


def folded(items: list[Item]) -> list[Item]:
    return _folded(_folded(items, _likeness), lambda group: group.name if group.call else group)


def by_container(items: list[Item]) -> list[Item]:
    """For a level that is still too long: the members of each list together, alike or not."""
    level = _folded(items, lambda group: (group.name.rpartition(".")[0] or group, group.call), SMALLEST_GROUP, 1)
    return level if sum(isinstance(item, Group) and _counts(item) for item in level) > 1 else items


def _likeness(group: Group) -> Hashable:
    """Siblings are alike if their names differ by a number, and they are made of the same things."""
    parts = {_NUMBER.sub("", child.name) for child in group.children if isinstance(child, Group) and child.name}
    kinds = parts or {child.op.type for child in group.children if not isinstance(child, Group) and child.op}
    return _NUMBER.sub("", group.name), group.call, frozenset(kinds)


def _folded(
    items: list[Item], key: Callable[[Group], Hashable], shortest: int = SHORTEST_RUN, turns: int = LONGEST_PERIOD
) -> list[Item]:
    groups = {at: item for at, item in enumerate(items) if isinstance(item, Group) and item.name and _counts(item)}
    if len(groups) < shortest:
        return items
    places, keys = [*groups], [*map(key, groups.values())]
    for number, (before, at) in enumerate(pairwise(places)):
        if at - before > LONGEST_GAP:
            keys[number] = object()
    result: list[Item] = []
    done = 0
    for first, period, copies in _runs(keys, shortest, turns):
        starts = places[first : first + period * copies : period]
        last = first + period * copies - 1
        model = [*map(_kind, items[places[last - period] + 1 : starts[-1]])]  # what stands between two copies
        before = _matching(model[::-1], items[max(done, starts[0] - len(model)) : starts[0]][::-1])
        after = _matching(model, items[places[last] + 1 : places[last] + 1 + len(model)])
        lead = before if before + after <= len(model) else len(model) - after
        cuts = [start - lead for start in starts] + [places[last] + 1 + after]
        cuts = [
            max(cuts[0], done),
            *(max(cut, places[first + n * period + period - 1] + 1) for n, cut in enumerate(cuts[1:])),
        ]
        result += [*items[done : cuts[0]], _fold([items[start:end] for start, end in pairwise(cuts)])]
        done = cuts[-1]
    return result + items[done:]


def _counts(group: Group) -> bool:
    """An activation or a dropout between two layers does not break their run."""
    return group.ops > LONGEST_LEAF or any(isinstance(child, Group) or child.weight for child in group.children)


def _kind(item: Item) -> str:
    return _NUMBER.sub("", item.name) if isinstance(item, Group) else item.op.type if item.op else ""


def _matching(kinds: list[str], items: list[Item]) -> int:
    same = [
        kind == _kind(item) and not (isinstance(item, Group) and _counts(item))
        for kind, item in zip(kinds, items, strict=False)
    ]
    return [*same, False].index(False)


def _runs(keys: list[Hashable], shortest: int, turns: int) -> Iterator[tuple[int, int, int]]:
    """Where each run starts, how many keys one copy has, and how many copies there are."""
    at = 0
    while at < len(keys):
        for period in range(1, turns + 1):
            end = at + period
            while end < len(keys) and keys[end] == keys[end - period]:
                end += 1
            if (copies := (end - at) // period) >= shortest:
                yield at, period, copies
                at += period * copies
                break
        else:
            at += 1


def _fold(copies: list[list[Item]]) -> Group:
    items = [item for copy in copies for item in copy]
    members = [item for item in items if isinstance(item, Group) and item.name]
    if not all(member.name[-1:].isdecimal() for member in members):
        members = [*filter(_counts, members)]
    children = items
    if len(copies) > 1 and len(items) > LONGEST_RUN:
        if len(copies) > MOST_PARTS:
            sizes = (step * 10**power for power in range(9) for step in (1, 2, 5))
            size = next(size for size in sizes if size >= 5 and size * MOST_PARTS >= len(copies))
        else:
            size = 1
        parts = ([copy for _, copy in part] for _, part in groupby(enumerate(copies), lambda each: each[0] // size))
        children = [each for part in parts for each in (part[0] if len(part[0]) == len(part) == 1 else [_fold(part)])]
    fold = Group(span(members), children, folds=True)
    fold.ops = sum(item.ops if isinstance(item, Group) else item.op is not None for item in items)
    if members[0].call == members[-1].call:  # so that a stack that is called in a loop folds again
        fold.name, fold.call = between(members[0].name, members[-1].name), members[0].call
    return fold

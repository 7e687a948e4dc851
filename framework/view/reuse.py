"""Find, among ops that have no scopes, the layers that are run again with the same weights."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

from framework.view.cards import SMALLEST_GROUP, Card, Group, Item
from framework.view.duties import WEIGHTED
from framework.view.titles import between, layer_of, number_calls
from framework.view.wiring import Wiring, named


def with_calls(wiring: Wiring) -> list[Item] | None:
    """The items with a group for each pass through such layers: a siamese tower, or a step of an unrolled cell."""
    items, duties = wiring.items, wiring.duties
    layers = [(at, item) for at, item in enumerate(items) if duties[at] in WEIGHTED and isinstance(item, Card)]
    weights = [card.weight for _, card in layers]
    if len({*weights}) == len(weights):
        return None
    uses = defaultdict(list)
    for number, weight in enumerate(weights):
        uses[weight].append(number)
    # An op that is in a call already is marked by a number, which equals no other mark.
    marks = [(item.op.type, item.weight) if isinstance(item, Card) and item.op else at for at, item in enumerate(items)]
    calls: dict[int, Group] = {}
    for numbers in (numbers for weight, numbers in uses.items() if weight and numbers[1:]):
        if isinstance(marks[layers[numbers[0]][0]], int):
            continue
        size = _common_layers(weights, numbers)
        spans = _widened(marks, [(layers[at][0], layers[at + size - 1][0] + 1) for at in numbers])
        ops = [at for start, end in spans for at in range(start, end) if duties[at] in WEIGHTED]
        is_free = not any(isinstance(marks[at], int) for at in ops)
        if is_free and all(end - start >= SMALLEST_GROUP for start, end in spans) and (size > 1 or numbers[2:]):
            name = between(layer_of(layers[numbers[0]][1]), layer_of(layers[numbers[0] + size - 1][1]))
            for start, end in spans:
                calls[start], marks[start:end] = named(name, items[start:end]), range(start, end)
    if not calls:
        return None
    result: list[Item] = []
    done = 0
    for start in sorted(calls):
        if start >= done:
            result += [*items[done:start], calls[start]]
            done = start + len(calls[start].children)
    number_calls([(calls[start], start) for start in sorted(calls)])
    return result + items[done:]


def _common_layers(weights: list[str], starts: list[int]) -> int:
    """For how many layers all the passes use the same weights."""
    most = min(later - start for start, later in pairwise([*starts, len(weights)]))
    return next((size for size in range(1, most) if len({weights[start + size] for start in starts}) > 1), most)


def _widened(marks: list[tuple[str, str] | int], spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """As far as all the passes do the same, first after their last layer and then before their first."""
    starts, ends = [start for start, _ in spans], [end for _, end in spans]
    while all(map(int.__lt__, ends, [*starts[1:], len(marks)])) and len({marks[end] for end in ends}) == 1:
        ends = [end + 1 for end in ends]
    while all(map(int.__gt__, starts, [0, *ends])) and len({marks[start - 1] for start in starts}) == 1:
        starts = [start - 1 for start in starts]
    return [*zip(starts, ends, strict=True)]

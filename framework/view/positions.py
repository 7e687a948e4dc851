"""Where to divide a long run of ops that has no names to go by."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise

from framework.view.cards import Card, Cards, Item, cards_in

SHORTEST_LAYER = 4
LONGEST_LAYER = 400


def costs(items: Sequence[Item], cards: Cards) -> list[int]:
    """How bad a boundary before each item is: few values should cross it, and a layer begins with its weights."""
    place = {
        card: position
        for position, item in enumerate(items)
        for card in ((item,) if isinstance(item, Card) else cards_in(item))
    }
    last_read = {value: position for card, position in place.items() for value in card.inputs}
    change = [0] * (len(items) + 1)
    for value, position in last_read.items():
        writer = cards.of_value.get(value)
        if writer in place and place[writer] < position:
            change[place[writer] + 1] += 1
            change[position + 1] -= 1
    crossing = accumulate(change)
    begins = [not isinstance(item, Card) or bool(item.weight) for item in items]
    return [2 * count + (not good) for good, count in zip(begins, crossing, strict=False)]


def boundaries(cost: Sequence[int], parts: int) -> list[int]:
    """The cheapest boundary near each of `parts` even steps, with both ends."""
    size, found = len(cost) / parts, [0]
    for part in range(1, parts):
        even = round(part * size)
        near = range(max(found[-1] + 1, even - int(size * 0.45)), min(len(cost), even + int(size * 0.45) + 1))
        if near:
            found.append(min(near, key=lambda position: (cost[position], abs(position - even))))
    return [*found, len(cost)]


def repeats(items: Sequence[Item], cost: Sequence[int]) -> range | None:
    """The starts of the copies of one layer, and the end of the last, if such copies make up most of `items`."""
    kinds = [item.op.type if isinstance(item, Card) and item.op else "" for item in items]
    seen: dict[tuple[str, ...], int] = {}
    distances: Counter[int] = Counter()
    for position, run in enumerate(zip(kinds, kinds[1:], kinds[2:], strict=False)):
        if run in seen:
            distances[position - seen[run]] += 1
        seen[run] = position
    periods = [period for period, _ in distances.most_common(4) if period <= LONGEST_LAYER]
    stretches = [(_longest_stretch(kinds, period), period) for period in sorted(periods)]
    if not stretches:
        return None
    stretch, period = max(stretches, key=lambda each: len(each[0]) - each[1])
    copies = len(stretch) // period
    if period < SHORTEST_LAYER or copies < 2 or len(stretch) < 0.7 * len(items):
        return None
    start = min(range(stretch.start, stretch.stop - copies * period + 1), key=lambda position: cost[position + period])
    return range(start, start + copies * period + 1, period)


def _longest_stretch(kinds: list[str], period: int) -> range:
    breaks = [at for at, (kind, later) in enumerate(zip(kinds, kinds[period:], strict=False)) if kind != later]
    before, end = max(pairwise([-1, *breaks, len(kinds) - period]), key=lambda pair: pair[1] - pair[0])
    return range(before + 1, end + period)

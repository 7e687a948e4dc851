"""Find attention that a module writes out in its own forward pass: a product, a softmax and another product."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from itertools import accumulate

from framework.ops.meaning import Meaning
from framework.view.cards import LONGEST_LEAF, Card, Cards, Group, Item, cards_in
from framework.view.duties import WEIGHTED, Duty, duty_of
from framework.view.residuals import ATTENTION
from framework.view.wiring import Wiring

FURTHEST = 10  # ops between the softmax and a product: scaling, masks, casts and dropout
_SAYS_SO = re.compile(r"attn|attention|(?<![a-z])(att|mha|mhsa)(?![a-z])", re.IGNORECASE)


def with_attention(level: list[Item], module: Group | None, cards: Cards) -> list[Item]:
    """The same items, with a box for each attention among them. A module that is called so needs none."""
    if module and _SAYS_SO.search(module.name.rpartition(".")[2]):
        return level
    inside = [[*cards_in(item)] if isinstance(item, Group) and item.ops <= LONGEST_LEAF else [item] for item in level]
    if not any(duty_of(each) is Duty.SOFTMAX for items in inside for each in items):
        return level
    owners = [at for at, items in enumerate(inside) for _ in items]
    starts = [0, *accumulate(map(len, inside))]
    wiring = Wiring([each for items in inside for each in items], cards)
    result: list[Item] = []
    done = 0
    for at in (at for at, duty in enumerate(wiring.duties) if duty is Duty.SOFTMAX):
        first, last = _product(wiring, at, _before), _product(wiring, at, _after)
        if first is None or last is None or owners[first] < done or owners[first] == owners[last]:
            continue
        start, end = owners[first], owners[last] + 1
        while start > done and _rearranges(level[start - 1]) and _is_read_by(wiring, starts[start - 1], last):
            start -= 1
        while end < len(level) and _rearranges(level[end]) and wiring.follower(starts[end] - 1):
            end += 1
        box = Group(ATTENTION, level[start:end])
        box.ops = sum(card.op is not None for card in cards_in(box))
        result += [*level[done:start], box]
        done = end
    result += level[done:]
    return level if module and len(result) == 1 else result


def _product(wiring: Wiring, softmax: int, step: Callable[[Wiring, int], Iterable[int]]) -> int | None:
    """The nearest product of two activations, by a way through no layer with weights."""
    reached = {softmax}
    for _ in range(FURTHEST):
        reached = {other for at in reached for other in step(wiring, at) if 0 <= other < len(wiring.items)}
        reached = {at for at in reached if wiring.duties[at] not in WEIGHTED and wiring.duties[at] is not Duty.SOFTMAX}
        if products := [at for at in reached if wiring.duties[at] is Duty.MULTIPLIES]:
            return min(products)
    return None


def _before(wiring: Wiring, at: int) -> Iterable[int]:
    return map(wiring.writer, wiring.operands(at))


def _after(wiring: Wiring, at: int) -> Iterable[int]:
    item = wiring.items[at]
    return [reader for value in item.outputs for reader in wiring.readers(value)] if isinstance(item, Card) else []


def _rearranges(item: Item) -> bool:
    return isinstance(item, Card) and bool(item.nodes) and item.nodes[0].info.means(Meaning.REARRANGES)


def _is_read_by(wiring: Wiring, at: int, last: int) -> bool:
    """Whether no op after `last` reads it."""
    return all(reader <= last for reader in _after(wiring, at))

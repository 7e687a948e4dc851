"""What to call a run of ops or of groups."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from framework.ir import words
from framework.view.cards import SMALLEST_GROUP, Card, Cards, Group, Item, cards_in, has_weights
from framework.view.duties import WEIGHTED, duty_of

LONGEST_PAIR = 36  # letters; a longer title would lose its middle
_COUNTED = re.compile(r"(block|stage|layer) (\d+)")


def number_calls(calls: Sequence[tuple[Group, object]]) -> None:
    """Tell the calls of one module apart. Each group comes with what identifies its call."""
    numbers: dict[str, dict[object, int]] = defaultdict(dict)
    for group, call in calls:
        numbers[group.name].setdefault(call, len(numbers[group.name]) + 1)
    for group, call in calls:
        group.call = numbers[group.name][call] if len(numbers[group.name]) > 1 else 0
        group.title = _with_call(f"layer {group.name}" if group.name.isdecimal() else group.name, group.call)


def span(groups: Sequence[Group]) -> str:
    """Such as "h.0 … h.11", "blocks 1–24" or "cell (calls 1–20)"."""
    first, last = groups[0], groups[-1]
    names = [*dict.fromkeys(group.name or group.title for group in groups)]
    if first.call and last.call > first.call and len(names) < len(groups):
        return (
            f"{', '.join(names) if len(names) <= 3 else between(names[0], names[-1])} (calls {first.call}–{last.call})"
        )
    if first.call == last.call:
        return _with_call(between(first.name or first.title, last.name or last.title), first.call)
    return between(first.title, last.title)


def between(first: str, last: str) -> str:
    first, last = first.partition(" … ")[0], last.rpartition(" … ")[2]
    first, last = (f"layer {name}" if name.isdecimal() else name for name in (first, last))
    one, other = _COUNTED.fullmatch(first), _COUNTED.fullmatch(last)
    if first != last and one and other and one[1] == other[1]:
        return f"{one[1]}s {one[2]}–{other[2]}"
    stem = first.rstrip("0123456789")
    if len(first + last) > LONGEST_PAIR and stem != first != last and last.removeprefix(stem).isdecimal():
        return f"{first}–{last.removeprefix(stem)}"
    return first if first == last else f"{first} … {last}"


def title_of(items: Sequence[Item], cards: Cards) -> str:
    """For a run that is no part of the model by itself: its first and last module, layer or op.

    A module's name never stands for the ops around it: those are counted, as in "head + 4 ops".
    """
    places = [at for at, item in enumerate(items) if isinstance(item, Group) and (item.name or item.owner)]
    groups = [item for at in places if isinstance(item := items[at], Group)]
    ops = [card for item in items for card in cards_in(item) if card.op]
    if not ops:
        return "inputs"
    has_loss = cards.loss is not None and cards.of_value.get(cards.loss) in ops
    if not ops[0].stored:
        weighted = [card for card in ops if card.weight]
        layers = [card for card in weighted if duty_of(card) in WEIGHTED]
        if has_loss and not layers and not any(map(has_weights, items)):  # weight decay reads weights, and is no layer
            return "loss"
        ends = [*items[: places[0]], *items[places[-1] + 1 :]] if places else []
        beyond = sum(card.op is not None for item in ends for card in cards_in(item))
        if groups and (weighted or beyond < SMALLEST_GROUP):
            is_told = beyond >= SMALLEST_GROUP or (beyond and len(groups) == 1)
            return span(groups) + f" + {words.count(beyond, 'op')}" * bool(is_told)
        if layers := layers or weighted:
            name = between(layer_of(layers[0]), layer_of(layers[-1]))
            return between(name, "loss") if has_loss else name
    first, last = ops[0].op, ops[-1].op
    assert first and last
    if ops[0].stored or first.type == last.type:
        return f"ops {first.index}–{last.index}"
    return f"{first.type.rpartition('.')[2]} … {last.type.rpartition('.')[2]}"


def _with_call(name: str, call: int) -> str:
    return f"{name} (call {call})" if call else name


def layer_of(card: Card) -> str:
    return card.weight.rpartition(".")[0] or card.weight.removesuffix("_weights")

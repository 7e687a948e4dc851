"""A run of ops by position: what each one does, and which of the others it reads."""

from __future__ import annotations

from collections.abc import Sequence

from framework.backward.values import Value
from framework.ops.meaning import Meaning
from framework.view.cards import SMALLEST_GROUP, Card, Cards, Group, Item, cards_in
from framework.view.duties import Duty, duty_of


class Wiring:
    def __init__(self, items: list[Item], cards: Cards) -> None:
        self.items, self.cards = items, cards
        self.duties = [*map(duty_of, items)]
        for at, duty in enumerate(self.duties):
            if (
                duty is Duty.MULTIPLIES
                and isinstance(item := items[at], Card)
                and any(map(is_rearranged_weight, item.inputs))
            ):
                self.duties[at] = Duty.PROJECTS
        self._place: dict[Item | None, int] = {item: at for at, item in enumerate(items)}
        for at, item in enumerate(items):
            if isinstance(item, Group):
                self._place.update(dict.fromkeys(cards_in(item), at))

    def operands(self, at: int) -> list[Value]:
        """What an op reads, other than weights and the constants that are folded into it."""
        item, cards = self.items[at], self.cards
        if not isinstance(item, Card):
            return []
        values = [value for value in item.inputs if not value.var.persistable and cards.of_value.get(value) is not item]
        return [*map(cards.origin, values)] if item.op and item.op.block.idx else values

    def writer(self, value: Value) -> int:
        """-1 for a value that comes from outside the run."""
        return self._place.get(self.cards.of_value.get(value), -1) if value.producer else -1

    def readers(self, value: Value) -> list[int]:
        return [self._place.get(card, len(self.items)) for card in self.cards.readers.get(value, ())]

    def follower(self, at: int) -> int | None:
        """The next op, if it alone reads this one's result."""
        item = self.items[at]
        if not isinstance(item, Card) or not item.shown or at + 1 == len(self.items):
            return None
        return at + 1 if self.readers(item.shown[0]) == [at + 1] else None

    def with_leaves(self, start: int) -> int:
        """Where a part begins whose first op is at `start`: at the inputs that are drawn before that op."""
        while start and isinstance(before := self.items[start - 1], Card) and before.op is None:
            start -= 1
        return start


def is_rearranged_weight(value: Value) -> bool:
    """Such as a transposed matrix, or the bias that Paddle reshapes before it adds it to a convolution."""
    node = value.producer
    return node is not None and bool(node.data) and node.data[0].var.persistable and node.info.means(Meaning.REARRANGES)


def named(name: str, children: Sequence[Item]) -> Group:
    ops = sum(item.op is not None if isinstance(item, Card) else item.ops or SMALLEST_GROUP for item in children)
    return Group(name, [*children], ops=ops, name=name)

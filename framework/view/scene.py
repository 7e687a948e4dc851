"""What is on the canvas with some groups open: boxes, frames around open groups, and the edges between boxes."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field

from framework.backward.values import Value
from framework.view.cards import Card, Group, Item
from framework.view.outline import Outline


@dataclass(eq=False, slots=True)
class Edge:
    """Every read by an op in `head` of a value written in `tail`, as (the value written, as read, the reader)."""

    tail: Item
    head: Item
    reads: list[tuple[Value, Value, Card]] = field(default_factory=list)

    @property
    def loops_back(self) -> bool:
        return self.tail.start > self.head.start


class Scene:
    def __init__(self, outline: Outline, opened: Container[Group]) -> None:
        self.outline = outline
        self.boxes: list[Item] = []
        self.frames: list[Group] = []
        pending = outline.root.children[::-1]
        while pending:
            item = pending.pop()
            if isinstance(item, Group) and item in opened:
                self.frames.append(item)
                pending += reversed(item.children)
            else:
                self.boxes.append(item)
        self._box_at = [box for box in self.boxes for _ in outline.inside(box)]
        self.edges = self._edges()
        self.leaving: dict[Item, dict[Value, None]] = {box: {} for box in self.boxes}
        for edge in self.edges:
            self.leaving[edge.tail].update(dict.fromkeys(value for value, _, _ in edge.reads))

    def box_of(self, card: Card) -> Item:
        """The card itself, or the closed group that hides it."""
        return self._box_at[card.start]

    def _edges(self) -> list[Edge]:
        cards, edges = self.outline.cards, dict[tuple[Item, Item], Edge]()
        held = cards.held
        for card, head in zip(self.outline.all, self._box_at, strict=True):
            for read in card.inputs:
                for value in () if read in held else cards.writers(read):
                    writer = cards.of_value.get(value)
                    # A stored grad op reads half the forward pass: those edges would bury the picture.
                    if writer and writer.stored == card.stored and (tail := self._box_at[writer.start]) is not head:
                        if value in held or (isinstance(tail, Group) and self._is_state(value, writer, tail)):
                            continue
                        if (tail, head) not in edges:
                            edges[tail, head] = Edge(tail, head)
                        edges[tail, head].reads.append((value, read, card))
        return [*edges.values()]

    def _is_state(self, value: Value, writer: Card, tail: Group) -> bool:
        """What one call of a module leaves for the next: running statistics, or autocast's copy of a weight."""
        node, cards = value.producer, self.outline.cards
        if node is None or writer.stored or cards.held.isdisjoint(writer.inputs) and not value.var.persistable:
            return False
        if node.info.kind in ("cast", "assign"):
            return any(self.box_of(reader) is tail for reader in cards.readers.get(value, ()))
        return value.var.persistable or all(value not in reader.grad_inputs for reader in value.consumers)

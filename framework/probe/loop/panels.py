"""Which weights are measured together: an optimizer's, those that no optimizer moves, and all."""

from __future__ import annotations

from ..sites import Send
from .backend import Backend, Optimizer, Tensor
from .census import Census
from .gauge import Panel, Reading
from .identity import ByIdentity


class Panels:
    def __init__(self, send: Send, census: Census, backend: Backend) -> None:
        self._send, self._census, self._backend = send, census, backend
        self.everyone: Panel | None = None
        self.open: Reading | None = None  # of the weights that no optimizer moves, since the last backward call
        self._counted = 0
        self._by_hand: Panel | None = None
        self._by_optimizer = ByIdentity()
        self._layouts: dict[tuple[int, ...], int] = {}
        self._stepped: set[int] = set()  # the weights of the optimizers that have stepped

    def drop(self) -> None:
        self.everyone = self._by_hand = self.open = None
        self._by_optimizer = ByIdentity()

    def weights(self) -> list[Tensor]:
        """All that are alive, in the order of `everyone`."""
        weights = self.everyone.weights if self.everyone else None
        if weights is None or self._counted != len(self._census.weights):
            items = sorted(self._census.numbers.items(), key=lambda item: item[1])
            weights = [tensor for tensor, _ in items]
            if self.everyone:
                self._census.note_replaced({*self.everyone.numbers}.difference(number for _, number in items))
            self.everyone = Panel(-1, [n for _, n in items], weights, self._backend.sampler(weights)) if items else None
            self._counted, self._by_hand = len(self._census.weights), None
        return weights

    def of(self, optimizer: Optimizer) -> tuple[int, Panel | None]:
        """The optimizer's number, and its panel."""
        known, held = self._by_optimizer.get(optimizer), self._backend.held_by(optimizer) or []
        if known is None or known[0] != [*map(id, held)]:
            number = self._census.updater(optimizer)
            numbers = self._census.updaters[number].weights
            weights = [each for each in held if not self._census.statistics.get(each)]
            self._by_optimizer[optimizer] = known = [*map(id, held)], number, self._panel(numbers, weights)
            self._stepped.update(numbers)
            self._by_hand = self.open = None
        return known[1:]

    def by_hand(self, everyone: list[Tensor]) -> Panel | None:
        """A weight that was trainable once stays on it."""
        if self.everyone is None or len(self._stepped) >= self._counted:
            return None
        had = {*self._by_hand.numbers} if self._by_hand else set()
        pairs = zip(self.everyone.numbers, everyone, strict=True)
        loose = {n: each for n, each in pairs if n not in self._stepped and (self._backend.is_live(each) or n in had)}
        if self._by_hand is None or self._by_hand.numbers != [*loose]:
            self._by_hand = self._panel([*loose], [*loose.values()])
        return self._by_hand

    def _panel(self, numbers: list[int], weights: list[Tensor]) -> Panel | None:
        if not weights or len(numbers) != len(weights):
            return None
        if tuple(numbers) not in self._layouts:
            self._layouts[tuple(numbers)] = len(self._layouts)
            self._send("layouts", len(self._layouts) - 1, numbers)
        return Panel(self._layouts[tuple(numbers)], numbers, weights, self._backend.sampler(weights))

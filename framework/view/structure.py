"""The parts of a model whose ops have no scopes, found from how they are connected."""

from __future__ import annotations

from itertools import groupby

from framework.view.blocks import in_blocks
from framework.view.cards import Cards, Group, Item, is_named
from framework.view.duties import Duty
from framework.view.residuals import residuals
from framework.view.reuse import with_calls
from framework.view.stages import in_stages
from framework.view.wiring import Wiring

SHORTEST = 15  # fewer ops than these are read at a glance


def parts_of(items: list[Item], cards: Cards) -> list[Item]:
    """The same items, in named groups as far as they show a structure that we know."""
    wiring = Wiring(items, cards)
    level = with_calls(wiring)
    if level is None:
        return _of_one_pass(wiring)
    parts: list[Item] = []
    for are_calls, members in groupby(level, is_named):
        run = [*members]
        for call in run if are_calls else ():
            assert isinstance(call, Group)
            call.children = _of_one_pass(Wiring(call.children, cards))
        parts += run if are_calls else _of_one_pass(Wiring(run, cards))
    return parts


def _of_one_pass(wiring: Wiring) -> list[Item]:
    if len(wiring.items) < SHORTEST:
        return wiring.items
    found = residuals(wiring)
    is_convolutional = wiring.duties.count(Duty.CONVOLVES) > sum(bool(each.kind) for each in found)
    if is_convolutional and (stages := in_stages(wiring, found)):
        return stages
    return in_blocks(wiring, found) if len(found) > 1 else wiring.items

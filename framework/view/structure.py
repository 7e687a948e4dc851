"""The parts of a model whose ops have no scopes, found from how they are connected."""

from __future__ import annotations

from itertools import groupby

from framework.view.blocks import in_blocks
from framework.view.cards import LONGEST_LEAF, Cards, Group, Item, cards_in, is_named
from framework.view.duties import Duty
from framework.view.residuals import residuals
from framework.view.reuse import with_calls
from framework.view.stages import in_stages
from framework.view.wiring import Wiring, named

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


def layers_in_stages(level: list[Item], cards: Cards) -> list[Item]:
    """For a long list of single layers, as in VGG: its stages, each of which holds whole layers."""
    if any(isinstance(item, Group) and (item.ops > LONGEST_LEAF or not item.name or item.call) for item in level):
        return level
    inside = [[*cards_in(item)] for item in level]
    wiring = Wiring([card for each in inside for card in each], cards)
    stages = in_stages(wiring, residuals(wiring)) if Duty.CONVOLVES in wiring.duties else None
    names = {card: stage.name for stage in stages or () if isinstance(stage, Group) for card in cards_in(stage)}
    parts: list[Item] = []
    for name, members in groupby(zip(level, inside, strict=True), lambda each: names.get(each[1][-1])):
        items = [item for item, _ in members]
        parts += [named(name, items)] if name else items
    return parts


def _of_one_pass(wiring: Wiring) -> list[Item]:
    if len(wiring.items) < SHORTEST:
        return wiring.items
    found = residuals(wiring)
    is_convolutional = wiring.duties.count(Duty.CONVOLVES) > sum(bool(each.kind) for each in found)
    if is_convolutional and (stages := in_stages(wiring, found)):
        return stages
    return in_blocks(wiring, found) if len(found) > 1 else wiring.items

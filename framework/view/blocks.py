"""Put residual blocks that have no scopes together: attention and the MLP after it are one block."""

from __future__ import annotations

from framework.view.cards import Group, Item
from framework.view.duties import WEIGHTED, Duty
from framework.view.residuals import ATTENTION, CROSS_ATTENTION, MLP, Residual
from framework.view.wiring import Wiring, named

LONGEST_JOINT = 12  # ops between two parts of a block, such as a norm that is written out


def in_blocks(wiring: Wiring, found: list[Residual]) -> list[Item]:
    blocks: list[list[Residual]] = []
    for part in found:
        last = blocks[-1][-1] if blocks else None
        follows = last and last.kind in (ATTENTION, CROSS_ATTENTION) and part.kind in (CROSS_ATTENTION, MLP)
        if last and follows and part.start - last.end <= LONGEST_JOINT:
            blocks[-1].append(part)
        else:
            blocks.append([part])
    if len(blocks) == 1:  # the group around these ops is the block
        return [each for item in _stack(wiring, blocks, 0, True) for each in _opened(item, "block 1")]
    decodes = [any(part.kind == CROSS_ATTENTION for part in block) for block in blocks]
    first = decodes.index(True) if any(decodes) else 0
    if not first or not all(decodes[first:]):
        return _stack(wiring, blocks, 0, is_last=True)
    memory = max(part.memory for part in blocks[first])
    middle = min(max(blocks[first - 1][-1].end, memory + 1), blocks[first][0].start)
    encoder, decoder = _stack(wiring, blocks[:first], 0), _stack(wiring, blocks[first:], middle)
    encoder += wiring.items[blocks[first - 1][-1].end : middle]
    return [named("encoder", encoder), named("decoder", decoder), *head(wiring, blocks[-1][-1].end)]


def _opened(item: Item, name: str) -> list[Item]:
    return item.children if isinstance(item, Group) and item.name == name else [item]


def head(wiring: Wiring, start: int) -> list[Item]:
    items = wiring.items[start:]
    learns = not WEIGHTED.isdisjoint(wiring.duties[start:])
    return [named("head", items)] if learns else items


def _stack(wiring: Wiring, blocks: list[list[Residual]], start: int, is_last: bool = False) -> list[Item]:
    items, done = wiring.items, blocks[0][0].start
    before = {*wiring.duties[start:done]}
    if Duty.LOOKS_UP in before and Duty.CONVOLVES not in before:
        result: list[Item] = [named("embedding", items[start:done])]
    else:
        result = [named("stem", items[start:done])] if before & WEIGHTED else items[start:done]
    for number, block in enumerate(blocks, 1):
        result += items[done : block[0].start]
        children: list[Item] = []
        done = block[0].start
        for part in block:
            inside = items[part.start : part.end]
            is_named = part.kind and (len(block) > 1 or part.kind != MLP)
            children += [*items[done : part.start], *([named(part.kind, inside)] if is_named else inside)]
            done = part.end
        result.append(named(f"block {number}", children))
    return result + head(wiring, done) if is_last else result

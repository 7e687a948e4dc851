"""Find residual blocks among ops that have no scopes, and say which are attention and which an MLP."""

from __future__ import annotations

from dataclasses import dataclass

from framework.backward.values import Value
from framework.view.cards import Card
from framework.view.duties import WEIGHTED, Duty
from framework.view.wiring import Wiring, is_rearranged_weight

ATTENTION, CROSS_ATTENTION, MLP = "attention", "cross-attention", "MLP"
LONGEST_BRANCH = 400
MOST_READERS = 100  # of a block's input; a mask that every layer adds has more
LONGEST_SHORTCUT = 5  # a pooling, a convolution with its bias, and a norm


@dataclass(slots=True)
class Residual:
    start: int
    end: int
    kind: str  # empty if it is neither attention nor an MLP
    memory: int = 0  # for cross-attention, the op that makes what it attends to


def residuals(wiring: Wiring) -> list[Residual]:
    """The innermost ones, in order. A skip that passes over another block, as in a U-Net, makes none."""
    found: list[Residual] = []
    floor = 0
    for at in [at for at, duty in enumerate(wiring.duties) if duty is Duty.ADDS]:
        item = wiring.items[at]
        if not isinstance(item, Card) or item.weight or len(operands := wiring.operands(at)) != 2:
            continue
        floor = max(floor, at - LONGEST_BRANCH)
        for skip, branch in (operands, operands[::-1]):
            if block := _residual(wiring, skip, branch, floor, at, bool(found) and found[-1].kind == ATTENTION):
                found.append(block)
                floor = block.end
                break
    return found


def _residual(
    wiring: Wiring, skip: Value, branch: Value, floor: int, add: int, follows_attention: bool
) -> Residual | None:
    fork, shortcut = skip, list[Duty]()
    while (count := len(wiring.cards.readers.get(fork, ()))) == 1:
        at = wiring.writer(fork)
        operands = [value for value in wiring.operands(at) if not is_rearranged_weight(value)] if at >= floor else []
        if len(operands) != 1 or len(shortcut) == LONGEST_SHORTCUT:
            return None
        shortcut.append(wiring.duties[at])
        fork = operands[0]
    if count > MOST_READERS:
        return None
    start = min((at for at in wiring.readers(fork) if at >= floor), default=add)
    duties = wiring.duties[start:add]
    if WEIGHTED.isdisjoint(duties) or not _descends(wiring, branch, fork, start):
        return None
    # Two dense layers side by side are a gate or an adapter. Only a convolution projects a shortcut.
    convolutions = shortcut.count(Duty.CONVOLVES)
    if Duty.PROJECTS in shortcut or convolutions > 1 or (convolutions and duties.count(Duty.CONVOLVES) < 3):
        return None
    # Unless the branch begins with its norm, the norm and the activation after the sum are the block's.
    end, closing = add, (Duty.NORMALIZES, Duty.ACTIVATES, Duty.DROPS)
    while not _is_normalized_first(duties) and (after := wiring.follower(end)) and wiring.duties[after] in closing:
        end = after
    found = Residual(max(floor, wiring.with_leaves(start)), end + 1, _kind(duties))
    if found.kind == ATTENTION and follows_attention and (memory := _memory(wiring, duties, start, fork)) is not None:
        found.kind, found.memory = CROSS_ATTENTION, memory
    return found


def _is_normalized_first(duties: list[Duty]) -> bool:
    return next(duty for duty in duties if duty is Duty.NORMALIZES or duty in WEIGHTED) is Duty.NORMALIZES


def _descends(wiring: Wiring, value: Value, fork: Value, start: int) -> bool:
    pending, seen = [value], set()
    while pending:
        at = wiring.writer(pending.pop())
        if at >= start and at not in seen:
            seen.add(at)
            pending += (operands := wiring.operands(at))
            if fork in operands:
                return True
    return False


def _kind(duties: list[Duty]) -> str:
    present = {*duties}
    if Duty.ATTENDS in present or (Duty.SOFTMAX in present and _weighs_values(duties)):
        return ATTENTION
    mixes = not present.isdisjoint((Duty.CONVOLVES, Duty.MULTIPLIES, Duty.SOFTMAX, Duty.POOLS))
    return MLP if not mixes and 2 <= duties.count(Duty.PROJECTS) <= 3 else ""


def _memory(wiring: Wiring, duties: list[Duty], start: int, fork: Value) -> int | None:
    """The op before an attention whose result it projects, other than its own input."""
    for at in (at for at, duty in enumerate(duties, start) if duty is Duty.PROJECTS):
        while len(operands := [each for each in wiring.operands(at) if not is_rearranged_weight(each)]) == 1:
            before, at = at, wiring.writer(operands[0])
            if at < start:
                if operands[0] is not fork and at >= 0:
                    return at
                break
            if at >= before:
                break
    return None


def _weighs_values(duties: list[Duty]) -> bool:
    """A softmax between two products of activations. A router's softmax follows a weight instead."""
    at = duties.index(Duty.SOFTMAX)
    before = [duty for duty in duties[:at] if duty is Duty.MULTIPLIES or duty in WEIGHTED]
    return before[-1:] == [Duty.MULTIPLIES] and Duty.MULTIPLIES in duties[at:]

"""Find a convolutional network's stem, stages and head. A stage is the blocks that work at one resolution."""

from __future__ import annotations

import re
from itertools import accumulate, groupby, pairwise

from framework.view.blocks import head
from framework.view.cards import LONGEST_LEAF, Card, Group, Item, cards_in
from framework.view.duties import CLOSING, Duty, duty_of
from framework.view.residuals import Residual
from framework.view.wiring import Wiring, named

LONGEST_STEM = 3  # convolutions
_UNNAMED = re.compile(r"Sequential(_\d+)?")


def in_stages(wiring: Wiring, found: list[Residual]) -> list[Item] | None:
    items, duties = wiring.items, wiring.duties
    sizes = _resolutions(wiring)
    growing = {later for (_, a), (later, b) in pairwise(sizes.items()) if type(a) is type(b) is tuple and b > a}
    blocks = {each.start for each in found}
    cuts = {0, *blocks, *(each.end for each in found)}
    for start, end in zip([0, *(each.end for each in found)], [*sorted(blocks), len(items)], strict=True):
        plain, bottlenecks = _layers(wiring, start, end, growing)
        cuts |= plain | bottlenecks
        blocks |= bottlenecks
    # The head begins where the picture has been pooled away, or after the last convolution and what closes it.
    last = max(sizes, default=None)
    if last is None:
        return None
    end = max((each.end for each in found if each.start <= last < each.end), default=last + 1)
    while end < len(items) and end not in blocks and (duties[end] in CLOSING or _reads_no_activation(wiring, end)):
        end += 1
    end = max([end, *(each.end for each in found)])
    units = [*pairwise([*sorted(cut for cut in cuts if cut < end), end])]
    stem = min(blocks, default=0)
    stem *= 0 < duties[:stem].count(Duty.CONVOLVES) <= LONGEST_STEM
    levels: list[object] = []
    units = [unit for unit in units if unit[0] >= stem]
    for start, stop in units:
        inside = [sizes[at] for at in range(start, stop) if at in sizes]
        levels.append(inside[-1] if inside else levels[-1] if levels else next(iter(sizes.values())))
    stages: list[Item] = []
    for number, (_, members) in enumerate(groupby(zip(levels, units, strict=True), lambda each: each[0]), 1):
        children: list[Item] = []
        count = 0
        for _, (start, stop) in members:
            count += start in blocks
            children += [named(f"block {count}", items[start:stop])] if start in blocks else items[start:stop]
        stages.append(named(f"stage {number}", children))
    if len(stages) < 2:
        return None
    return [*([named("stem", items[:stem])] if stem else []), *stages, *head(wiring, end)]


def with_stem_and_head(level: list[Item]) -> list[Item]:
    """For a network whose stages are modules, and whose first and last layers stand loose around them."""
    big = [at for at, item in enumerate(level) if isinstance(item, Group) and item.ops > LONGEST_LEAF]
    if len(big) < 3 or Duty.CONVOLVES not in _duties(level[: big[0]]):
        return level
    stages = [at for at in big if Duty.CONVOLVES in _duties(level[at : at + 1])]
    if len(stages) < 3 or stages[0] != big[0] or stages[-1] - stages[0] >= len(stages):
        return level
    before, after = level[: stages[0]], level[stages[-1] + 1 :]
    first, last = _duties(before), _duties(after)
    if (
        len(before) < 2
        or not 0 < first.count(Duty.CONVOLVES) <= LONGEST_STEM
        or Duty.PROJECTS in first
        or Duty.PROJECTS not in last
    ):
        return level
    middle = [item for at in stages if isinstance(item := level[at], Group)]
    if all(_UNNAMED.fullmatch(stage.name) for stage in middle):
        for number, stage in enumerate(middle, 1):
            stage.title = f"stage {number} ({stage.title})"
    return [named("stem", before), *middle, *([named("head", after)] if big[-1] == stages[-1] else after)]


def _duties(items: list[Item]) -> list[Duty]:
    return [duty_of(card) for item in items for card in cards_in(item)]


def _reads_no_activation(wiring: Wiring, at: int) -> bool:
    return not wiring.operands(at) and isinstance(item := wiring.items[at], Card) and item.op is not None


def _resolutions(wiring: Wiring) -> dict[int, object]:
    """For each convolution of a picture: its size, or where that is not known, how often it has changed."""
    found: dict[int, object] = {}
    changes = 0
    for at, (item, duty) in enumerate(zip(wiring.items, wiring.duties, strict=True)):
        if not isinstance(item, Card) or item.op is None:
            continue
        attrs = item.op.attrs
        strides = attrs.get("strides")
        is_strided = isinstance(strides, list) and any(step != 1 for step in strides)
        pools_all = attrs.get("global_pooling") or attrs.get("adaptive")
        changes += duty is Duty.ENLARGES or (duty in (Duty.CONVOLVES, Duty.POOLS) and is_strided and not pools_all)
        if duty is Duty.CONVOLVES and item.shown:
            shape = item.shown[0].var.shape or ()
            size = shape[1:-1] if attrs.get("data_format") in ("NHWC", "NDHWC") else shape[2:]
            if {*size} != {1}:  # a gate's or a classifier's, on what has been pooled
                found[at] = size if size and min(size) > 0 else changes
    return found


def _layers(wiring: Wiring, start: int, end: int, growing: set[int]) -> tuple[set[int], set[int]]:
    """Between residual blocks: where layers begin, and where blocks do that end in a projection and have no skip."""
    duties, change = wiring.duties, [0] * (end - start + 1)
    enlarged = [0, *accumulate(at in growing or _enlarges(wiring.items[at]) for at in range(start, end))]
    for at in range(start, end):
        for value in wiring.operands(at):
            writer = max(wiring.writer(value), start - 1) - start
            # A skip over an upsampling, as in a U-Net, ties nothing together.
            if value.producer and writer + 1 < at - start and enlarged[writer + 1] == enlarged[at - start]:
                change[writer + 2] += 1
                change[at - start + 1] -= 1
    crossing = [*accumulate(change)]
    starts = [at for at in range(start, end) if duties[at] is Duty.CONVOLVES and not crossing[at - start]]
    plain, blocks, opened = {*map(wiring.with_leaves, starts)}, set(), list[int]()
    for first, following in pairwise([*starts, end]):
        opened.append(first)
        inside = duties[first:following]
        if inside[-1] is Duty.NORMALIZES and Duty.ACTIVATES not in inside:
            members = opened[-3:] if start or opened[0] != starts[0] else opened[1:][-3:]  # the very first is the stem
            if len(members) > 1 and any(_is_depthwise(wiring.items[at]) for at in members):
                blocks.add(wiring.with_leaves(members[0]))
                plain -= {*members[1:]}
            opened = []
    return {at for at in plain if at >= start}, blocks


def _enlarges(item: Item) -> bool:
    return duty_of(item) is Duty.ENLARGES or (isinstance(item, Card) and bool(item.op and "_transpose" in item.op.type))


def _is_depthwise(item: Item) -> bool:
    return isinstance(item, Card) and item.op is not None and item.op.attrs.get("groups", 1) != 1

"""Views and writes as pure functions. A layout is [size, stride, offset], in elements of one shared buffer."""

from __future__ import annotations

from typing import Any

from framework.ir import limits
from framework.ops.checks import require
from framework.ops.lazy import Tensor, torch

Layout = Any


def span(layout: Layout) -> tuple[int, int]:
    """The first element of the buffer that the layout uses, and the one after its last."""
    size, stride, offset = layout
    if 0 in size:
        return offset, offset
    return offset, offset + 1 + sum((count - 1) * step for count, step in zip(size, stride, strict=True))


def overlap(first: Layout, second: Layout) -> bool:
    (a, b), (c, d) = span(first), span(second)
    if b <= c or d <= a or a == b or c == d:
        return False
    if first == second:
        return True
    marks, start = _buffer(torch.zeros((), dtype=torch.bool, device="cpu"), first, second)
    _window(marks, start, _once(first)).fill_(True)
    return bool(_window(marks, start, _once(second)).any())


def window(whole: Tensor, layout: Layout, part: Layout) -> Tensor:
    """What a view with the layout `part` shows of a tensor that has `layout`."""
    buffer, start = _buffer(whole, layout, part)
    _put(buffer, start, layout, whole)
    return _window(buffer, start, part)


def overlaid(whole: Tensor, layout: Layout, value: Tensor, part: Layout) -> Tensor:
    """`whole` after `value` was written to the same memory with the layout `part`."""
    buffer, start = _buffer(whole, layout, part)
    _put(buffer, start, layout, whole)
    _put(buffer, start, part, value)
    return _window(buffer, start, layout)


def _buffer(like: Tensor, *layouts: Layout) -> tuple[Tensor, int]:
    starts, ends = zip(*map(span, layouts), strict=True)
    limits.RUN_BYTES.check((max(ends) - min(starts)) * like.element_size())
    return like.new_zeros(max(ends) - min(starts)), min(starts)


def _window(buffer: Tensor, start: int, layout: Layout) -> Tensor:
    return buffer.as_strided(layout[0], layout[1], layout[2] - start)


def _once(layout: Layout) -> Layout:
    """The layout without the repeats that `expand` makes."""
    size, stride, offset = layout
    return [count if step else min(count, 1) for count, step in zip(size, stride, strict=True)], stride, offset


def _put(buffer: Tensor, start: int, layout: Layout, value: Tensor) -> None:
    require(list(value.shape) == list(layout[0]), f"Expected shape {list(layout[0])}, not {list(value.shape)}.")
    once = _once(layout)
    _window(buffer, start, once).copy_(value[tuple(slice(count) for count in once[0])])

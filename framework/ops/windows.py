"""The layout and padding rules of ops that slide a window over an image."""

from __future__ import annotations

from collections.abc import Sequence

from framework.ops.checks import require, supported
from framework.ops.lazy import F, Tensor

Margins = list[tuple[int, int]]  # for each spatial axis, the padding before and after

_CHANNELS_FIRST = ("NCHW", "NCDHW", "NCL", "NCW", "NC", "AnyLayout", "ANYLAYOUT")
_CHANNELS_LAST = ("NHWC", "NDHWC", "NLC", "NWC")


def channels_first(x: Tensor, layout: str) -> Tensor:
    """A view of `x` in the order that torch's kernels take."""
    supported("data_format", layout, _CHANNELS_FIRST + _CHANNELS_LAST)
    return x.movedim(-1, 1) if layout in _CHANNELS_LAST else x


def in_layout(x: Tensor, layout: str) -> Tensor:
    """Undoes `channels_first`."""
    return x.movedim(1, -1) if layout in _CHANNELS_LAST else x


def per_axis(attribute: str, value: int | Sequence[int], axes: int, least: int = 1) -> list[int]:
    values = [value] * axes if isinstance(value, int) else list(value)
    values = values * axes if len(values) == 1 else values
    if len(values) != axes or min(values) < least:
        require(False, f"{attribute} must hold {axes} numbers of at least {least}. But received {values}.")
    return values


def margins_of(
    paddings: int | Sequence[int], algorithm: str, sizes: Sequence[int], window: Sequence[int], strides: Sequence[int]
) -> Margins:
    supported("padding_algorithm", algorithm, ("EXPLICIT", "SAME", "VALID"))
    if algorithm == "SAME":
        totals = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(sizes, window, strides, strict=True)]
        return [(total // 2, total - total // 2) for total in totals]
    if algorithm == "VALID":
        return [(0, 0)] * len(sizes)
    if not isinstance(paddings, int) and len(paddings) == 2 * len(sizes):
        both = per_axis("paddings", paddings, len(paddings), least=0)
        return list(zip(both[::2], both[1::2], strict=True))
    return [(size, size) for size in per_axis("paddings", paddings, len(sizes), least=0)]


def padded(x: Tensor, margins: Margins, value: float = 0.0) -> Tensor:
    """Pads the last axes; a negative margin crops. With nothing to do, nothing is copied."""
    amounts = [amount for pair in reversed(margins) for amount in pair]
    return F.pad(x, amounts, value=value) if any(amounts) else x


def unpadded(x: Tensor, margins: Margins) -> Tensor:
    return padded(x, [(-before, -after) for before, after in margins])


def window_counts(
    sizes: Sequence[int], margins: Margins, window: Sequence[int], strides: Sequence[int], ceil_mode: bool = False
) -> list[int]:
    """Paddle's division rounds towards zero, so a window that overhangs by less than a stride still counts."""
    axes = zip(sizes, map(sum, margins), window, strides, strict=True)
    room = [(n + pad - k + (s - 1) * ceil_mode, s) for n, pad, k, s in axes]
    if any(spare <= -s for spare, s in room):
        require(
            False,
            f"The window must fit in the padded input. But received window {list(window)} and input {list(sizes)}.",
        )
    return [max(spare, 0) // s + 1 for spare, s in room]


def with_overhang(sizes: Sequence[int], margins: Margins, window: Sequence[int], strides: Sequence[int]) -> Margins:
    """The margins, with the zeros that a window larger than the padded input reads."""
    window_counts(sizes, margins, window, strides)
    axes = zip(sizes, margins, window, strict=True)
    return [(before, max(after, k - n - before)) for n, (before, after), k in axes]


def reach_of(window: Sequence[int], dilations: Sequence[int]) -> list[int]:
    return [gap * (size - 1) + 1 for gap, size in zip(dilations, window, strict=True)]

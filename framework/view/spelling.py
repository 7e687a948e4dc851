"""Names, shapes and numbers as a picture spells them."""

from __future__ import annotations

import math
import re
import unicodedata
from typing import TYPE_CHECKING

from framework.ir import GradState, Operator
from framework.ir.words import number_text

if TYPE_CHECKING:
    from framework.measure.measurements import Stats

# The class that the style sheet knows each state by, from the mildest to the worst.
STATE_CLASS = {
    GradState.HAS_GRAD_MAKER: "maker",
    GradState.STOPPED: "stopped",
    GradState.NON_DIFFERENTIABLE: "discrete",
    GradState.ZERO: "zero",
    GradState.MISSING: "missing",
}
LONGEST_NAME = 40
_NOT_XML = re.compile("[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]")


def legible(text: str) -> str:
    """Control characters are spelled out: XML cannot hold them."""
    return _NOT_XML.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def clipped(text: str, most: int = LONGEST_NAME) -> str:
    """Long names differ at their ends, so the middle goes."""
    text = legible(text)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


def columns(text: str) -> float:
    """The width of text in characters of a fixed-width font."""
    if text.isascii():
        return len(text)
    return sum(1.75 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def op_place(op: Operator) -> str:
    return f"block {op.block.idx} · " * bool(op.block.idx) + f"op {op.index}"


def shape_text(shape: tuple[int, ...] | None) -> str:
    if shape is None:
        return ""
    return f"[{'×'.join('?' if size < 0 else str(size) for size in shape)}]" if shape else "scalar"


def is_few(stats: Stats) -> bool:
    """Whether it has up to three elements, all of them known. A watched run keeps statistics and no elements."""
    return len(stats.sample) == math.prod(stats.shape) <= 3


def brief(stats: Stats) -> str:
    """A few numbers in full, and many by their norm."""
    if not is_few(stats):
        return f"norm {number_text(stats.norm)}"
    listed = ", ".join(map(number_text, stats.sample))
    return listed if len(stats.sample) == 1 else f"[{listed}]"

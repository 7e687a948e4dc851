"""Bytes as text. Every text format comes through here."""

from __future__ import annotations

ENCODINGS_IN_WORDS = "UTF-8, UTF-16 or GBK"
# In order of preference: short UTF-8 is often valid GBK too. Windows in China, where most Paddle users are, saves GBK.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "gb18030", "utf_16_le", "utf_16_be"]
_MOST_NOISE = 0.75  # the library's default is for prose, and refuses code that is dense with symbols


def decode(content: bytes) -> str | None:
    """The text, with "\\n" for every line ending. None if it is not text in one of our encodings."""
    from charset_normalizer import from_bytes

    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=_MOST_NOISE, preemptive_behaviour=False)
    best = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    return None if best is None else str(best).replace("\r\n", "\n").replace("\r", "\n")

"""Text in few characters, all of which a link or the browser's storage can hold."""

from __future__ import annotations

import base64
import zlib

MOST_BYTES = 8 << 20


def pack(text: str) -> str:
    return base64.urlsafe_b64encode(zlib.compress(text.encode(errors="replace"))).decode().rstrip("=")


def unpack(packed: str) -> str:
    """Raises ValueError for what is damaged, or would unpack to more than MOST_BYTES."""
    stream = zlib.decompressobj()
    try:
        content = stream.decompress(base64.urlsafe_b64decode(packed + "=="), MOST_BYTES)
    except zlib.error as error:
        raise ValueError(error) from None
    if not stream.eof:
        raise ValueError("cut off, or too large")
    return content.decode()

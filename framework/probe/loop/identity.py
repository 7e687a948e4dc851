"""A weak mapping for objects whose == is no use."""

from __future__ import annotations

import weakref
from typing import Any


class ByIdentity:
    def __init__(self) -> None:
        self._items: dict[int, tuple[weakref.ref[Any], Any]] = {}

    def get(self, key: Any) -> Any:
        item = self._items.get(id(key))
        return item[1] if item else None

    def __setitem__(self, key: Any, value: Any) -> None:
        items, number = self._items, id(key)
        items[number] = weakref.ref(key, lambda _: items.pop(number, None)), value

    def pop(self, key: Any) -> Any:
        item = self._items.pop(id(key), None)
        return item[1] if item else None

    def items(self) -> list[tuple[Any, Any]]:
        return [(key, value) for ref, value in [*self._items.values()] if (key := ref()) is not None]

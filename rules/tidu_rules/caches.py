"""A memo that cannot grow without bound."""

from __future__ import annotations

from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


class BoundedCache(dict[Key, Item]):
    """Starts again when it is full. Unlike `functools.lru_cache`, it is read as fast as a dict, and the caller decides
    which answers may be kept.
    """

    __slots__ = ("capacity",)

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity

    def keep(self, key: Key, item: Item) -> Item:
        if len(self) >= self.capacity:
            self.clear()
        self[key] = item
        return item

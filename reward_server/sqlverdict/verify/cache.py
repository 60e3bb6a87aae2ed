"""A cache that drops the least recently used entries to stay within a number of bytes."""

from operator import itemgetter
from typing import Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")


class SizedCache(Generic[T]):
    """None is never a value: it means that the key is not here."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._entries: LRUCache[object, tuple[T, int]] = LRUCache(most_bytes, itemgetter(1))

    def get(self, key: object) -> T | None:
        return self._entries[key][0] if key in self._entries else None

    def put(self, key: object, value: T, size_bytes: int) -> bool:
        """False if the value alone is over the bound, and so is not kept."""
        if size_bytes > self._most_bytes:
            return False
        self._entries[key] = value, size_bytes
        return True

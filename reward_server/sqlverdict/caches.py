"""Caches with a bound in bytes: one for a worker alone, and one that all workers share."""

import mmap
import struct
import zlib
from hashlib import blake2b
from operator import itemgetter
from typing import Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")

_OFFSET = struct.Struct("Q")
_HEADER = struct.Struct("16sQI")
# The index comes first. Its slot 0 says where the next entry goes.
_INDEX_SHARE = 64
_SLOTS_A_KEY = 4


class SizedCache(Generic[T]):
    """Drops the least recently used. None is never a value: it means that the key is not here."""

    def __init__(self, most_bytes: int) -> None:
        self._entries: LRUCache[object, tuple[T, int]] = LRUCache(most_bytes, itemgetter(1))

    def get(self, key: object) -> T | None:
        return self._entries[key][0] if key in self._entries else None

    def put(self, key: object, value: T, size_bytes: int) -> bool:
        """False if the value alone is over the bound, and so is not kept."""
        if size_bytes > self._entries.maxsize:
            return False
        self._entries[key] = value, size_bytes
        return True


class SharedCache:
    """It outlives each worker, and takes no locks, since a worker can be killed at any moment.

    Entries are written round a ring, and each carries its key and a checksum: one that was torn or
    overwritten is merely absent.
    """

    def __init__(self, memory: mmap.mmap) -> None:
        """`memory` is all zeros before its first use."""
        self._memory = memory
        self._slot_count = len(memory) // _INDEX_SHARE // _OFFSET.size
        self._start = self._slot_count * _OFFSET.size

    def get(self, key: bytes) -> bytes | None:
        digest = _digest(key)
        for slot in self._slots(digest):
            (at,) = _OFFSET.unpack_from(self._memory, slot)
            if self._key_at(at) == digest:
                _, length, checksum = _HEADER.unpack_from(self._memory, at)
                value = self._memory[at + _HEADER.size : at + _HEADER.size + length]
                if zlib.crc32(value, zlib.crc32(digest)) == checksum:
                    return value
        return None

    def put(self, key: bytes, value: bytes) -> None:
        memory, digest = self._memory, _digest(key)
        entry = _HEADER.pack(digest, len(value), zlib.crc32(value, zlib.crc32(digest))) + value
        if len(entry) > (len(memory) - self._start) // 4:
            return
        (at,) = _OFFSET.unpack_from(memory, 0)
        if not self._start <= at <= len(memory) - len(entry):
            at = self._start
        _OFFSET.pack_into(memory, 0, at + len(entry))
        memory[at : at + len(entry)] = entry
        slots = self._slots(digest)
        _OFFSET.pack_into(memory, next(filter(self._is_free, slots), slots[0]), at)

    def _slots(self, digest: bytes) -> list[int]:
        first = int.from_bytes(digest[:8])
        return [
            (1 + (first + n) % (self._slot_count - 1)) * _OFFSET.size for n in range(_SLOTS_A_KEY)
        ]

    def _is_free(self, slot: int) -> bool:
        """Never used, or its entry has been overwritten."""
        digest = self._key_at(*_OFFSET.unpack_from(self._memory, slot))
        return digest is None or slot not in self._slots(digest)

    def _key_at(self, at: int) -> bytes | None:
        if not self._start <= at <= len(self._memory) - _HEADER.size:
            return None
        digest: bytes = _HEADER.unpack_from(self._memory, at)[0]
        return digest


def _digest(key: bytes) -> bytes:
    return blake2b(key, digest_size=16).digest()

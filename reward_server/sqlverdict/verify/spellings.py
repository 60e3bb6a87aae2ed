"""Suggests names in a time that does not grow with their number."""

import difflib
import time
from bisect import bisect_left

_NEIGHBOURS = 20
_SUGGESTIONS_LAST_S = 2.0


class Spellings:
    def __init__(self, names: list[str]) -> None:
        self._names = {name.casefold(): name for name in names}
        self._forwards = sorted(self._names)
        self._backwards = sorted(name[::-1] for name in self._names)
        self.stale_at = time.monotonic() + _SUGGESTIONS_LAST_S

    def close_to(self, name: str) -> list[str]:
        folded = name.casefold()
        # One slip leaves either the start or the end of a name intact.
        nearby = {
            *_around(self._forwards, folded),
            *(other[::-1] for other in _around(self._backwards, folded[::-1])),
        }
        return [self._names[close] for close in difflib.get_close_matches(folded, nearby)]


def _around(names: list[str], name: str) -> list[str]:
    at = bisect_left(names, name)
    return names[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]

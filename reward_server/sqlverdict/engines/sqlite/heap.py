"""SQLite's limit on memory. It has one error for reaching that and for a machine with no more."""

from collections.abc import Iterator
from contextlib import contextmanager

import apsw

from sqlverdict.engines.limits import MEGABYTE, Limits
from sqlverdict.engines.shortages import can_allocate


def limit_heap(limits: Limits) -> None:
    # Counted from what is in use now, so that other databases' caches cost this query nothing.
    used, _ = apsw.status(apsw.SQLITE_STATUS_MEMORY_USED, True)
    apsw.status(apsw.SQLITE_STATUS_MALLOC_SIZE, True)
    apsw.hard_heap_limit(used + limits.max_heap_mb * MEGABYTE)


def free_heap() -> None:
    apsw.hard_heap_limit(0)
    apsw.soft_heap_limit(0)  # the hard limit had lowered it


def raise_if_starved(error: BaseException, limits: Limits) -> None:
    """Raises MemoryError if SQLite was refused memory that its limit would have allowed."""
    if not isinstance(error, apsw.NoMemError):
        return
    _, peak = apsw.status(apsw.SQLITE_STATUS_MEMORY_USED)
    _, largest_request = apsw.status(apsw.SQLITE_STATUS_MALLOC_SIZE)
    budget = limits.max_heap_mb * MEGABYTE
    met_limit = 0 < apsw.hard_heap_limit(-1) <= peak + largest_request
    # Only proof of a shortage counts, or a query that SQLite itself refuses would fail its batch.
    proof = min(largest_request, budget) if met_limit else budget + limits.max_result_mb * MEGABYTE
    if not can_allocate(proof):
        raise MemoryError from None


@contextmanager
def forgiving(limits: Limits) -> Iterator[None]:
    """Suppresses SQLite's errors, except for a shortage."""
    try:
        yield
    except apsw.Error as error:
        raise_if_starved(error, limits)

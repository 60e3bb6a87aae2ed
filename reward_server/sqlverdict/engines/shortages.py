"""Tells what the machine lacks from what a task or a candidate did wrong.

A shortage travels as MemoryError or OSError. Nothing on the way may turn it into a verdict.
"""

import errno
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager

#: Code that forgives any error of a parser must let these through. Short of memory or
#: descriptors, Python also fails to import, and some of its C code raises SystemError.
MACHINE_FAULTS = (MemoryError, OSError, ImportError, SystemError)

_NO_ROOM = "free some room on the disk"
_CURES = {
    errno.EMFILE: "raise `ulimit -n`",
    errno.ENFILE: "raise the system's limit on open files",
    errno.ENOMEM: "give it more memory, or lower --workers or --max-heap-mb",
    errno.EAGAIN: "raise the limit on processes, or lower --workers",
    errno.ENOSPC: _NO_ROOM,
    errno.EDQUOT: _NO_ROOM,
    errno.EFBIG: "raise `ulimit -f`",
    **dict.fromkeys((errno.EIO, errno.ESTALE, errno.ENOTCONN), "check the disk and its mount"),
}
#: A worker that meets one of these ends with it as its status: a fresh one holds none of either.
CURED_BY_RESTART = (errno.ENOMEM, errno.EMFILE, errno.ENFILE)


def is_shortage(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno in _CURES)


def raise_if_shortage(error: BaseException) -> None:
    if is_shortage(error):
        raise error


@contextmanager
def forgiving_bugs(*unforgiven: type[Exception]) -> Iterator[None]:
    """Suppresses any error but those given and the machine's."""
    try:
        yield
    except Exception as error:
        if isinstance(error, unforgiven + MACHINE_FAULTS):
            raise


def shortage_of(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def describe(error: MemoryError | OSError) -> str:
    """The cause and, if it is a shortage, the cure."""
    error = error if isinstance(error, OSError) else shortage_of(errno.ENOMEM)
    cause = error.strerror or str(error) or type(error).__name__
    return f"{cause}; {_CURES[error.errno]}" if error.errno in _CURES else cause


def can_allocate(size_bytes: int) -> bool:
    """The memory is never touched, so asking costs nothing."""
    try:
        mmap.mmap(-1, max(size_bytes, 1), mmap.MAP_PRIVATE).close()
    except OSError:
        return False
    return True

"""Telling a full disk from other failures, whichever library met it."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlverdict.errors import SqlVerdictError

_NO_ROOM = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))
# torch.save drops the system's reason. These are what it says when a write falls short.
_SHORT_WRITE = re.compile(r"PytorchStreamWriter failed writing|unexpected pos \d|iostream error")
_LEAST_FREE_BYTES = 64 << 10


class FullDiskError(SqlVerdictError):
    """Not retried: only the user can make room."""


def no_room_left(folder: Path, cause: str = _NO_ROOM[0]) -> FullDiskError:
    return FullDiskError(
        f"the disk is full: cannot write in {folder} ({cause}). Free some space, or move the "
        "folder to a larger disk; the same command then resumes from the last complete checkpoint."
    )


def lack_of_room(error: BaseException | None) -> str | None:
    """The system's words for it, if that is what `error` comes from."""
    # By text: safetensors and tokenizers raise their own classes, with no error number.
    texts: list[str] = []
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        texts.append(str(error))
        error = error.__cause__ or error.__context__
    text = "\n".join(texts)
    if cause := next((words for words in _NO_ROOM if words in text), None):
        return cause
    return "a write fell short" if _SHORT_WRITE.search(text) else None


def is_full(folder: Path) -> bool:
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return False
    # Some network file systems report zero for everything.
    return usage.total > 0 and usage.free < _LEAST_FREE_BYTES


@contextmanager
def full_disk_explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except SqlVerdictError:
        raise
    except Exception as error:
        if cause := lack_of_room(error):
            # It may be another disk, such as that of the hub's cache.
            name = getattr(error, "filename", None)
            place = Path(name).parent if isinstance(name, str) else folder
            raise no_room_left(place, cause) from None
        if is_full(folder):
            raise no_room_left(folder) from None
        raise

"""Writing a file so that neither a crash nor a power cut leaves half of it."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# A folder that may be written but not listed, a device, or a file system with no such call.
_CANNOT_SYNC = (errno.EACCES, errno.EINVAL, errno.ENOTSUP)


@contextmanager
def atomic_write(path: Path, draft: Path | None = None, *, replace: bool = True) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` if the block ends well."""
    draft = draft or path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield draft
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)  # A private file stays private.
        sync(draft)
        if replace or not path.exists():
            draft.replace(path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def make_folder(path: Path) -> None:
    """With its parents. A new folder lasts only once the one that names it is on the disk."""
    missing = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(parents=True, exist_ok=True)
    for folder in missing:
        sync(folder.parent)


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise

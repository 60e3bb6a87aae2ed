"""Writing a file so that neither a crash nor a power cut leaves half of it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def atomic_write(path: Path, draft: Path | None = None, *, replace: bool = True) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` if the block ends well."""
    draft = draft or path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield draft
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)  # A private file stays private.
        _sync(draft)
        if replace or not path.exists():
            draft.replace(path)
        _sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

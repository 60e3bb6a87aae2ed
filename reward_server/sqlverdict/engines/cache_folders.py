"""Where files that can be made again are kept."""

import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path


def cache_folders(kind: str = "") -> Iterator[Path]:
    """The user's cache, with a folder for `kind`, and then a spare. Raises OSError."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    if not cache.startswith("~"):  # which stays where the user has no home
        yield Path(cache, "sqlverdict", kind).absolute()
    spare = Path(tempfile.gettempdir(), f"sqlverdict-{os.getuid()}")
    spare.mkdir(mode=0o700, exist_ok=True)
    # Anybody can make a folder of that name, and would then choose our databases.
    found = spare.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
        raise OSError(f"{spare} is not a folder of this user's alone")
    yield spare

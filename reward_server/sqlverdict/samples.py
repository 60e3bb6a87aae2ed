"""The bundled `shop` database and its questions."""

import hashlib
import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

import apsw

from sqlverdict.errors import InputError

SPLITS = ("train", "validation", "test", "test_unseen")


def sample_tasks(split: str) -> Path:
    if split not in SPLITS:
        raise InputError(f"the samples have no split {split!r}; choose from {', '.join(SPLITS)}")
    return _bundle() / "data" / "shop" / f"{split}.jsonl"


def sample_databases() -> list[Path]:
    """The sample databases as SQLite files, built on first use."""
    return [_built(script) for script in sorted((_bundle() / "db").glob("*.sql"))]


def _bundle() -> Path:
    spec = find_spec("sqlverdict_samples")
    if spec is None or not spec.submodule_search_locations:
        raise InputError("the samples are not installed; install sqlverdict with pip, or pass --db")
    return Path(next(iter(spec.submodule_search_locations)))


def _built(script: Path) -> Path:
    sql = script.read_bytes()
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    folder = Path(cache, "sqlverdict", "samples", hashlib.sha256(sql).hexdigest()[:16])
    target = folder / f"{script.stem}.sqlite"
    try:
        if not target.is_file():
            folder.mkdir(parents=True, exist_ok=True)
            # Built aside and renamed, so that servers starting together never see half a file.
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                draft = Path(scratch, target.name)
                connection = apsw.Connection(str(draft))
                connection.execute(sql.decode()).fetchall()
                connection.close()
                draft.replace(target)
    except (OSError, apsw.Error) as error:
        raise InputError(
            f"the sample database cannot be built in {folder} ({error}); "
            "set XDG_CACHE_HOME to a writable folder, or pass --db"
        ) from None
    return target

"""The bundled `shop` database and its questions."""

from importlib.util import find_spec
from pathlib import Path

from sqlverdict.engines.limits import BuildLimits
from sqlverdict.engines.sqlite.scripts import DEFAULT_LIMITS, build_database
from sqlverdict.errors import InputError

SAMPLE_DATABASES = frozenset({"shop"})
SPLITS = ("train", "validation", "test", "test_unseen")
#: For a model that reads only English. They share golds with `SPLITS`, and none with each other.
ENGLISH_SPLITS = ("en_sft", "en_train", "en_validation", "en_test")


def sample_tasks(split: str) -> Path:
    if split not in (splits := SPLITS + ENGLISH_SPLITS):
        raise InputError(f"the samples have no split {split!r}; choose from {', '.join(splits)}")
    return _bundle() / "data" / "shop" / f"{split}.jsonl"


def sample_databases(limits: BuildLimits = DEFAULT_LIMITS) -> list[Path]:
    """The sample databases as SQLite files, built on first use."""
    return [build_database(script, limits) for script in sorted((_bundle() / "db").glob("*.sql"))]


def _bundle() -> Path:
    spec = find_spec("sqlverdict_samples")
    if spec is None or not spec.submodule_search_locations:
        raise InputError("the samples are not installed; install sqlverdict with pip, or pass --db")
    return Path(next(iter(spec.submodule_search_locations)))

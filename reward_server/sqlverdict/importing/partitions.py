"""One table that is stored as many Parquet files, perhaps in folders such as `year=2024`."""

import re
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from sqlverdict.errors import InputError

#: As Spark, Dask and DuckDB name their files.
_PART = re.compile(r"part[-.]\d|data_\d{1,3}\.")
#: As Arrow and Polars do, which says nothing outside a partition.
_NUMBERED = re.compile(r"\d+\.|[0-9a-f]{8}[-0-9a-f]{24}")
_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
#: The logs of tables whose folders also hold files of deleted rows.
_LOGS = {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "../metadata/*.metadata.json"}


def _partitions(path: Path) -> list[Path]:
    """The innermost first."""
    folder = path.parent.resolve()
    return list(takewhile(lambda one: "=" in one.name[1:], (folder, *folder.parents)))


def is_part(path: Path) -> bool:
    """Whether its name is only a number within its table."""
    return bool(_PART.match(path.name) or (_NUMBERED.match(path.name) and _partitions(path)))


def table_folder(path: Path) -> Path:
    return partitions[-1].parent if (partitions := _partitions(path)) else path.parent.resolve()


def partition_values(path: Path) -> dict[str, str]:
    """By column. A missing value is empty."""
    pairs = (folder.name.split("=", 1) for folder in reversed(_partitions(path)))
    return {unquote(key): "" if text in _NULLS else unquote(text) for key, text in pairs}


def check_has_no_log(path: Path) -> None:
    folder = table_folder(path)
    for kind, pattern in _LOGS.items():
        if (kind != "Iceberg" or folder.name == "data") and any(folder.glob(pattern)):
            raise InputError(
                f"{path} is part of a table in {kind}'s format, whose files alone do not give its "
                "rows; export the table as plain Parquet"
            )

"""The one reader of tasks, behind `train`, `eval`, `score` and `audit`."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.tasks.columns import Columns, how_to_map, list_names
from sqlverdict.tasks.fields import make_task, warn_of_doubts
from sqlverdict.tasks.hub import HUB, find_data_set, is_hub_name, open_data_set
from sqlverdict.tasks.parquet import PARQUET_MARK, parquet_records
from sqlverdict.tasks.records import Task
from sqlverdict.tasks.splits import take_split
from sqlverdict.tasks.tables import find_header, guess_header, table_records
from sqlverdict.tasks.text import (
    decode_text,
    json_records,
    looks_like_json,
    read_bytes,
    without_fence,
)
from sqlverdict.tasks.writing import write_records, write_tasks

__all__ = [
    "HUB",
    "is_hub_name",
    "local_path",
    "read_tasks",
    "with_database",
    "write_records",
    "write_tasks",
]

_Records = list[tuple[str, Any]]


def read_tasks(
    path: Path | str,
    columns: Mapping[str, str] | None = None,
    default_db: str | None = None,
    *,
    need_questions: bool = True,
    default_split: str | None = None,
) -> list[Task]:
    """Every task of a file or a data set. A record that cannot be read is an error, never skipped.

    A data set is `FOLDER`, `hf:NAME` or `owner/name`, perhaps followed by `:SPLIT` or
    `:CONFIG:SPLIT`. `default_split` is taken where it has several and none is named.
    `FILE:train` and `FILE:test` are the two parts of one file.
    `columns` goes from our field to the file's column. A task with no `db_id` gets `default_db`,
    or else `""` until `with_database` fills it.
    """
    names = Columns(columns)
    source, split = _file_and_split(str(path))
    records, folder = _source_records(source, names, default_split)
    if not records:
        raise InputError(f"{path} holds no tasks")
    names.check_mapped(path, (n for _, row in records if isinstance(row, dict) for n in row))
    tasks = [make_task(*record, names, folder, need_question=need_questions) for record in records]
    warn_of_doubts(tasks, names)
    if split is not None:
        tasks = take_split(tasks, split, names, str(path))
    return with_database(tasks, [default_db]) if default_db else tasks


def local_path(source: Path | str) -> Path:
    """The file or folder that a source names, without its split. It may not exist."""
    text = str(source).removeprefix(HUB)
    paths = [text.rsplit(":", cuts)[0] for cuts in range(3)]
    return Path(next(filter(os.path.exists, paths), text))


def with_database(tasks: Iterable[Task], db_ids: Collection[str]) -> list[Task]:
    """The tasks, with the only database there is in those that name none."""
    tasks = list(tasks)
    lacking = next((task for task in tasks if not task.db_id), None)
    if lacking is None:
        return tasks
    if len(db_ids) != 1:
        served = (
            f"are {len(db_ids)} databases ({list_names(db_ids)})" if db_ids else "is no database"
        )
        raise InputError(
            f"{lacking.source}: the task has no `db_id`, and there {served}; give only its "
            f"database (--db, or data.databases in a recipe), add a db_id, or {how_to_map('db_id')}"
        )
    (db_id,) = db_ids
    return [task if task.db_id else replace(task, db_id=db_id) for task in tasks]


def _file_and_split(source: str) -> tuple[str, str | None]:
    file, _, split = source.rpartition(":")
    # Unlike Path's, these never raise on a name that is too long.
    if os.path.isfile(file) and not os.path.exists(source):  # noqa: PTH110, PTH113
        return file, split
    return source, None


def _source_records(
    source: str, columns: Columns, split: str | None
) -> tuple[_Records, Path | None]:
    data_set = find_data_set(source)
    if data_set is None:
        return _file_records(Path(source), columns), Path(source).absolute().parent
    records: _Records = []
    for part in open_data_set(data_set, split):
        records += _file_records(part, columns) if isinstance(part, Path) else [part]
    folder = Path(data_set.name).absolute()
    return records, folder if folder.is_dir() else None


def _file_records(path: Path, columns: Columns) -> _Records:
    """The content settles the format, since files are often misnamed."""
    raw = read_bytes(path)
    if raw.startswith(PARQUET_MARK):
        return parquet_records(path, raw)
    text = without_fence(decode_text(path, raw))
    if not text.strip():
        return []
    if looks_like_json(path, text):
        return json_records(path, text)
    is_table = not {".csv", ".tsv"}.isdisjoint(map(str.lower, path.suffixes))
    header = find_header(text, columns, fewest_known=1 if is_table else 2)
    if header or is_table:
        return table_records(path, text, header or guess_header(text))
    return list(_gold_lines(path, text))


def _gold_lines(path: Path, text: str) -> Iterator[tuple[str, dict[str, str]]]:
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        sql, tab, db_id = line.strip().rpartition("\t")
        if not tab:
            raise InputError(
                f"{path}, line {number}: not a task; expected JSON, JSON Lines, a table with a "
                "header, or a gold file with a query, a tab and a database name on each line"
            )
        yield f"{path}, line {number}", {"db_id": db_id.strip(), "gold_sql": sql}

"""Task files, as `train`, `eval`, `score` and `audit` read, split and write them.

`FILE:train` and `FILE:test` give a held-out set to those who have one task file.
"""

import hashlib
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.files import atomic_write, make_folder
from sqlverdict.tasks.columns import (
    Columns,
)
from sqlverdict.tasks.databases import with_database as with_database
from sqlverdict.tasks.doubts import warn_of_doubts as warn_of_doubts
from sqlverdict.tasks.formats.hub import HUB, find_data_set, open_data_set
from sqlverdict.tasks.formats.hub import is_hub_name as is_hub_name  # released under this module
from sqlverdict.tasks.formats.parquet import PARQUET_MARK, parquet_bytes, parquet_records
from sqlverdict.tasks.formats.tables import find_header, guess_header, table_records, table_text
from sqlverdict.tasks.formats.text import (
    as_json,
    decode_text,
    json_records,
    looks_like_json,
    read_bytes,
    without_fence,
)
from sqlverdict.tasks.records import Task, is_query, make_task

log = logging.getLogger(__name__)

_Records = list[tuple[str, Any]]
# An id before the query. A query may hold tabs too, even after its first word.
_NUMBERED = re.compile(r"(?!(?:select|with|values)\b)(\w[\w.:#/-]*) *\t\s*(.+)", re.IGNORECASE)
_DELIMITERS = {".csv": ",", ".tsv": "\t"}

SPLITS = ("train", "validation", "test")
_SPELLINGS = dict.fromkeys(("dev", "val", "valid"), "validation") | {s: s for s in SPLITS}
_TEST_SHARE = 0.2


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
    or else `""` until `with_database` fills it, unless a column holds its own schema.
    """
    names = Columns(columns)
    source, _, split = str(path).rpartition(":")
    # Unlike Path's, these never raise on a name that is too long.
    is_part = os.path.isfile(source) and not os.path.exists(path)  # noqa: PTH110, PTH113
    records, folder = _source_records(source if is_part else str(path), names, default_split)
    if not records:
        raise InputError(f"{path} holds no tasks")
    names.check_mapped(path, (n for _, row in records if isinstance(row, dict) for n in row))
    tasks = [make_task(*record, names, folder, need_question=need_questions) for record in records]
    warn_of_doubts(tasks, names)
    if is_part:
        tasks = take_split(tasks, split, names, str(path))
    return [replace(t, db_id=default_db) if default_db and not t.db_id else t for t in tasks]


def local_path(source: Path | str) -> Path:
    """The file or folder that a source names, without its split. It may not exist."""
    text = str(source).removeprefix(HUB)
    paths = [text.rsplit(":", cuts)[0] for cuts in range(3)]
    return Path(next(filter(os.path.exists, paths), text))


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
        if is_query(db_id) and not is_query(sql):
            raise InputError(
                f"{path}, line {number}: the query comes last; write the query, a tab and the "
                "database's name, or add a header that names the columns"
            )
        record = {"db_id": db_id.strip(), "gold_sql": sql}
        if numbered := _NUMBERED.fullmatch(sql):
            record = {"id": numbered[1], **record, "gold_sql": numbered[2]}
        yield f"{path}, line {number}", record


def write_tasks(path: Path, tasks: Iterable[Task]) -> None:
    """Their records as they were read, with every column under its own name."""
    write_records(path, [task.record for task in tasks])


def write_records(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """A JSON array, CSV, TSV or Parquet by the file's suffix, or else JSON Lines."""
    write_file(path, file_content(path, list(records)))


def write_file(path: Path, content: bytes) -> None:
    try:
        make_folder(path.parent)
        # A rename would replace a link, a pipe or /dev/stdout, in place of writing through it.
        is_special = path.is_symlink() or (path.exists() and not path.is_file())
        with nullcontext(path) if is_special else atomic_write(path) as draft:
            draft.write_bytes(content)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}; choose another") from None


def file_content(path: Path, records: Sequence[Mapping[str, Any]]) -> bytes:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return parquet_bytes(path, records)
    if suffix in _DELIMITERS:
        text = table_text(records, _DELIMITERS[suffix])
    elif suffix == ".json":
        text = "[\n" + ",\n".join(map(as_json, records)) + "\n]\n"
    else:
        text = "".join(f"{as_json(record)}\n" for record in records)
    # Without a byte-order mark, Excel reads UTF-8 as the local code page.
    encoding = "utf-8-sig" if suffix in _DELIMITERS else "utf-8"
    # A lone surrogate comes out as the JSON escape that it came in as.
    return text.encode(encoding, "backslashreplace")


def take_split(tasks: Sequence[Task], split: str, columns: Columns, source: str) -> list[Task]:
    """A task's `split` column places it. Without one, its gold does, the same way every time."""
    if split not in SPLITS:
        raise InputError(f"{source}: a file's splits are {', '.join(SPLITS)}; name one of them")
    places = _places(tasks, [_stated_split(task, columns) for task in tasks])
    counts = ", ".join(f"{count:,} in {name}" for name, count in Counter(places).most_common())
    if split not in places:
        raise InputError(
            f"{source} holds no tasks (the file has {counts}); add tasks, or write {split} in a "
            "`split` column of some"
        )
    log.warning("%s: the file has %s", source, counts)
    return [task for task, place in zip(tasks, places, strict=True) if place == split]


def _stated_split(task: Task, columns: Columns) -> str | None:
    word = str(columns.pick(task.source, task.record).get("split", "")).strip().lower()
    if word and word not in _SPELLINGS:
        raise InputError(
            f"{task.source}: `split` is {word!r}; write {', '.join(SPLITS)}, or leave it empty"
        )
    return _SPELLINGS.get(word)


def _places(tasks: Sequence[Task], stated: list[str | None]) -> list[str]:
    draws = _draws(tasks)
    of_group = {draw: "test" if draw < _TEST_SHARE else "train" for draw in draws}
    fixed = {
        draw: split for draw, split in sorted(zip(draws, stated, strict=True), key=str) if split
    }
    of_group |= fixed
    # Chance must not leave a small file without one of the two.
    free = sorted(of_group.keys() - fixed.keys())
    for split, end in (("test", 0), ("train", -1)):
        if free and len(of_group) > 1 and split not in (*of_group.values(), *stated):
            of_group[free.pop(end)] = split
    return [split or of_group[draw] for draw, split in zip(draws, stated, strict=True)]


def _draws(tasks: Sequence[Task]) -> list[float]:
    """A number from 0 to 1 for each task, shared by all that a gold or a question links.

    Otherwise a test could ask, in other words, what training has taught.
    """
    lower: dict[float, float] = {}

    def lowest(draw: float) -> float:
        while draw in lower:
            draw = lower[draw]
        return draw

    draws = [_draw(task) for task in tasks]
    asked: dict[tuple[str, str], float] = {}
    for task, draw in zip(tasks, draws, strict=True):
        other = asked.setdefault((task.db_id, task.wording()), draw) if task.question else draw
        if len(linked := {lowest(draw), lowest(other)}) > 1:
            lower[max(linked)] = min(linked)
    return list(map(lowest, draws))


def _draw(task: Task) -> float:
    # Many unrelated questions have the same rows for an answer.
    text = "".join(task.golds[0].casefold().split()).rstrip(";") if task.golds else task.wording()
    digest = hashlib.sha256(text.encode(errors="replace")).digest()
    return int.from_bytes(digest[:6]) / 2**48

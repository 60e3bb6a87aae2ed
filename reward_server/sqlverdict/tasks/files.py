"""Task files, as `train`, `eval`, `score` and `audit` read, split and write them.

`FILE:train` and `FILE:test` give a held-out set to those who have one task file.
"""

import hashlib
import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.files import atomic_write, make_folder
from sqlverdict.protocol.options import is_gap
from sqlverdict.tasks.columns import (
    GOLD_FIELDS,
    Columns,
    as_lists,
    how_to_map,
    is_empty_list,
    list_names,
)
from sqlverdict.tasks.formats.hub import HUB, find_data_set, open_data_set
from sqlverdict.tasks.formats.hub import is_hub_name as is_hub_name  # released under this module
from sqlverdict.tasks.formats.parquet import PARQUET_MARK, parquet_bytes, parquet_records
from sqlverdict.tasks.formats.tables import find_header, guess_header, table_records, table_text
from sqlverdict.tasks.formats.text import (
    as_json,
    as_text,
    decode_text,
    json_records,
    looks_like_json,
    read_bytes,
    without_fence,
)
from sqlverdict.tasks.records import Task, as_prose, is_query, make_task

log = logging.getLogger(__name__)

_Records = list[tuple[str, Any]]
# A first line that goes on to a second cell with a query in it.
_WHOLE_ROW = re.compile(r"[^\n]*[,;\t|]select [^\n]*\n", re.IGNORECASE)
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
    or else `""` until `with_database` fills it.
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


def warn_of_doubts(tasks: Sequence[Task], columns: Columns) -> None:
    """What can be read, but may not be what was meant."""
    completed = {task.instruction for task in tasks if task.question != task.instruction}
    doubts = {
        "`input` is empty, though other rows give one with this instruction; is the question "
        "missing?": [t for t in tasks if t.question == t.instruction and t.question in completed],
        "the gold has accents as separate characters, which match only text that is stored so; "
        "retype them unless the database has them too": [
            t for t in tasks if not unicodedata.is_normalized("NFC", as_text(t.gold_field()))
        ],
        f"the label is taken for the gold, but is no query; {how_to_map('gold_sql')}": [
            t
            for t in tasks
            if t.golds
            and columns.fields_among(t.record) & GOLD_FIELDS == {"label"}
            and not is_query(t.golds)
        ],
        "the question holds what looks like a whole row; if a quote opens it by mistake, the next "
        "row is lost in it": [t for t in tasks if _WHOLE_ROW.match(t.question)],
        "`question` is used and `instruction` is not; to have it the other way, use --column "
        "instruction=instruction (data.columns in a recipe)": [
            t
            for t in tasks
            if t.instruction is None and columns.pick(t.source, t.record).get("instruction")
        ],
    }
    doubts |= _unread_prose(tasks, columns)
    for doubt, found in doubts.items():
        if found:
            more = f" (and {len(found) - 1:,} more)" if len(found) > 1 else ""
            log.warning("%s%s: %s", found[0].source, more, doubt)


def _unread_prose(tasks: Sequence[Task], columns: Columns) -> dict[str, list[Task]]:
    """Hints and reasoning that a record has and its task has not."""
    doubts: dict[str, list[Task]] = {}
    fields_of = cache(lambda name: columns.fields_among([name]) & {"evidence", "reasoning"})
    for task in tasks:
        for name, value in task.record.items():
            for field in fields_of(name):
                read, prose = getattr(task, field), as_prose(as_lists(value))
                if (
                    is_gap(value)
                    or is_empty_list(value)
                    or (read and read == (prose or str(value)))
                ):
                    continue
                why = f"another column is the {field}" if prose else "it is not text"
                doubt = f"{name!r:.60} is not read, as {why}; {how_to_map(field)}"
                doubts.setdefault(doubt, []).append(task)
    return doubts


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

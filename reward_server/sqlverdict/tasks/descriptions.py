"""BIRD's column descriptions: a CSV file for each table, in `x/database_description/`."""

import csv
import io
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sqlverdict.errors import InputError
from sqlverdict.tasks.columns import plain_name
from sqlverdict.tasks.tables import guess_header
from sqlverdict.tasks.text import decode_text, read_bytes

log = logging.getLogger(__name__)

#: One line for each column, by `description_key`.
Descriptions = Mapping[tuple[str, str], str]

_FOLDER = "database_description"
_COLUMN, _LONG_NAME, _MEANING, _VALUES = map(
    plain_name, ("original_column_name", "column_name", "column_description", "value_description")
)


def description_key(table: str, column: str) -> tuple[str, str]:
    """The published files differ from their databases in letter case and stray spaces."""
    return table.strip().casefold(), column.strip().casefold()


def find_descriptions(db_id: str, databases: Sequence[Path], beside: Path | None) -> Path | None:
    """`databases` are the served files and folders, and `beside` is the task file's folder."""
    if Path(db_id).name != db_id or db_id in ("", ".."):
        return None
    roots = list(databases)
    if beside:
        # BIRD's archives unpack to `dev_databases`, at times inside a folder of the same name.
        roots += [
            beside,
            *sorted(beside.glob("*databases")),
            *sorted(beside.glob("*databases/*databases")),
        ]
    homes = [root / db_id for root in roots]
    # `--db x/x.sqlite` and `--db x` name the same database.
    homes[:0] = [
        path.parent if path.is_file() else path for path in databases if path.stem == db_id
    ]
    return next((home / _FOLDER for home in homes if (home / _FOLDER).is_dir()), None)


def read_descriptions(folder: Path, *, with_values: bool) -> Descriptions:
    descriptions = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() != ".csv" or path.name.startswith("."):
            continue
        for row in _rows(path):
            column, meaning = row.get(_COLUMN, ""), row.get(_MEANING, "")
            # Many only say the column's name again, and every token of a prompt costs.
            parts = [
                part
                for part in (row.get(_LONG_NAME, ""), meaning)
                if plain_name(part) != plain_name(column)
            ]
            if len(parts) == 2 and plain_name(parts[0]) in plain_name(meaning):
                del parts[0]
            parts += [row.get(_VALUES, "")] if with_values else []
            if line := "; ".join(filter(None, (" ".join(part.split()) for part in parts))):
                descriptions[description_key(path.stem, column)] = line
    return descriptions


def _rows(path: Path) -> Iterator[dict[str, str]]:
    raw = read_bytes(path)
    try:
        text = decode_text(path, raw)
    except InputError:
        # Some of the published files are Windows-1252, and a few of those have UTF-8's mark.
        text = raw.removeprefix("\ufeff".encode()).decode("cp1252", errors="replace")
    if not text.strip():
        return
    try:
        rows = list(csv.reader(io.StringIO(text, None), delimiter=guess_header(text).delimiter))
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as CSV ({error}); mend or remove it") from None
    names = [list(map(plain_name, row)) for row in rows]
    start = next((at for at, row in enumerate(names) if _COLUMN in row), None)
    if start is None:
        log.warning("%s has no column original_column_name, so it describes nothing", path)
        return
    yield from (dict(zip(names[start], row, strict=False)) for row in rows[start + 1 :])

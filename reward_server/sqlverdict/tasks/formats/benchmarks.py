"""What BIRD and Spider publish beside a task's question and query.

BIRD describes its columns in a CSV file for each table, in `x/database_description/`. Spider's
levels (easy, medium, hard and extra) follow from the parse tree that its task files carry.
"""

import csv
import io
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.tasks.columns import plain_name
from sqlverdict.tasks.formats.tables import guess_header
from sqlverdict.tasks.formats.text import decode_text, read_bytes

log = logging.getLogger(__name__)

#: One line for each column, by `description_key`.
Descriptions = Mapping[tuple[str, str], str]

_FOLDER = "database_description"
_COLUMN, _LONG_NAME, _MEANING, _VALUES = map(
    plain_name, ("original_column_name", "column_name", "column_description", "value_description")
)

_LIKE = 9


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


def spider_hardness(tree: object) -> str | None:
    if not isinstance(tree, dict):
        return None
    try:
        clauses, nested, breadth = _clauses(tree), _nested(tree), _breadth(tree)
    except (KeyError, IndexError, TypeError):
        return None
    simple = clauses <= 1 and breadth == 0
    if nested:
        return "hard" if simple and nested == 1 else "extra"
    if simple:
        return "easy"
    if (clauses <= 1 and breadth <= 2) or (clauses == 2 and breadth <= 1):
        return "medium"
    if (clauses <= 2 and breadth > 2) or (clauses == 3 and breadth <= 2):
        return "hard"
    return "extra"


def _conditions(tree: dict[str, Any]) -> list[Any]:
    """Comparisons, and the words "and" and "or" between them."""
    return [*tree["from"]["conds"], *tree["where"], *tree["having"]]


def _clauses(tree: dict[str, Any]) -> int:
    present = sum(bool(tree[name]) for name in ("where", "groupBy", "orderBy"))
    joins = max(0, len(tree["from"]["table_units"]) - 1)
    loose = sum(part == "or" or part[1] == _LIKE for part in _conditions(tree))
    return int(present + (tree["limit"] is not None) + joins + loose)


def _nested(tree: dict[str, Any]) -> int:
    operands = [operand for part in _conditions(tree) for operand in part[3:5]]
    operands += [tree[name] for name in ("intersect", "except", "union")]
    return sum(isinstance(operand, dict) for operand in operands)


def _breadth(tree: dict[str, Any]) -> int:
    selected = tree["select"][1]
    sort_keys = tree["orderBy"][1] if tree["orderBy"] else []
    # As in the published levels, a NOT and a connective in HAVING count as aggregates.
    parts = [*selected, *tree["where"][::2], *tree["groupBy"], *tree["having"]]
    parts += [column for key in sort_keys for column in key[1:] if column]
    aggregates = sum(bool(part[0]) for part in parts)
    counts = (aggregates, len(selected), len(tree["where"]), len(tree["groupBy"]))
    return sum(count > 1 for count in counts)

"""The tables in files and folders. Each can be read more than once, a row at a time."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sqlverdict.errors import InputError
from sqlverdict.importing.choices import Choices
from sqlverdict.importing.delimited import delimited_table, read_errors_explained
from sqlverdict.importing.grids import TextTable
from sqlverdict.importing.partitions import (
    check_has_no_log,
    is_part,
    partition_values,
    table_folder,
)
from sqlverdict.importing.workbooks import Workbooks

_TEXT, _WORKBOOKS = (".csv", ".tsv", ".tab"), (".xlsx", ".xlsm")
_PARQUET, _OLD_WORKBOOKS = (".parquet", ".pq"), (".xls", ".xlsb", ".ods", ".numbers")


@dataclass
class ParquetTable:
    name: str
    paths: list[Path]

    def folder_values(self, path: Path) -> dict[str, str]:
        """A lone file with a name of its own may just be stored under `date=2024-01-31`."""
        return partition_values(path) if len(self.paths) > 1 or is_part(path) else {}

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.paths)


Source = TextTable | ParquetTable


def find_tables(
    paths: Sequence[Path], choices: Choices, note: Callable[[str], None]
) -> list[Source]:
    found: dict[str, tuple[Path, Source]] = {}
    workbooks = Workbooks()
    files = (file for path in paths for file in _files(path, note))
    for file in {file.resolve(): file for file in files}.values():
        for table in _tables_in(file, choices, workbooks, note):
            earlier, known = found.setdefault(table.name.lower(), (file, table))
            if known is table:
                continue
            is_parquet = isinstance(table, ParquetTable)
            if not (is_parquet and isinstance(known, ParquetTable) and _are_one(earlier, file)):
                raise InputError(
                    f"{earlier} and {file} would both make the table {table.name}; rename one file "
                    "or sheet, or leave it out"
                )
            known.paths.append(file)
    if not found:
        where = ", ".join(map(str, paths))
        raise InputError(f"no table in {where}; give CSV, TSV, Parquet or .xlsx files")
    return [table for _, table in found.values()]


def _are_one(first: Path, second: Path) -> bool:
    """Whether two Parquet files that give the same name are parts of a table."""
    are_parts = all(is_part(path) or partition_values(path) for path in (first, second))
    return are_parts and table_folder(first) == table_folder(second)


def _files(path: Path, note: Callable[[str], None]) -> Iterator[Path]:
    if path.is_file():
        yield path
        return
    if not path.is_dir():
        problem = (
            "is a pipe or a device, and a table is read twice"
            if path.exists()
            else "does not exist"
        )
        raise InputError(f"{path} {problem}; give a file or a folder")
    for file in sorted(path.rglob("*")):
        # Hidden files, Excel's locks, and what macOS and Spark leave behind.
        is_own = not any(
            one.startswith((".", "~$", "__MACOSX", "_SUCCESS", "_temporary"))
            for one in file.relative_to(path).parts
        )
        if is_own and file.is_file():
            if _suffix(file) in (*_TEXT, *_WORKBOOKS, *_PARQUET, *_OLD_WORKBOOKS):
                yield file
            else:
                note(f"{file}: skipped, no table by its suffix")


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _table_name(text: str) -> str:
    """Without spaces, and with no dot to confuse `TABLE.COLUMN`."""
    # Thai and Hindi write vowels as combining marks.
    kept = (
        c if unicodedata.category(c)[0] in "LMN" else " "
        for c in unicodedata.normalize("NFC", text)
    )
    name = "_".join("".join(kept).split()) or "data"
    return f"t_{name}" if name[0].isdigit() or name.lower().startswith("sqlite_") else name


def _tables_in(
    path: Path, choices: Choices, workbooks: Workbooks, note: Callable[[str], None]
) -> list[Source]:
    name = _table_name(Path(re.sub(r"(?i)\.gz$", "", path.name)).stem)
    with read_errors_explained(path), path.open("rb") as file:
        start = file.read(16)
    if _suffix(path) in _OLD_WORKBOOKS or start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(
            f"{path} is a workbook of another format, or has a password; save it as .xlsx or CSV"
        )
    if start.startswith(b"SQLite format 3") or _suffix(path) == ".sql":
        raise InputError(f"{path} is a database already; give it to --db as it is")
    if _suffix(path) in (".json", ".jsonl"):
        raise InputError(f"{path} is JSON; save the table as CSV, Parquet or .xlsx")
    if start.startswith(b"PAR1") or _suffix(path) in _PARQUET:
        check_has_no_log(path)
        return [
            ParquetTable(_table_name(table_folder(path).stem) if is_part(path) else name, [path])
        ]
    if start.startswith(b"PK\x03\x04") or _suffix(path) in _WORKBOOKS:
        sheets = workbooks.sheets(path, note)
        return [
            replace(sheet, name=_table_name(title) if len(sheets) > 1 else name)
            for title, sheet in sheets.items()
        ]
    if is_part(path) and (keys := partition_values(path)):
        note(f"{path}: {', '.join(keys)} of its folder's name is a column only for Parquet files")
    return [delimited_table(path, name, choices)]

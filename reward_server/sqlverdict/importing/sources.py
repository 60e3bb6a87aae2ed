"""The tables in files and folders. Each can be read more than once, a row at a time."""

import codecs
import csv
import gzip
import io
import json
import re
import unicodedata
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import date, time, timedelta
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.importing.choices import Choices
from sqlverdict.importing.grids import SAMPLE_ROWS, Row

#: Called with the bytes that have been read since the last call.
Advance = Callable[[int], None]

_TEXT, _WORKBOOKS = (".csv", ".tsv", ".tab"), (".xlsx", ".xlsm")
_PARQUET, _OLD_WORKBOOKS = (".parquet", ".pq"), (".xls", ".xlsb", ".ods", ".numbers")
_DELIMITERS = ",;\t|"
_LONGEST_CELL = 16 << 20
_ROWS_A_REPORT = 2000
_ZERO_PADDED = re.compile("0{2,}")


@dataclass
class TextTable:
    """Cells as text, whose types are yet to be found."""

    name: str
    #: For messages, to be followed by a number.
    place: str
    size: int
    rows: Callable[[Advance], Iterator[Row]]
    #: Whether it is the kind of file in which 1.234 has a decimal point.
    is_usual: bool


@dataclass
class ParquetTable:
    name: str
    paths: list[Path]


Source = TextTable | ParquetTable


def find_tables(
    paths: Sequence[Path], choices: Choices, note: Callable[[str], None]
) -> list[Source]:
    found: dict[str, tuple[Path, Source]] = {}
    files = (file for path in paths for file in _files(path, note))
    for file in {file.resolve(): file for file in files}.values():
        for table in _tables_in(file, choices, note):
            earlier, known = found.setdefault(table.name.lower(), (file, table))
            if known is table:
                continue
            is_part = _is_part(file) and _is_part(earlier) and file.parent == earlier.parent
            if not (is_part and isinstance(known, ParquetTable)):
                raise InputError(
                    f"{earlier} and {file} would both make the table {table.name}; rename one file "
                    "or sheet, or leave it out"
                )
            known.paths.append(file)
    if not found:
        where = ", ".join(map(str, paths))
        raise InputError(f"no table in {where}; give CSV, TSV, Parquet or .xlsx files")
    return [table for _, table in found.values()]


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
            one.startswith((".", "~$", "__MACOSX", "_SUCCESS"))
            for one in file.relative_to(path).parts
        )
        if is_own and file.is_file():
            if _suffix(file) in (*_TEXT, *_WORKBOOKS, *_PARQUET, *_OLD_WORKBOOKS):
                yield file
            else:
                note(f"{file}: skipped, no table by its suffix")


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_part(path: Path) -> bool:
    """Spark and Dask write one table as a folder of such files."""
    return path.name.startswith(("part-", "part.")) and _suffix(path) in _PARQUET


def _table_name(text: str) -> str:
    """One that needs no quotes, and that has no dot to confuse `TABLE.COLUMN`."""
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFC", text)).strip("_") or "data"
    return f"t_{name}" if name[0].isdigit() or name.lower().startswith("sqlite_") else name


def _tables_in(path: Path, choices: Choices, note: Callable[[str], None]) -> list[Source]:
    name = _table_name(Path(re.sub(r"(?i)\.gz$", "", path.name)).stem)
    with _explained(path), path.open("rb") as file:
        start, size = file.read(16), path.stat().st_size
    if _suffix(path) in _OLD_WORKBOOKS or start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(
            f"{path} is a workbook of another format, or has a password; save it as .xlsx or CSV"
        )
    if start.startswith(b"SQLite format 3") or _suffix(path) == ".sql":
        raise InputError(f"{path} is a database already; give it to --db as it is")
    if _suffix(path) in (".json", ".jsonl"):
        raise InputError(f"{path} is JSON; save the table as CSV, Parquet or .xlsx")
    if start.startswith(b"PAR1") or _suffix(path) in _PARQUET:
        return [
            ParquetTable(
                _table_name(path.resolve().parent.name) if _is_part(path) else name, [path]
            )
        ]
    if start.startswith(b"PK\x03\x04") or _suffix(path) in _WORKBOOKS:
        return _sheets(path, name, size, note)
    delimiter = choices.delimiter or _delimiter(path, choices.encoding)
    rows = partial(_delimited_rows, path, delimiter, choices)
    return [TextTable(name, f"{path}, line", size, rows, delimiter == ",")]


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}); copy it again") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}; check the path") from None


@contextmanager
def _lines(path: Path, encoding: str | None) -> Iterator[tuple[Iterator[str], io.BufferedReader]]:
    with _explained(path), ExitStack() as stack:
        raw = stack.enter_context(path.open("rb"))
        data: Any = stack.enter_context(gzip.open(raw)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        encoding = encoding or json.detect_encoding(data.peek(4)[:4])
        # A stray byte becomes a lone surrogate, so that its line can be named.
        text = io.TextIOWrapper(data, encoding, errors="surrogateescape", newline="")

        def checked() -> Iterator[str]:
            number = 0
            try:
                for number, line in enumerate(iter(partial(text.readline, _LONGEST_CELL), ""), 1):
                    if "\0" in line or len(line) == _LONGEST_CELL:
                        problem = "holds a NUL" if "\0" in line else "is over 16 MB"
                        raise InputError(f"{path}, line {number} {problem}; is it a table in text?")
                    if not line.isascii():
                        line.encode()
                    yield line
            except UnicodeError:
                raise InputError(
                    f"{path}, line {number or 1}: the text is not {codecs.lookup(encoding).name}; "
                    "save it as UTF-8, or name its --encoding, such as cp1252 for Excel in the West"
                ) from None

        yield checked(), raw


def _delimiter(path: Path, encoding: str | None) -> str:
    """The one that gives the most rows of one width, the header among them."""
    with _lines(path, encoding) as (lines, _):
        sample = [line[:20_000] for line in islice(lines, SAMPLE_ROWS)]
    if sample and (said := re.fullmatch(r'"?sep=(.)"?\s*', sample[0])):
        return said[1]

    def regularity(delimiter: str) -> tuple[int, int]:
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        rows = list(filter(None, csv.reader(sample, delimiter=delimiter, skipinitialspace=True)))
        widths = Counter(len(row) for row in rows if len(row) > 1)
        best = max(((count, width) for width, count in widths.items()), default=(0, 0))
        return best if 3 * best[0] > len(rows) else (0, 0)

    usual = "\t" if _suffix(path) in (".tsv", ".tab") else ","
    return max((usual, *_DELIMITERS), key=regularity)


def _delimited_rows(
    path: Path, delimiter: str, choices: Choices, advance: Advance
) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    with _lines(path, choices.encoding) as (lines, raw):
        first = next(lines, "")
        first = "\n" if re.fullmatch(r'"?sep=."?\s*', first) else first
        reader = csv.reader(
            chain([first], lines),
            delimiter=delimiter,
            skipinitialspace=not choices.verbatim,
            strict=True,
        )
        line, reported = 1, 0
        try:
            for count, cells in enumerate(reader):
                if cells != ["\x1a"]:  # The end-of-file mark of old Windows programs.
                    yield line, cells
                line = reader.line_num + 1
                if not count % _ROWS_A_REPORT:
                    advance(raw.tell() - reported)
                    reported = raw.tell()
        except csv.Error as error:
            raise InputError(
                f"{path}, line {line}: a quoted cell is not closed properly ({error}); put the "
                'whole cell in double quotes, and write each " inside it twice'
            ) from None
        advance(raw.tell() - reported)


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    from openpyxl import load_workbook

    # It warns of styles and extensions that it drops, which matter only to a writer.
    with _explained(path), path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            with closing(load_workbook(file, read_only=True, data_only=True)) as book:
                yield book
        except (InputError, MemoryError):
            raise
        except Exception as error:  # zipfile, the XML parser and openpyxl share no base class.
            raise InputError(
                f"{path} cannot be read as a workbook ({error!s:.100}); save it again as .xlsx, or "
                "unzip it if it is an archive"
            ) from None


def _sheets(path: Path, name: str, size: int, note: Callable[[str], None]) -> list[Source]:
    titles = []
    with _workbook(path) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Many writers state them wrongly.
            if sheet.sheet_state != "visible":
                note(f"{path}, sheet {sheet.title}: skipped, hidden")
            elif any(cell is not None for row in sheet.values for cell in row):
                titles.append(sheet.title)
    return [
        TextTable(
            name if len(titles) == 1 else _table_name(title),
            f"{path}, sheet {title}, row",
            size // len(titles),
            partial(_sheet_rows, path, title, size // len(titles)),
            is_usual=True,
        )
        for title in titles
    ]


def _sheet_rows(path: Path, title: str, size: int, advance: Advance) -> Iterator[Row]:
    with _workbook(path) as book:
        sheet, reported, width = book[title], 0, 0
        stated = sheet.max_row or 0
        sheet.reset_dimensions()
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells = list(map(_cell_text, row))
            width = max(width, len(cells))
            yield number, cells + [""] * (width - len(cells))
            if not number % _ROWS_A_REPORT and number <= stated:
                advance(size * number // stated - reported)
                reported = size * number // stated
        advance(size - reported)


def _cell_text(cell: Any) -> str:
    """As a clean CSV file would have it."""
    value = cell.value
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, date | time | timedelta | bool):
        return str(value)
    if value != int(value) or abs(value) >= 1e15:
        return str(value) if isinstance(value, int) else f"{value:.15g}"  # All that Excel keeps.
    # The format 00000 shows a postcode's zeros, which the number has lost.
    padded = _ZERO_PADDED.fullmatch(cell.number_format or "")
    return str(int(value)).zfill(len(padded[0]) if padded else 0)

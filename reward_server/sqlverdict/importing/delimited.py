"""CSV and TSV files, read a row at a time."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.importing.choices import Choices, for_table
from sqlverdict.importing.grids import ROWS_A_REPORT, SAMPLE_ROWS, Advance, Row, TextTable

_LONGEST_CELL = 16 << 20


def delimited_table(path: Path, name: str, choices: Choices) -> TextTable:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    encoding = for_table(choices.encodings, name)
    delimiter = choices.delimiter or _delimiter(path, encoding)
    rows = partial(_rows, path, delimiter, encoding, choices)
    return TextTable(name, f"{path}, line", path.stat().st_size, rows, delimiter)


@contextmanager
def read_errors_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}); copy it again") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}; check the path") from None


@contextmanager
def _lines(path: Path, encoding: str | None) -> Iterator[tuple[Iterator[str], io.BufferedReader]]:
    with read_errors_explained(path), ExitStack() as stack:
        raw = stack.enter_context(path.open("rb"))
        data: Any = stack.enter_context(gzip.open(raw)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        marked = json.detect_encoding(data.peek(4)[:4])
        encoding = encoding if encoding and marked == "utf-8" else marked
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
                    "save it as UTF-8, or give --encoding TABLE=NAME, such as cp1252 for Excel in "
                    "the West"
                ) from None

        yield checked(), raw


def _delimiter(path: Path, encoding: str | None) -> str:
    """The one that gives the most rows of one width, the header among them."""
    with _lines(path, encoding) as (lines, _):
        sample = [line[:20_000] for line in islice(lines, SAMPLE_ROWS)]
    if sample and (said := re.fullmatch(r'"?sep=(.)"?\s*', sample[0])):
        return said[1]

    def regularity(delimiter: str) -> tuple[int, int]:
        rows = list(filter(None, csv.reader(sample, delimiter=delimiter, skipinitialspace=True)))
        widths = Counter(len(row) for row in rows if len(row) > 1)
        best = max(((count, width) for width, count in widths.items()), default=(0, 0))
        return best if 3 * best[0] > len(rows) else (0, 0)

    # In a tie the comma loses, since cells hold one more often than they do the others.
    best = max("\t;|,", key=regularity)
    usual = "\t" if {".tsv", ".tab"} & set(map(str.lower, path.suffixes)) else ","
    return best if any(regularity(best)) else usual


def _rows(
    path: Path, delimiter: str, encoding: str | None, choices: Choices, advance: Advance
) -> Iterator[Row]:
    with _lines(path, encoding) as (lines, raw):
        first = next(lines, "")
        first = "\n" if re.fullmatch(r'"?sep=."?\s*', first) else first
        reader = csv.reader(
            chain([first], lines),
            delimiter=delimiter,
            skipinitialspace=not choices.verbatim,
            strict=True,
            quoting=csv.QUOTE_NONE if choices.no_quotes else csv.QUOTE_MINIMAL,
        )
        line, reported = 1, 0
        try:
            for count, cells in enumerate(reader):
                if delimiter == "\t" and reader.line_num > line and _holds_rows(cells):
                    raise csv.Error("it seems to hold whole rows")
                if cells != ["\x1a"]:  # The end-of-file mark of old Windows programs.
                    yield line, cells
                line = reader.line_num + 1
                if not count % ROWS_A_REPORT:
                    advance(raw.tell() - reported)
                    reported = raw.tell()
        except csv.Error as error:
            raise InputError(
                f"{path}, line {line}: a quoted cell is not closed properly ({error}); put the "
                'whole cell in double quotes, and write each " inside it twice. If the file quotes '
                "no cell, as those of mysql and psql do not, add --no-quotes"
            ) from None
        advance(raw.tell() - reported)


def _holds_rows(cells: list[str]) -> bool:
    """As between two ditto marks in a file that quotes nothing."""
    return any("\n" in cell and cell.count("\t") >= max(len(cells) - 1, 1) for cell in cells)

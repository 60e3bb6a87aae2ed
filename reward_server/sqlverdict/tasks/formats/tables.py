"""CSV and TSV as spreadsheets save them and people type them."""

import csv
import io
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sqlverdict.errors import InputError
from sqlverdict.tasks.columns import FIELDS, GOLD_FIELDS, Columns, plain_name
from sqlverdict.tasks.formats import defog
from sqlverdict.tasks.formats.text import as_text, check_distinct

log = logging.getLogger(__name__)

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_QUERY = re.compile(r"""(?:^|[,;\t|])["\s]*select\s.*\bfrom\b""", re.IGNORECASE)
_OPENS_QUERY = re.compile(r"""(?:^|[,;\t|])["\s]*(?:select\b|```)""", re.IGNORECASE)
# A spreadsheet would run such a cell as a formula, unless a tab stands before it.
_FORMULA = re.compile(r"\t*[=+\-@](?![\d.]+$)")

# The line under a Markdown table's header.
_RULE = re.compile(r"[\s:]*---[-\s:]*")
_USUAL_NAMES = {plain_name(name) for names in FIELDS.values() for name in names}

_Row = tuple[int, list[str]]


class Header(NamedTuple):
    #: Counted from 1.
    line: int
    delimiter: str


def find_header(text: str, columns: Columns, *, fewest_known: int = 1) -> Header | None:
    """The first line that names a gold and more, or else the one that names the most fields."""
    best, most = None, 0.0
    for number, line in enumerate(_first_lines(text), start=1):
        if _QUERY.search(line):
            continue  # it may select columns that have our fields' names
        for delimiter in _DELIMITERS:
            cells = [name.strip(' "') for name in _cells(line, delimiter)]
            fields = columns.fields_among(cells)
            if len(fields) > 1 and fields & GOLD_FIELDS:
                return Header(number, delimiter)
            # One word alone is more likely a title, such as "SQL".
            weight = len(fields) + (0.5 if fields and sum(map(bool, cells)) > 1 else 0)
            # A title may name a field too, as in "Database,shop", but seldom the gold.
            weight += 0.25 if fields & GOLD_FIELDS else 0
            if len(fields) >= fewest_known and weight > most:
                best, most = Header(number, delimiter), weight
    return best


def header_with(text: str, is_known: Callable[[str], bool], fewest: int = 1) -> Header | None:
    """Of the lines above any query, the one with the most known names, and then the most cells."""
    found: dict[Header, tuple[int, int]] = {}
    for number, line in enumerate(_first_lines(text), start=1):
        if _QUERY.search(line) or _OPENS_QUERY.search(line):
            break
        for delimiter in _DELIMITERS:
            cells = list(filter(None, (name.strip(' "') for name in _cells(line, delimiter))))
            if (known := sum(map(is_known, cells))) >= fewest:
                found[Header(number, delimiter)] = known, len(cells)
    return max(found, key=found.__getitem__, default=None)


def guess_header(text: str) -> Header:
    """For a table with no known name: the first line with several cells."""
    widths = {
        Header(number, delimiter): len(list(filter(None, _cells(line, delimiter))))
        for number, line in enumerate(_first_lines(text), start=1)
        for delimiter in _DELIMITERS
    }
    first = next((header for header, width in widths.items() if width > 1), Header(1, ","))
    return max((header for header in widths if header.line == first.line), key=widths.__getitem__)


def table_records(path: Path, text: str, header: Header) -> list[tuple[str, dict[str, Any]]]:
    """Each row with where it starts. An empty cell is None."""
    lines = text.split("\n")
    (_, names), *rows = _rows(path, "\n".join(lines[header.line - 1 :]), header)
    _note_title(path, lines[: header.line - 1], header)
    names = [name.strip().strip("\ufeff") for name in names]
    if rows and _RULE.fullmatch("".join(rows[0][1])):
        del rows[0]
    rows = [row for row in rows if not _is_repeated_header(path, row, names)]
    named = max((at + 1 for at, name in enumerate(names) if name), default=0)
    _check_widths(path, names, named, rows)
    # A column with no name, such as a data frame's index, is kept if it holds anything.
    keys = {
        at: name or f"column {at + 1}"
        for at, name in enumerate(names[:named])
        if name or any("".join(cells[at : at + 1]).strip() for _, cells in rows)
    }
    check_distinct(f"{path}, line {header.line}", keys.values())
    return [
        (f"{path}, line {line}", {key: _value(cells, at) for at, key in keys.items()})
        for line, cells in rows
    ]


def table_text(records: Sequence[Mapping[str, Any]], delimiter: str) -> str:
    names = list(dict.fromkeys(name for record in records for name in record))
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter)
    rows: list[list[Any]] = [names, *([record.get(name) for name in names] for record in records)]
    for row in rows:
        cells = ["" if value is None else as_text(value) for value in row]
        writer.writerow(f"\t{cell}" if _FORMULA.match(cell) else cell for cell in cells)
    return buffer.getvalue()


def _first_lines(text: str) -> list[str]:
    return text.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])


def _rows(path: Path, text: str, header: Header) -> list[_Row]:
    try:
        return list(_quoted_rows(path, text, header))
    except InputError:
        # Many programs write TSV with no quoting, so that a cell may begin with a quotation.
        lines = enumerate(text.split("\n"), start=header.line)
        rows = [(number, line.split("\t")) for number, line in lines if line.strip()]
        quoted = (re.fullmatch('".*"', cell) for _, cells in rows for cell in cells)
        if header.delimiter != "\t" or len({len(cells) for _, cells in rows}) > 1 or any(quoted):
            raise
        return rows


def _quoted_rows(path: Path, text: str, header: Header) -> Iterator[_Row]:
    # A whole prompt can be longer than the default limit.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    # Two of defog's published questions have a stray quote, which its own reader lets pass.
    is_strict = defog.CATEGORY not in text.partition("\n")[0]
    reader = csv.reader(
        io.StringIO(text), delimiter=header.delimiter, skipinitialspace=True, strict=is_strict
    )
    line = header.line
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = header.line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quoted cell is not closed properly ({error}); put the whole "
            'cell in double quotes, and write each " inside it twice'
        ) from None


def _note_title(path: Path, lines: list[str], header: Header) -> None:
    for number, line in enumerate(lines, start=1):
        if _QUERY.search(line):
            raise InputError(
                f"{path}, line {number}: this looks like a task, but the header is on line "
                f"{header.line}; move the header to the top"
            )
        if line.strip(f' "{_DELIMITERS}') and not line.lower().startswith("sep="):
            log.warning("%s, line %d: above the header, so not a task: %.60r", path, number, line)


def _is_repeated_header(path: Path, row: _Row, names: list[str]) -> bool:
    line, cells = row
    here, above = (list(map(plain_name, texts)) for texts in (cells, names))
    if here == above:
        log.warning("%s, line %d: the header again, so not a task", path, line)
        return True
    words = set(filter(None, here))
    if len(words) > 1 and words <= _USUAL_NAMES.union(above):
        raise InputError(
            f"{path}, line {line}: a second header, unlike the first; give the rows below it the "
            "same columns in the same order, and remove it"
        )
    return False


def _check_widths(path: Path, names: list[str], named: int, rows: list[_Row]) -> None:
    """A delimiter outside quotes moves the cells after it into the wrong columns."""
    # Some programs end every row with a delimiter.
    usual = max(len(names), min((len(cells) for _, cells in rows), default=0))
    for line, cells in rows:
        if len(cells) > usual or any(cell.strip() for cell in cells[named:]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under a header of {named} names; put "
                "double quotes round a cell that holds the delimiter, or name the further column"
            )


def _value(cells: list[str], at: int) -> str | None:
    cell = cells[at] if at < len(cells) else ""
    if _FORMULA.match(cell):
        cell = cell.removeprefix("\t")
    return cell if cell.strip() else None

"""The sheets of Excel workbooks, with each cell as a clean CSV file would have it."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, time, timedelta
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.importing.cells import StoredNumber, StoredText
from sqlverdict.importing.grids import ROWS_A_REPORT, Advance, Row, TextTable

#: As for a postcode: 00000, or 00000\\-0000.
_PADDED = re.compile(r"00[-0\\ ]*")
_ESCAPED_CONTROL = re.compile("_x00([01][0-9A-F])_")


class Workbooks:
    """Keeps the last one open, since opening it again for each sheet reads all its texts."""

    def __init__(self) -> None:
        self._load = lru_cache(1)(_load)

    def sheets(self, path: Path, note: Callable[[str], None]) -> dict[str, TextTable]:
        """By title. Each is named after it too."""
        stated = {}
        with self._open(path) as book:
            for sheet in book.worksheets:
                rows = sheet.max_row or 0
                sheet.reset_dimensions()  # Many writers state them wrongly.
                if sheet.sheet_state != "visible":
                    note(f"{path}, sheet {sheet.title}: skipped, hidden")
                elif any(cell is not None for row in sheet.values for cell in row):
                    stated[sheet.title] = rows
        size = path.stat().st_size // max(len(stated), 1)
        return {
            title: TextTable(
                title,
                f"{path}, sheet {title}, row",
                size,
                partial(self._rows, path, title, size, rows),
            )
            for title, rows in stated.items()
        }

    def _rows(
        self, path: Path, title: str, size: int, stated: int, advance: Advance
    ) -> Iterator[Row]:
        with self._open(path) as book:
            sheet, reported, width = book[title], 0, 0
            sheet.reset_dimensions()
            for number, row in enumerate(sheet.iter_rows(), 1):
                cells = list(map(_cell_text, row))
                width = max(width, len(cells))
                yield number, cells + [""] * (width - len(cells))
                if not number % ROWS_A_REPORT and number <= stated:
                    advance(size * number // stated - reported)
                    reported = size * number // stated
            advance(size - reported)

    @contextmanager
    def _open(self, path: Path) -> Iterator[Any]:
        # It warns of styles and extensions that it drops, which matter only to a writer.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            yield self._load(path)
        except MemoryError:
            raise
        except Exception as error:  # zipfile, the XML parser and openpyxl share no base class.
            raise InputError(
                f"{path} cannot be read as a workbook ({error!s:.100}); save it again as .xlsx, or "
                "unzip it if it is an archive"
            ) from None


def _load(path: Path) -> Any:
    from openpyxl import load_workbook

    return load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)


def _cell_text(cell: Any) -> str:
    if (value := cell.value) is None:
        return ""
    shown = cell.number_format or ""
    if isinstance(value, str):
        text = _ESCAPED_CONTROL.sub(lambda found: chr(int(found[1], 16)), value)
        return StoredText(text) if shown == "@" else text
    if isinstance(value, timedelta):  # In hours, as the sheet shows it.
        minutes, seconds = divmod(round(abs(value).total_seconds(), 3), 60)
        clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
        return "-" * (value.days < 0) + clock.removesuffix(".000")
    if isinstance(value, date | time | bool):
        return str(value)
    if isinstance(value, float) and (not value.is_integer() or abs(value) >= 1e15):
        return StoredNumber(f"{value:.15g}")  # All that Excel keeps.
    if ".00" in shown:
        return StoredNumber(f"{int(value)}.00")
    if not (_PADDED.fullmatch(shown) and value >= 0):
        return str(int(value))
    # The number has lost the zeros that its format shows.
    places = shown.count("0")
    digits = str(int(value)).zfill(places)
    own = iter(digits[-places:])
    return digits[:-places] + "".join(next(own) if c == "0" else c for c in shown.replace("\\", ""))

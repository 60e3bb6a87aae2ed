"""A table within rows of text: its header, and the titles, totals and blank rows round it."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from sqlverdict.errors import InputError
from sqlverdict.importing.cells import is_typed

#: A row's line, counted from 1, and its cells.
Row = tuple[int, list[str]]

SAMPLE_ROWS = 200
_MOST_FOOTER_ROWS = 4
_MOST_COLUMNS = 2000
_TOTAL = re.compile(
    r"(?:grand |sub)?totals?:?|sum(?:me)?:?|gesamt\w*:?|totaal|totale|合计|总计", re.IGNORECASE
)
_FENCE = re.compile(r"```\w*")
_UNIT = re.compile(r"-+|\([^\d()]{1,12}\)|\[[^\d\[\]\"']{1,12}\]")
_ROW_COUNT = re.compile(r"\(\d+ rows?(?: affected)?\)")


class Grid:
    """`place` is followed by a number in messages, as in "orders.csv, line"."""

    def __init__(
        self,
        rows: Iterable[Row],
        place: str,
        header_line: int | None,
        verbatim: bool,
        note: Callable[[str], None],
    ) -> None:
        self._place, self._verbatim, self._note = place, verbatim, note
        filled = (row for row in rows if any(map(str.strip, row[1])))
        # Round a table that was copied from a chat.
        filled = (row for row in filled if len(row[1]) > 1 or not _FENCE.fullmatch(row[1][0]))
        if header_line:
            filled = (row for row in filled if row[0] >= header_line)
        sample = list(islice(filled, SAMPLE_ROWS))
        at = self._header_among(sample) if header_line is None and sample else 0
        self._line, header = sample[at] if sample and header_line != 0 else (0, [])
        self._header = [" ".join(name.replace("\ufeff", "").split()) for name in header]
        body = sample[at + bool(header) :]
        if header and not verbatim and _starts_with_units(body):
            note(f"{place} {body[0][0]}: skipped, units: {_shown(body.pop(0)[1])}")
        self._rows = chain(body, filled)
        width = _extent(header) or max((_extent(cells) for _, cells in sample), default=0)
        if width > _MOST_COLUMNS:
            raise InputError(
                f"{place} {self._line or 1}: {width:,} columns, and SQLite takes "
                f"{_MOST_COLUMNS:,}; split the table, or name the right --delimiter"
            )
        #: Empty where a column has no name.
        self.names = [*self._header, *[""] * width][:width]

    def _header_among(self, sample: list[Row]) -> int:
        """The first row that is as wide as the table. One stray cell does not set that width."""
        extents = Counter(_extent(cells) for _, cells in sample)
        width = max((one for one, rows in extents.items() if rows > 1), default=0)
        if width <= 1 < _extent(sample[-1][1]):  # A title and a remark, above very few rows.
            width = max(extents)
        at = next(
            (at for at in range(len(sample)) if _may_be_header(sample[at : at + 2], width)), 0
        )
        line, cells = sample[at]
        if typed := [cell for cell in map(str.strip, cells) if is_typed(cell)]:
            raise InputError(
                f"{self._place} {line}: this should be the header, but {typed[0]!r:.40} looks like "
                f"data; add --header-line {line} if it is one, or --header-line 0 if there is none"
            )
        for above, title in sample[:at]:
            self._note(f"{self._place} {above}: skipped, above the header: {_shown(title)}")
        return at

    def __iter__(self) -> Iterator[Row]:
        """Rows with one cell for each name."""
        width, header, last = len(self.names), self._header[: len(self.names)], self._line
        # The last few wait, since only the end of a table has a footer.
        waiting: deque[tuple[Row, bool]] = deque()
        short: list[int] = []
        for line, cells in self._rows:
            if len(cells) != width:
                if len(cells) < width and len(short) <= _MOST_FOOTER_ROWS:
                    short.append(line)
                cells = self._fitted(line, cells, width)
            is_again = header and cells[-1].strip() == header[-1]
            if is_again and [cell.strip("\ufeff ") for cell in cells] == header and width > 1:
                self._note(f"{self._place} {line}: skipped, the header again")
                continue
            waiting.append(((line, cells), line > last + 1))
            last = line
            if len(waiting) > _MOST_FOOTER_ROWS:
                yield waiting.popleft()[0]
        rows = [row for row, _ in waiting]
        kept = len(rows) if self._verbatim else _before_footer(list(waiting), width)
        for line, cells in rows[kept:]:
            self._note(f"{self._place} {line}: skipped, below the table: {_shown(cells)}")
        if short and short[0] not in (line for line, _ in rows[kept:]):
            self._note(f"{self._place} {short[0]}: too few cells, so its last columns are NULL")
        yield from rows[:kept]

    def _fitted(self, line: int, cells: list[str], width: int) -> list[str]:
        if _extent(cells) > width:
            raise InputError(
                f"{self._place} {line}: {_extent(cells)} cells under a header of {width} names; "
                "put double quotes round a cell that holds the delimiter, name the further column, "
                f"or give --header-line if line {self._line} is not the header"
            )
        return [*cells, *[""] * width][:width]


def _extent(cells: list[str]) -> int:
    return next((len(cells) - at for at, cell in enumerate(reversed(cells)) if cell.strip()), 0)


def _may_be_header(rows: list[Row], width: int) -> bool:
    """Of the first of two rows. In doubt it is one, since a row that is wider is then refused."""
    (line, cells), (below, _) = rows[0], rows[-1]
    names = [cell.strip() for cell in cells if cell.strip()]
    if _extent(cells) == width:
        return 2 * len(names) >= width
    # As in "Exported, 2024-05-01".
    is_label = names[0].endswith(":") or any(map(is_typed, names)) or below > line + 1
    return 2 * len(names) > width and not is_label


def _starts_with_units(rows: list[Row]) -> bool:
    """Or with the rule that SQL clients draw under a header."""
    cells = [cell.strip() for cell in rows[0][1] if cell.strip()] if rows else []
    return len(cells) > 1 and all(_UNIT.fullmatch(cell) and not is_typed(cell) for cell in cells)


def _before_footer(rows: list[tuple[Row, bool]], width: int) -> int:
    """Each row comes with whether it follows a gap, after which lone texts are remarks."""
    kept = len(rows)
    for at in reversed(range(len(rows))):
        (_, cells), follows_gap = rows[at]
        first, *others = (cell.strip() for cell in cells if cell.strip())
        is_total = _TOTAL.fullmatch(first) and width > 1 and all(map(is_typed, others))
        is_lone = not others and width > 1 and not is_typed(first)
        if is_total or _ROW_COUNT.fullmatch(first) or (is_lone and follows_gap):
            kept = at
        elif not is_lone:
            break
    return kept


def _shown(cells: list[str]) -> str:
    return repr(" | ".join(cell.strip() for cell in cells if cell.strip()))[:70]

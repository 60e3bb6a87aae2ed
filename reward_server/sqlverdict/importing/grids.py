"""A table within rows of text: its header, and the titles, totals and blank rows round it."""

import math
import re
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from sqlverdict.errors import InputError
from sqlverdict.importing.cells import MISSING, is_typed
from sqlverdict.importing.choices import Choices, for_table

#: A row's line, counted from 1, and its cells.
Row = tuple[int, list[str]]
#: Called with the bytes that have been read since the last call.
Advance = Callable[[int], None]

SAMPLE_ROWS = 200
ROWS_A_REPORT = 2000
_LINES_NAMED = 5
_MOST_FOOTER_ROWS = 4
_MOST_TITLE_ROWS = 5
_MOST_COLUMNS = 2000
_TOTAL = re.compile(
    r"(?:(?:grand |sub-?)?total(?:s|e| général)?|(?:zwischen)?summe|sum|gesamt\w*|ergebnis|totaal"
    r"|合计|总计|小计)\b:?",
    re.IGNORECASE,
)
_CODE = re.compile(r"\D{1,3}\d+")
_FENCE = re.compile(r"```\w*")
_UNIT = re.compile(r"-+|\([^\d()]{1,12}\)|\[[^\d\[\]\"']{1,12}\]")
_ROW_COUNT = re.compile(r"\(\d+ rows?(?: affected)?\)")


@dataclass
class TextTable:
    """Cells as text, whose types are yet to be found."""

    name: str
    #: For messages, to be followed by a number, as in "orders.csv, line".
    place: str
    size: int
    rows: Callable[[Advance], Iterator[Row]]
    #: None for a workbook's sheet.
    delimiter: str | None = None


class Grid:
    def __init__(
        self, source: TextTable, choices: Choices, advance: Advance, note: Callable[[str], None]
    ) -> None:
        self._place, self._verbatim, self._note = source.place, choices.verbatim, note
        self._missing = MISSING | choices.missing | {""}
        #: The latest lines that follow a blank row, and how many such there have been.
        self._after_gaps: deque[int] = deque(maxlen=SAMPLE_ROWS + _MOST_FOOTER_ROWS)
        self._gaps = 0
        header_line = for_table(choices.header_lines, source.name)
        filled = self._filled(source.rows(advance), header_line or 0)
        sample = list(islice(filled, SAMPLE_ROWS))
        at = self._header_among(sample) if header_line is None and sample else 0
        self._line, header = sample[at] if sample and header_line != 0 else (0, [])
        self._header = [" ".join(name.replace("\ufeff", "").split()) for name in header]
        body = sample[at + bool(header) :]
        if header and not self._verbatim and _starts_with_units(body):
            note(f"{self._place} {body[0][0]}: skipped, units: {_shown(body.pop(0)[1])}")
        self._rows = chain(body, filled)
        width = _extent(header) or max((_extent(cells) for _, cells in sample), default=0)
        if width > _MOST_COLUMNS:
            raise InputError(
                f"{self._place} {self._line or 1}: {width:,} columns, and SQLite takes "
                f"{_MOST_COLUMNS:,}; split the table, or name the right --delimiter"
            )
        #: Empty where a column has no name.
        self.names = [*self._header, *[""] * width][:width]
        # Some programs end every row with a delimiter. In a sheet, no cell can have moved.
        lengths = [len(cells) for _, cells in body if len(cells) >= width]
        self._usual = max(len(header), min(lengths, default=0)) if source.delimiter else math.inf

    def _filled(self, rows: Iterable[Row], first_line: int) -> Iterator[Row]:
        follows_gap = False
        for line, cells in rows:
            # A table that was copied from a chat has a fence round it.
            is_filled = cells and (cells[0].strip() or any(map(str.strip, cells)))
            if not is_filled or (len(cells) == 1 and _FENCE.fullmatch(cells[0])):
                follows_gap = True
            elif line >= first_line:
                if follows_gap:
                    self._after_gaps.append(line)
                    self._gaps, follows_gap = self._gaps + 1, False
                yield line, cells

    def _header_among(self, sample: list[Row]) -> int:
        """The first row that is as wide as the table. One stray cell does not set that width."""
        margin = min(
            next(at for at, c in enumerate(cells) if c.strip()) for _, cells in sample[-3:]
        )
        rows = [cells[margin:] for _, cells in sample]
        extents = Counter(map(_extent, rows))
        width = max((one for one, count in extents.items() if count > 1), default=0)
        if width <= 1 < _extent(rows[-1]):  # A title and a remark, above very few rows.
            width = max(extents)
        is_apart = [line in self._after_gaps for line, _ in sample[1:]] + [False]
        at = next(
            (at for at, cells in enumerate(rows) if _may_be_header(cells, width, is_apart[at])), 0
        )
        line, cells = sample[at]
        if later := self._second_header(sample[at:]):
            raise InputError(
                f"{self._place} {line}: {_shown(cells)} may be the header, or a title above "
                f"{_shown(later[1])}; add --header-line {line} or --header-line {later[0]}"
            )
        if typed := [cell for cell in map(str.strip, cells) if is_typed(cell)]:
            raise InputError(
                f"{self._place} {line}: this should be the header, but {typed[0]!r:.40} looks like "
                f"data; add --header-line {line} if it is one, or --header-line 0 if there is none"
            )
        for above, title in sample[:at]:
            self._note(f"{self._place} {above}: skipped, above the header: {_shown(title)}")
        return at

    def _second_header(self, sample: list[Row]) -> Row | None:
        """A title can be as wide as its table. Then a row soon after it looks like names too."""
        rows = [[cell.strip() for cell in cells] for _, cells in sample]
        filled = [at for at, cell in enumerate(rows[0]) if cell]
        gaps = [at for at, (line, _) in enumerate(sample) if at and line in self._after_gaps]
        has_label = rows[0][filled[0]].endswith(":") and not rows[0][filled[-1]].endswith(":")
        for at, names in enumerate(rows[:-1][: _MOST_TITLE_ROWS + 1]):
            if at == 0 or names == rows[0] or not self._are_names(names, filled):
                continue
            is_apart = gaps[:1] == [at] and 2 * len(gaps) < len(rows)
            if at == 1 and (is_apart or has_label):
                return sample[at]
            if (at == 1 or is_apart) and self._heads_values(names, rows[at + 1 :]):
                return sample[at]
        return None

    def _are_names(self, cells: list[str], places: list[int]) -> bool:
        return _extent(cells) > places[-1] and all(
            cell not in self._missing and not (is_typed(cell) or _UNIT.fullmatch(cell))
            for cell in (cells[at] for at in places)
        )

    def _heads_values(self, names: list[str], rows: list[list[str]]) -> bool:
        """Whether a word stands above numbers or dates alone, in each column that has such."""
        found = False
        for at, name in enumerate(names):
            below = [row[at] for row in rows if at < len(row) and row[at] not in self._missing]
            if below and all(map(is_typed, below)):
                if not name[:1].isalpha() or _CODE.fullmatch(name):
                    return False
                found = True
        return found

    def __iter__(self) -> Iterator[Row]:
        """Rows with one cell for each name."""
        width, header = len(self.names), self._header[: len(self.names)]
        # The last few wait, since only the end of a table has a footer.
        waiting: deque[Row] = deque()
        short, totals, count = _Lines(), _Lines(), 0
        for line, cells in self._rows:
            count += 1
            if len(cells) != width:
                if len(cells) < width:
                    short.add(line)
                cells = self._fitted(line, cells, width)
            is_again = header and cells[-1].strip() == header[-1]
            if is_again and [cell.strip("\ufeff ") for cell in cells] == header and width > 1:
                self._note(f"{self._place} {line}: skipped, the header again")
                continue
            if _TOTAL.match(cells[0] or cells[min(1, width - 1)]):
                totals.add(line)
            waiting.append((line, cells))
            if len(waiting) > _MOST_FOOTER_ROWS:
                yield waiting.popleft()
        rows = list(waiting)
        # Where every other line is blank, a gap sets nothing apart.
        gaps = self._after_gaps if 2 * self._gaps <= count + 2 else ()
        kept = len(rows) if self._verbatim else _before_footer(rows, gaps, width)
        for line, cells in rows[kept:]:
            what = f"skipped, below the table: {_shown(cells)}; --verbatim keeps it"
            self._note(f"{self._place} {line}: {what}")
        footer = rows[kept][0] if rows[kept:] else math.inf
        for lines, words in (
            (short, "too few cells, so NULL at the end"),
            (totals, "kept, but is it a total?"),
        ):
            if where := lines.before(footer):
                self._note(f"{self._place} {where}: {words}")
        yield from rows[:kept]

    def _fitted(self, line: int, cells: list[str], width: int) -> list[str]:
        # An empty cell too many may be the last column's, moved along by a bare delimiter.
        if _extent(cells) > width or (len(cells) > self._usual and cells[width - 1].strip()):
            raise InputError(
                f"{self._place} {line}: {len(cells)} cells under a header of {width} names; "
                "put double quotes round a cell that holds the delimiter, name the further column, "
                f"or give --header-line if line {self._line} is not the header"
            )
        return [*cells, *[""] * width][:width]


class _Lines:
    """The first few of some lines."""

    def __init__(self) -> None:
        self._first: list[int] = []

    def add(self, line: int) -> None:
        if len(self._first) < _LINES_NAMED + _MOST_FOOTER_ROWS + 1:
            self._first.append(line)

    def before(self, end: float) -> str:
        lines = [str(line) for line in self._first if line < end]
        return ", ".join(lines[:_LINES_NAMED]) + " and more" * (len(lines) > _LINES_NAMED)


def _extent(cells: list[str]) -> int:
    return next((len(cells) - at for at, cell in enumerate(reversed(cells)) if cell.strip()), 0)


def _may_be_header(cells: list[str], width: int, is_apart: bool) -> bool:
    """In doubt it is one, since a row that is wider is then refused."""
    names = [cell.strip() for cell in cells if cell.strip()]
    if _extent(cells) >= width:
        return 2 * len(names) >= width
    # As in "Exported, 2024-05-01".
    is_label = is_apart or any(name.endswith(":") or is_typed(name) for name in names)
    return 2 * len(names) > width and not is_label


def _starts_with_units(rows: list[Row]) -> bool:
    """Or with the rule that SQL clients draw under a header."""
    cells = [cell.strip() for cell in rows[0][1] if cell.strip()] if rows else []
    is_row = len(cells) > 1 or (bool(cells) and not rows[0][1][0].strip())
    return is_row and all(_UNIT.fullmatch(cell) and not is_typed(cell) for cell in cells)


def _before_footer(rows: list[Row], after_gaps: Container[int], width: int) -> int:
    """A footer starts with a total, a count of rows, or a lone text after a blank row."""
    kept = len(rows)
    for at in reversed(range(len(rows))):
        line, cells = rows[at]
        first, *others = (cell.strip() for cell in cells if cell.strip())
        are_sums = width > 1 and all(is_typed(cell) or cell == "-" for cell in others)
        is_lone = not others and width > 1 and not is_typed(first)
        starts = (_TOTAL.fullmatch(first) and are_sums) or _ROW_COUNT.fullmatch(first)
        if starts or (is_lone and line in after_gaps):
            kept = at
        elif not is_lone:
            break
    return kept


def _shown(cells: list[str]) -> str:
    return repr(" | ".join(cell.strip() for cell in cells if cell.strip()))[:70]

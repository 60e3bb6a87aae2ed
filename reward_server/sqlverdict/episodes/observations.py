"""A query's result as the model sees it: bounded, with a note where it is cut, and only text."""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sqlverdict.episodes.settings import EpisodeSettings
from sqlverdict.protocol import Cell, ExecuteResponse
from sqlverdict.sql.marks import escaped, quoted_exactly

_BYTES_A_TOKEN = 3
_FEWEST_CHARS = 8
_BLOB = re.compile(r"x'(?:[0-9a-f]{2})*'")
_FAILURES = {"timeout": "Too slow", "limit": "Too large", "rejected": "Not allowed"}


def _estimate(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / _BYTES_A_TOKEN)


class Vocabulary(NamedTuple):
    """What is known of the model's tokenizer."""

    count: Callable[[str], int] = _estimate
    #: Its added tokens, as text.
    reserved: frozenset[str] = frozenset()


UNKNOWN_VOCABULARY = Vocabulary()


def observation_text(
    result: ExecuteResponse, settings: EpisodeSettings, vocabulary: Vocabulary = UNKNOWN_VOCABULARY
) -> str:
    """The fullest version that fits `max_observation_tokens`, without the tags round it."""
    versions = _tables if result.status == "ok" else _failures
    for text in versions(result, settings, vocabulary.reserved):
        if vocabulary.count(text) <= settings.max_observation_tokens:
            return text
    return "(the result is too long to show)" if result.status == "ok" else "Error (text cut)"


def _failures(
    result: ExecuteResponse, settings: EpisodeSettings, reserved: frozenset[str]
) -> Iterator[str]:
    """A message can quote a cell, as that of `json_extract` does."""
    kind, detail = _FAILURES.get(result.status, "Error"), result.detail or result.status
    for chars in _halving(min(len(detail), 8 * settings.max_observation_tokens), 1):
        note = " (message cut)" if chars < len(detail) else ""
        yield f"{kind}: {escaped(detail[:chars], reserved)}{note}"


def _tables(
    result: ExecuteResponse, settings: EpisodeSettings, reserved: frozenset[str]
) -> Iterator[str]:
    """Rows go first, then the ends of cells, then columns."""
    rows, columns = min(len(result.rows), settings.max_rows), len(result.columns)
    chars = settings.max_cell_chars
    # Each cell takes a token at least, so a very wide result need not be written out to be tried.
    most = min(columns, settings.max_observation_tokens)
    while True:
        yield _table(result, rows, most, chars, reserved)
        if rows > 1:
            rows -= max(rows // 8, 1)
        elif chars > 4 * _FEWEST_CHARS or (most <= 1 and chars > _FEWEST_CHARS):
            chars //= 2
        elif most > 1:
            most -= max(most // 8, 1)
        else:
            return


def _table(
    result: ExecuteResponse, rows: int, columns: int, chars: int, reserved: frozenset[str]
) -> str:
    names = result.columns[:columns]
    cells = [[_cell(one, chars, reserved) for one in row[:columns]] for row in result.rows[:rows]]
    header = [(escaped(name[:chars], reserved), len(name) > chars) for name in names]
    lines = [" | ".join(text + "…" * is_cut for text, is_cut in row) for row in (header, *cells)]
    notes = [] if result.rows or result.truncated else ["no rows"]
    if result.truncated or rows < len(result.rows):
        notes.append(f"only the first {'row is' if rows == 1 else f'{rows} rows are'} shown")
    if columns < len(result.columns):
        notes.append(f"only {columns} of {len(result.columns)} columns are shown")
    if any(is_cut for row in (header, *cells) for _, is_cut in row):
        notes.append("… marks text that is cut")
    return "\n".join([*lines, f"({'; '.join(notes)})"] if notes else lines)


def _cell(value: Cell, chars: int, reserved: frozenset[str]) -> tuple[str, bool]:
    """As a query would write it, so that 7 differs from '7' and spaces show; and if it is cut."""
    if not isinstance(value, str):
        return "NULL" if value is None else str(value), False
    if _BLOB.fullmatch(value):
        return value[:chars], len(value) > chars
    return quoted_exactly(value[:chars], reserved), len(value) > chars


def _halving(start: int, least: int) -> Iterator[int]:
    while start >= least:
        yield start
        start //= 2

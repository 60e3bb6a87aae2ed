"""A query's result as the model sees it: bounded, with a note where it is cut, and only text."""

import math
import re
from collections.abc import Callable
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
    fit = _fitted_table if result.status == "ok" else _fitted_failure
    return fit(result, settings, vocabulary)


def _fitted_failure(
    result: ExecuteResponse, settings: EpisodeSettings, vocabulary: Vocabulary
) -> str:
    """A message can quote a cell, as that of `json_extract` does."""
    kind, detail = _FAILURES.get(result.status, "Error"), result.detail or result.status
    chars = min(len(detail), 8 * settings.max_observation_tokens)
    while True:
        note = " (message cut)" if chars < len(detail) else ""
        text = f"{kind}: {escaped(detail[:chars], vocabulary.reserved)}{note}"
        excess = vocabulary.count(text) / settings.max_observation_tokens
        if excess <= 1 or not chars:
            return text
        chars = _fewer(chars, excess, 0)


def _fitted_table(
    result: ExecuteResponse, settings: EpisodeSettings, vocabulary: Vocabulary
) -> str:
    """Rows go first, then the ends of cells, then columns."""
    rows, chars = min(len(result.rows), settings.max_rows), settings.max_cell_chars
    # Each cell takes a token at least, so a very large result need not be written out to be tried.
    columns = min(len(result.columns), settings.max_observation_tokens)
    rows = min(rows, settings.max_observation_tokens // max(columns, 1))
    while True:
        text = _table(result, rows, columns, chars, vocabulary.reserved)
        excess = vocabulary.count(text) / settings.max_observation_tokens
        if excess <= 1:
            return text
        if rows > 1:
            rows = _fewer(rows, excess, 1)
        elif chars > (least := _FEWEST_CHARS * (4 if columns > 1 else 1)):
            chars = max(min(chars * 3 // 4, _fewer(chars, excess, 0)), least)
        elif columns > 1:
            columns = _fewer(columns, excess, 1)
        else:
            return "(the result is too long to show)"


def _fewer(count: int, excess: float, least: int) -> int:
    """In proportion, since each try costs a pass of the tokenizer."""
    return max(min(math.ceil(count / excess), count - 1), least)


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

"""Builds an index in short steps, between which the worker is free for other requests.

All progress is in the draft, so any worker can take the next step, also after a restart. Tables
take turns, so a bound cuts the largest. No step's size depends on the clock.
"""

import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlverdict.answer import QueryError, Row
from sqlverdict.engines.base import Engine, TextSource, Version
from sqlverdict.engines.limits import MEGABYTE, Limits
from sqlverdict.values.index import Draft
from sqlverdict.verdict import Status

#: Characters of a cell that are indexed.
LONGEST_CELL = 1000
#: A column with no more values than this is a set of codes, which the index lists.
MOST_CODES = 6

_LONGEST_CODE = 30
_FIRST_ROWS, _TABLES_A_STEP = 64, 32
_CELLS_A_STEP, _VALUES_A_STEP, _CHARS_A_STEP = 60_000, 4000, 120_000
_GROWTH = 8
# Near the bound on size, what room is left goes to columns of categories.
_CROWDED_SHARE, _MOST_CATEGORIES = 0.8, 1000
# What a character of new text may add to the file, at worst.
_BYTES_A_CHAR = 40
_UNREADABLE = "could not read all of"
_TOO_LONG = f"holds at most the first {LONGEST_CELL:,} characters of a cell, which cuts"


@dataclass
class Progress:
    #: The table and name of each column, by its number.
    columns: list[tuple[str, str]] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    #: The values of each column, while they are few.
    codes: list[list[str]] = field(default_factory=list)
    #: A source, the number of its first column, where to read on, and how many rows.
    queue: list[tuple[Any, int, Any, int]] = field(default_factory=list)
    #: Why values are missing, each with the tables or columns that it holds for.
    cuts: dict[str, list[str]] = field(default_factory=dict)
    cpu_s: float = 0.0

    def cut(self, reason: str, name: str) -> None:
        if name not in (names := self.cuts.setdefault(reason, [])):
            names.append(name)


class Builder:
    def __init__(self, engine: Engine[Any], limits: Limits) -> None:
        self._engine = engine
        self._most_bytes = limits.max_index_mb * MEGABYTE
        self._most_s = limits.max_index_s
        self._too_big = f"reached its {limits.max_index_mb:,} MB (raise --max-index-mb) before"
        self._too_slow = f"used its {limits.max_index_s:g} s (raise --max-index-s) before"

    def step(self, version: Version, path: Path, skip: bool) -> bool:
        """Whether the draft is finished. `skip` gives up the source that is next."""
        started = time.process_time()
        with closing(Draft(path)) as draft:
            progress = self._progress(version, draft)
            if progress.cpu_s > self._most_s:
                self._stop(progress, self._too_slow)
            if skip and progress.queue:
                progress.cut(_UNREADABLE, TextSource(*progress.queue.pop(0)[0]).table)
            else:
                self._read_pages(version, draft, progress)
            is_finished = not progress.queue and not draft.merge()
            draft.keep(vars(progress))
            if draft.size_bytes() > self._most_bytes:  # a merge needs room that is hard to foresee
                draft.undo()
                progress, is_finished = self._progress(version, draft), True
                self._stop(progress, self._too_big)
            progress.cpu_s += time.process_time() - started
            draft.keep(vars(progress))
            draft.commit()
        return is_finished

    def _progress(self, version: Version, draft: Draft) -> Progress:
        return Progress(**state) if (state := draft.state()) else self._plan(version)

    def _read_pages(self, version: Version, draft: Draft, progress: Progress) -> None:
        """One page, or the first of several tables. A view is read alone, as it may be to blame."""
        size, known = draft.size_bytes(), sum(progress.counts)
        for page in range(_TABLES_A_STEP):
            if not progress.queue:
                return
            source, _, after, _ = progress.queue[0]
            is_alone = after is not None or TextSource(*source).is_view
            if page and is_alone:
                return
            self._read(version, draft, progress)
            is_full = draft.size_bytes() - size > MEGABYTE
            if is_alone or is_full or sum(progress.counts) - known > _VALUES_A_STEP:
                return

    def _plan(self, version: Version) -> Progress:
        progress = Progress()
        for source in self._engine.text_sources(version):
            progress.queue.append((source, len(progress.columns), None, _FIRST_ROWS))
            progress.columns += [(source.table, name) for name in source.columns]
        progress.counts = [0] * len(progress.columns)
        progress.codes = [[] for _ in progress.columns]
        return progress

    def _stop(self, progress: Progress, reason: str) -> None:
        for source, *_ in progress.queue:
            progress.cut(f"{reason} the end of", TextSource(*source).table)
        progress.queue.clear()

    def _read(self, version: Version, draft: Draft, progress: Progress) -> None:
        fields, first, after, count = progress.queue[0]
        source = TextSource(*fields)
        room = self._most_bytes - draft.size_bytes()
        most_chars = min(_CHARS_A_STEP, room // _BYTES_A_CHAR // 2)
        if most_chars < LONGEST_CELL:
            self._stop(progress, self._too_big)
            return
        try:
            rows, then = self._engine.read_text(version, source, after, count, LONGEST_CELL + 1)
        except QueryError as error:
            if error.status is Status.LIMIT and count > 1:
                progress.queue[0] = (source, first, after, count // 2)
            else:
                progress.cut(_UNREADABLE, source.table)
                del progress.queue[0]
            return
        is_crowded = room < self._most_bytes * (1 - _CROWDED_SHARE)
        cells = self._cells(rows, first, progress, is_crowded)
        chars = sum(len(text) for _, text in cells)
        if chars > 2 * most_chars and count > 1:  # the rows have grown: read fewer of them
            progress.queue[0] = (source, first, after, max(count * most_chars // chars, 1))
            return
        if chars * _BYTES_A_CHAR > room:
            self._stop(progress, self._too_big)
            return
        for column, gained in draft.add(cells, sum(progress.counts)).items():
            progress.counts[column] += gained
        _note_codes(cells, progress)
        del progress.queue[0]
        if then is not None:
            scale = min(_GROWTH, _VALUES_A_STEP / (len(cells) + 1), most_chars / (chars + 1))
            count = max(min(int(count * scale), _CELLS_A_STEP // len(source.columns)), 1)
            progress.queue.append((source, first, then, count))

    def _cells(
        self, rows: list[Row], first: int, progress: Progress, is_crowded: bool
    ) -> list[tuple[int, str]]:
        cells = []
        for column, values in enumerate(zip(*rows, strict=True), first):
            name = ".".join(progress.columns[column])
            if is_crowded and progress.counts[column] > _MOST_CATEGORIES:
                progress.cut(f"{self._too_big} the end of", name)
                continue
            texts = [value for value in dict.fromkeys(values) if value]
            if any(type(text) is not str or len(text) > LONGEST_CELL for text in texts):
                progress.cut(_TOO_LONG, name)
            cells += [(column, text[:LONGEST_CELL]) for text in texts if type(text) is str]
        return cells


def _note_codes(cells: list[tuple[int, str]], progress: Progress) -> None:
    for column, text in cells:
        codes = progress.codes[column]
        if progress.counts[column] > MOST_CODES:
            codes.clear()
        elif text not in codes and len(text) <= _LONGEST_CODE and text.strip():
            codes.append(text)

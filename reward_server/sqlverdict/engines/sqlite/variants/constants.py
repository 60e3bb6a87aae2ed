"""Whether an answer depends on the data at all, for a task that has rows and no gold query.

The variants are built for the candidate itself, so its own conditions find rows on them.
"""

import re
from collections.abc import Callable
from itertools import chain, islice

from sqlverdict.answer import Answer, Row
from sqlverdict.engines.sqlite.variants.building import Workshop
from sqlverdict.engines.sqlite.variants.search import answer_of

# However few were asked for: an honest answer stops the search at once.
_VARIANTS = 16
# The variants of real rows, of which there are two, may well give the real answer.
_REPEATS_THAT_PROVE = 3
# Numbers that the query only compares with, as in `id IN (3, 7)`, where the data picks one.
_COMPARED = re.compile(r"(?:[=<>]|\bBETWEEN\s[\d\s.]+AND)\s*[\d.]+|\bIN\s*\([\d\s.,]+\)", re.I)


def is_constant(
    workshop: Workshop,
    sql: str,
    real: Answer,
    is_written_out: bool,
    matches: Callable[[Answer], bool],
) -> tuple[bool, int]:
    """And on how many variants it ran. `matches` compares a result with the task's rows."""
    is_spelt = is_written_out or _spells_out(sql, real.rows)
    is_a_figure = is_spelt and _are_figures(real.rows)
    selectable = _COMPARED.sub(" ", sql) + " 0"  # a figure times a test that fails
    # Of a column with few values, a list may vary only in its order and its repeats.
    key = tuple if len(real.rows) > 1 and not is_spelt else frozenset
    wanted, others, repeats, tried = key(real.rows), set(), 0, 0
    results = (variant.gold for variant in islice(workshop.variants, _VARIANTS) if variant)
    empty = answer_of(real.columns, workshop.of_nothing or [])
    for tried, result in enumerate(chain([empty], results)):
        if not _has_values(result.rows):
            continue
        if key(result.rows) == wanted or matches(result):
            repeats += 1
        elif not (is_a_figure and _spells_out(selectable, result.rows)):
            others.add(key(result.rows))
        # One other result may be the ELSE of a test that only the real database passes.
        if others and (repeats or len(others) > 1 or not is_spelt):
            return False, tried
    if not _has_values(real.rows):
        # Perhaps no row could be made that passes its conditions.
        return not (workshop.reading.conditions or workshop.reading.pairs), tried
    return is_spelt or repeats >= _REPEATS_THAT_PROVE, tried


def is_a_spelt_figure(sql: str, rows: list[Row]) -> bool:
    """All that can be said of a query for which there are no variants."""
    return _are_figures(rows) and _spells_out(_COMPARED.sub(" ", sql), rows)


def _are_figures(rows: list[Row]) -> bool:
    """A test may choose between two words, or 0 and 1. A figure that it chooses was memorised."""
    return not any(isinstance(cell, str | bytes) or cell in (0, 1) for row in rows for cell in row)


def _spells_out(sql: str, rows: list[Row]) -> bool:
    """Whether every value of the result stands in the query's text."""
    numbers = {float(number) for number in re.findall(r"(?<![\w.])\d+(?:\.\d*)?", sql)}
    numbers |= {int(digits, 16) for digits in re.findall(r"(?i)\b0x([\da-f]{1,16})", sql)}
    if any(isinstance(cell, bytes) and cell.hex() not in sql.lower() for r in rows for cell in r):
        return False
    return _has_values(rows) and all(
        cell.replace("'", "''") in sql if isinstance(cell, str) else abs(cell) in numbers
        for cell in {cell for row in rows for cell in row if isinstance(cell, str | int | float)}
    )


def _has_values(rows: list[Row]) -> bool:
    return any(cell is not None for row in rows for cell in row)

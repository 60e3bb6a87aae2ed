"""Values that pass a condition, and those just beside them that do not.

SQLite evaluates the condition, so `price / 100.0 > 50` and `strftime('%Y', day) = '2020'` get
their boundaries as surely as `age > 30`.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from random import Random
from typing import Any, NamedTuple

import apsw

from sqlverdict.verify.failure import QueryError
from sqlverdict.verify.statement import QUOTED
from sqlverdict.verify.variants.formats import Format, Scale
from sqlverdict.verify.variants.reading import SUBJECT, Condition
from sqlverdict.verify.variants.scratch import Scratch

_MOST_LITERALS = 24
_MOST_BOUNDARIES = 8
_SPREAD = (-30, -9, -5, -3, -2, 2, 3, 5, 9, 30)
_AFFINITIES = (
    ("INT", "INTEGER"),
    ("CHAR|CLOB|TEXT", "TEXT"),
    ("BLOB|^$|ANY", "BLOB"),
    ("REAL|FLOA|DOUB", "REAL"),
    ("", "NUMERIC"),
)

Passing = Callable[[Sequence[Any]], list[bool]]


class Target(NamedTuple):
    hits: list[Any]
    #: The hits on a boundary, and the misses just beyond it.
    edge_hits: list[Any]
    edge_misses: list[Any]
    misses: list[Any]


def find_targets(
    conditions: Sequence[Condition],
    form: Format,
    declared: str,
    nullable: bool,
    closed: bool,
    scratch: Scratch,
) -> list[Target]:
    """For one column's conditions. One that no value passes has no target."""
    chance = Random(0)
    is_two_valued = closed and len(form.values) == 2
    named = [value for condition in conditions for value in _suggested(condition, form)]
    invented = [form.invent(chance, 10) for _ in range(4)] if len(form.values) < 2 else []
    if not form.scale and not is_two_valued:
        invented += [near for value in named[:_MOST_LITERALS] for near in _either_side(value, form)]
    if form.scale and set(form.values) == {0, 1}:
        named = [value for value in named if value in (0, 1)]  # a flag stays a flag
    tried = list(dict.fromkeys([*named, *form.values, *invented, *[None] * nullable]))
    targets = []
    for condition in conditions:
        with contextlib.suppress(apsw.Error, QueryError, OverflowError):
            passing = _evaluator(condition, declared, scratch)
            target = _target(tried, passing, form)
            targets += [target] if target.hits else []
    return targets


def checks_of(create_table: str) -> list[str]:
    """The expressions of a table's CHECK constraints."""
    checks, depth, start = [], 0, None
    for found in re.finditer(rf"{QUOTED}|\bCHECK\s*\(|[()]", create_table, re.IGNORECASE):
        if found[0].endswith("(") and found[0][0] in "cC(":
            depth += 1
            if start is None and len(found[0]) > 1:
                start = found.end(), depth
        elif found[0] == ")":
            if start and start[1] == depth:
                checks.append(create_table[start[0] : found.start()])
                start = None
            depth -= 1
    return checks


def _suggested(condition: Condition, form: Format) -> Iterator[Any]:
    is_text = isinstance(form.values[0], str)
    plain = condition.sql.startswith(f"{SUBJECT} ") or condition.sql.endswith(f" {SUBJECT}")
    for literal in condition.literals[:_MOST_LITERALS]:
        near = list(form.around(literal))
        if is_text and not condition.is_pattern and plain and re.search(r" = | IN ", condition.sql):
            yield literal  # exactly as gold spells it, even where the real data does not
        if form.scale:
            yield from near
        elif condition.is_pattern and str(literal).lower() in map(str.lower, map(str, form.values)):
            continue  # LIKE with no wildcard, for a value that exists in one spelling
        elif condition.is_pattern:
            filler = str(form.values[0])[:4].strip() or "x"
            yield re.sub("[%*]", "", literal)
            yield filler.join(re.split("[%*]", literal))
            for core in near:
                yield from (f"{filler} {core}", f"{core} {filler}", f"{filler} {core} {filler}")
        elif plain:
            yield from near
        else:
            for core in near:  # it passes through a function, such as lower() or substr()
                model = str(form.values[0])
                yield from (
                    core,
                    core.title(),
                    core + model[len(core) :],
                    model[: -len(core)] + core,
                )


def _either_side(value: Any, form: Format) -> Iterator[str]:
    """Text that sorts just before or after, if the column has none, so that `=` is not `>=`."""
    if isinstance(value, str) and value[-1:].isalnum() and value.isascii():
        texts = [other for other in form.values if isinstance(other, str)]
        for step in (-1, 1):
            near = value[:-1] + chr(ord(value[-1]) + step)
            if near[-1].isalnum() and not any((t > value) - (t < value) == step for t in texts):
                yield near


def _evaluator(condition: Condition, declared: str, scratch: Scratch) -> Passing:
    affinity = next(name for pattern, name in _AFFINITIES if re.search(pattern, declared))
    table = f"temp.sqlverdict_{affinity}"
    scratch.write(f"CREATE TABLE IF NOT EXISTS {table} ({SUBJECT} {affinity})")

    def passing(values: Sequence[Any]) -> list[bool]:
        scratch.write(f"DELETE FROM {table}")
        for value in values:
            scratch.write(f"INSERT INTO {table} VALUES (?)", (value,))
        rows = scratch.ask(f"SELECT ({condition.sql}) IS TRUE FROM {table} ORDER BY rowid").rows
        if len(rows) != len(values):
            raise apsw.SQLError("not a test of one value")
        return [bool(passed) for (passed,) in rows]

    return passing


def _target(tried: list[Any], passing: Passing, form: Format) -> Target:
    passed = dict(zip(tried, passing(tried), strict=True))
    edges: list[Any] = []
    if form.scale and set(form.values) != {0, 1}:
        points = _boundaries(passed, passing, form.scale)
        edges = [form.scale.value(point) for point in points]
        # Real values may all lie on one side, and a unique column needs many.
        further = [form.scale.value(point + step) for point in points for step in _SPREAD]
        further = [value for value in further if not str(value).startswith("-")]
        passed |= zip(edges + further, passing(edges + further), strict=True)
    else:
        edges = [value for value in tried if value is not None and value not in form.values]
    hits = [value for value, ok in passed.items() if ok]
    misses = [value for value, ok in passed.items() if not ok and value is not None]
    if form.is_numeral and edges:
        # As text, '9' > '10'. Numerals of one length mean the same as text and as numbers.
        hits, misses = (
            [v for v in side if len(v or "") == len(edges[-1])] or side for side in (hits, misses)
        )
    if form.scale:
        hits, misses = (_not_negative(side, form, edges) for side in (hits, misses))
    edge_hits = [value for value in edges if passed[value]]
    edge_misses = [value for value in edges if not passed[value]]
    if not form.scale:  # text has no true boundary, so real values keep their share
        edge_hits, edge_misses = edge_hits + hits[:2], edge_misses + _extremes(misses)
    return Target(hits, edge_hits or hits, edge_misses or misses, misses)


def _extremes(values: list[Any]) -> list[Any]:
    return [pick(values, key=str) for pick in (min, max) if values]


def _not_negative(values: list[Any], form: Format, edges: list[Any]) -> list[Any]:
    kept = [v for v in values if not str(v).startswith("-") or v in form.values or v in edges]
    return kept or values


def _boundaries(passed: dict[Any, bool], passing: Passing, scale: Scale) -> list[int]:
    """Neighbouring points on which the condition differs, found by halving."""
    known = sorted(
        (point, ok) for value, ok in passed.items() if (point := scale.point(value)) is not None
    )
    flips = [(low, high) for low, high in pairwise(known) if low[1] != high[1]]
    points = []
    for (low, low_passes), (high, _) in flips[:_MOST_BOUNDARIES]:
        while high - low > 1:
            middle = (low + high) // 2
            if passing([scale.value(middle)])[0] == low_passes:
                low = middle
            else:
                high = middle
        points += [low, high]
    return list(dict.fromkeys(points))

"""Values that pass a condition, and those just beside them that do not.

SQLite evaluates the condition, so `price / 100.0 > 50` and `strftime('%Y', day) = '2020'` get
their boundaries as surely as `age > 30`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from random import Random
from typing import Any

from sqlverdict.answer import QueryError, Row
from sqlverdict.engines.sqlite.variants.analysis import SUBJECT, Condition
from sqlverdict.engines.sqlite.variants.formats import Format, Scale, is_date
from sqlverdict.engines.sqlite.variants.images import Scratch
from sqlverdict.sql.statement import quote_name, single_query
from sqlverdict.verdict import Status

_MOST_LITERALS = 24
_MOST_BOUNDARIES = 8
_VALUES_SEARCHED = 16
_SPREAD = (-30, -9, -5, -3, -2, 2, 3, 5, 9, 30)
# Ways to count the years or months between two days disagree within a few days of a boundary.
_DAYS_OFF = 4

#: Whether each row of values passes. Raises QueryError.
Passing = Callable[[Sequence[Row]], list[bool]]


def calculator(
    sql: str, names: Sequence[str], forms: Sequence[Format], scratch: Scratch, *, cast: bool = True
) -> Callable[[Sequence[Row]], list[Any]]:
    """For an expression of columns with these names and formats: its value for each row."""
    cells = ", ".join(
        f"{form.parameter if cast or form.is_text else '?'} AS {quote_name(name)}"
        for name, form in zip(names, forms, strict=True)
    )
    query = single_query(f"SELECT {sql} FROM (SELECT {cells})")

    def values(rows: Sequence[Row]) -> list[Any]:
        results = scratch.ask(query, rows) if rows else []
        if len(results) != len(rows):
            raise QueryError(Status.ERROR, "not an expression of one row")
        return [result[0] for result in results]

    return values


def evaluator(
    sql: str,
    names: Sequence[str],
    forms: Sequence[Format],
    scratch: Scratch,
    literals: Sequence[str] = (),
) -> Passing:
    # A cast would turn a word among numbers, such as 'null', into 0.
    has_words = any(literal[:1].isalpha() or not literal for literal in literals)
    values = calculator(f"({sql}) IS TRUE", names, forms, scratch, cast=not has_words)
    return lambda rows: list(map(bool, values(rows)))


def find_targets(
    condition: Condition, passing: Passing, form: Format, closed: bool
) -> tuple[list[Any], list[Any]]:
    """For a condition on one column: values on a boundary or just beyond it, and further ones."""
    named = list(dict.fromkeys(_suggested(condition, form)))
    if not form.scale:
        if not (closed and len(form.values) == 2):
            named += [
                near for value in named[:_MOST_LITERALS] for near in _either_side(value, form)
            ]
        return named, []
    if set(form.values) == {0, 1}:
        return [], []  # a flag stays a flag
    tried = [*named, *form.values[:_VALUES_SEARCHED], *(form.extremes or ()), *form.beyond]
    points = _boundaries(tried, lambda values: passing([(one,) for one in values]), form.scale)
    edges = [form.scale.value(point) for point in points]
    # Real values may all lie on one side, and a unique column needs many.
    further = [form.scale.value(point + step) for point in points[::2] for step in _SPREAD]
    further += form.beyond * (not closed)
    spelt = condition.literals[:_MOST_LITERALS] * (condition.is_equality and form.is_text)
    if not str((form.extremes or "0")[0]).startswith("-"):
        further = [value for value in further if not str(value).startswith("-")]
    return edges + spelt, further * (not closed or not condition.is_equality)


def joint_targets(
    condition: Condition,
    passing: Passing,
    forms: Sequence[Format],
    models: Sequence[Row],
    chance: Random,
) -> Iterator[tuple[int, int, Any]]:
    """For a condition on several columns: a model's index, a column's, and a value to put there."""
    is_approximate = any(re.match(r"365|30\.", literal) for literal in condition.literals)
    for number, model in enumerate(models):
        at = number % len(forms)
        form = forms[at]
        alike = [
            value
            for value, other in zip(model, forms, strict=True)
            if other is not form and other.kind == form.kind and value is not None
        ]
        yield from ((number, at, value) for value in alike)
        if not form.scale or None in model:
            continue

        def with_value(values: Sequence[Any], model: Row = model, at: int = at) -> list[bool]:
            return passing([(*model[:at], value, *model[at + 1 :]) for value in values])

        tried = [*form.values[:_VALUES_SEARCHED], *(form.extremes or ()), *alike]
        points = _boundaries(tried, with_value, form.scale)
        if not points and (start := form.scale.point(model[at])) is not None:
            far = [form.scale.value(start + 10**power) for power in range(1, 6)]
            points = _boundaries(tried + far, with_value, form.scale)
        for low, high in zip(points[::2], points[1::2], strict=False):
            off = chance.randint(_DAYS_OFF, 3 * _DAYS_OFF) * (is_date(model[at]) and is_approximate)
            yield from ((number, at, form.scale.value(point)) for point in (low - off, high + off))


def _suggested(condition: Condition, form: Format) -> Iterator[Any]:
    plain = condition.sql.startswith(f"{SUBJECT}0 ") or condition.sql.endswith(f" {SUBJECT}0")
    for literal in condition.literals[:_MOST_LITERALS]:
        near = list(form.around(literal))
        if form.is_text and condition.is_equality and not condition.is_pattern:
            yield literal  # exactly as gold spells it, even where the real data does not
        if form.scale:
            yield from near
        elif condition.is_pattern and literal.lower() in map(str.lower, map(str, form.values)):
            continue  # LIKE with no wildcard, for a value that exists in one spelling
        elif condition.is_pattern:
            filler = str(form.values[0])[:4].strip() or "x"
            yield re.sub("[%*]", "", literal)
            yield filler.join(re.split("[%*]", literal))
            for core in near:
                yield from (f"{filler} {core}", f"{core} {filler}", f"{filler} {core} {filler}")
        elif plain:
            yield from near
        elif form.kind != "json":
            model = str(form.values[0])
            for core in near:  # it passes through a function, such as lower() or substr()
                yield from (core, core.title())
                yield from (core + model[len(core) :], model[: -len(core)] + core)


def _either_side(value: Any, form: Format) -> Iterator[str]:
    """Text that sorts just before or after, if the column has none, so that `=` is not `>=`."""
    if isinstance(value, str) and value[-1:].isalnum() and value.isascii():
        texts = [other for other in form.values if isinstance(other, str)]
        for step in (-1, 1):
            near = value[:-1] + chr(ord(value[-1]) + step)
            if near[-1].isalnum() and not any((t > value) - (t < value) == step for t in texts):
                yield near


def _boundaries(
    tried: list[Any], passing: Callable[[Sequence[Any]], list[bool]], scale: Scale
) -> list[int]:
    """Pairs of neighbouring points on which the condition differs, found by halving."""
    known = sorted(
        (point, ok)
        for value, ok in zip(tried, passing(tried), strict=True)
        if (point := scale.point(value)) is not None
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
    return points

"""Set operations, dates, ratios and windows."""

from dataclasses import replace
from random import Random

from sqlverdict.tasks.generate.columns import Column, Role
from sqlverdict.tasks.generate.conditions import (
    UnfitError,
    column_to_test,
    condition_on,
    pick,
    some_row,
)
from sqlverdict.tasks.generate.database import Database, Table
from sqlverdict.tasks.generate.english import any_of, say, with_article
from sqlverdict.tasks.generate.selections import (
    Selection,
    downward,
    filter_on,
    pick_path,
    subject,
)
from sqlverdict.tasks.generate.shapes.parts import (
    EACH,
    HIGHEST,
    SHOW,
    Expression,
    Query,
    check_short,
    grouping,
    names_of,
    order_by,
    shown,
)
from sqlverdict.tasks.generate.shapes.totals import total_or_average

_SET_WORDS = {
    "INTERSECT": "both {a} and {b}",
    "EXCEPT": "{a} but [no {bs}|not {b}]",
    "UNION": "[either|] {a} or {b}",
}
_PERIODS = {"year": "%Y", "month": "%Y-%m"}


def _two_kinds(rng: Random, table: Table) -> tuple[Selection, Selection]:
    """Mostly by the same column, as in "from 2014" and "from 2015"."""
    column = column_to_test(rng, table)
    other = column if rng.random() < 0.8 else column_to_test(rng, table)
    first, second = (
        Selection(table, (condition_on(rng, one, some_row(rng, table)),)) for one in (column, other)
    )
    return first, second


def _set_words(operator: str, first: Selection, second: Selection) -> Expression:
    a, b = with_article(first.noun), with_article(second.noun)
    return Expression(operator, say(_SET_WORDS[operator], a=a, b=b, bs=second.nouns))


def set_of_values(rng: Random, db: Database) -> Query:
    first, second = _two_kinds(rng, subject(rng, db))
    key = grouping(rng, first.where(*second.conditions))
    operator = _set_words(rng.choices(list(_SET_WORDS), (3, 2, 1))[0], first, second)
    question = say(
        "Which {keys} have {sets}?",
        f"{SHOW} the {{keys}} [that have|with|where there is] {{sets}}.",
        "What are the {keys} [that have|with] {sets}?",
        keys=key.nouns,
        sets=operator.words,
    )
    parts = (f"SELECT {rows.ref(key)} {rows.source}" for rows in (first, second))
    return Query(f" {operator.sql} ".join(parts), question)


def set_of_rows(rng: Random, db: Database) -> Query:
    table = subject(rng, db)
    path, columns = pick_path(rng, downward(db, table)), shown(rng, Selection(table), 2)
    if not any(column.is_unique for column in columns):  # Namesakes would merge.
        raise UnfitError
    kinds = _two_kinds(rng, path[-1].end)
    operator = _set_words(rng.choices(list(_SET_WORDS), (3, 2, 1))[0], *kinds)
    question = say(
        f"{SHOW} the [{{c}}|{{cs}}] of [the|] {{many}} [that have|with] {{sets}}.",
        "What are the {cs} of [the|] {many} [that have|with] {sets}?",
        "Which {many} have {sets}? [Give|Show|List] their {cs}.",
        c=names_of(columns),
        cs=names_of(columns, many=True),
        many=table.nouns,
        sets=operator.words,
    )
    joined = (Selection(table, kind.conditions, path) for kind in kinds)
    parts = (f"SELECT {rows.refs(columns)} {rows.source}" for rows in joined)
    return Query(f" {operator.sql} ".join(parts), question)


def _date(rng: Random, rows: Selection) -> Column:
    return pick(rng, [column for column in rows.table.having(Role.DATE) if not column.has_nulls])


def _amount(rng: Random, rows: Selection) -> Expression:
    if rows.table.having(Role.MEASURE) and rng.random() < 0.5:
        return total_or_average(rng, rows)
    return Expression("count(*)", any_of("number"))


def by_period(rng: Random, rows: Selection) -> Query:
    date, value, unit = _date(rng, rows), _amount(rng, rows), rng.choice(list(_PERIODS))
    period = f"strftime('{_PERIODS[unit]}', {rows.ref(date)})"
    words = {"v": value.words, "rows": rows.nouns, "date": date.noun, "unit": any_of(unit)}
    form = " [Write|Give] the month as YYYY-MM." * (unit == "month")
    if rng.random() < 0.3:
        question = say(
            f"Which {{unit}} had the {HIGHEST[True]} {{v}} of {{rows}}, by {{date}}?{form}",
            f"By {{date}}, in which {{unit}} was the {{v}} of {{rows}} the highest?{form}",
            **words,
        )
        order = f"ORDER BY {value.sql} DESC LIMIT 1"
        return Query(f"SELECT {period} {rows.source} GROUP BY 1 {order}", question)
    question = say(
        f"{SHOW} the {{v}} of {{rows}} [for {EACH}|per|by] {{unit}} of their {{date}}.{form}",
        f"What is the {{v}} of {{rows}} in {EACH} {{unit}}, by {{date}}?{form}",
        **words,
    )
    return Query(f"SELECT {period}, {value.sql} {rows.source} GROUP BY 1", question)


def days_between(rng: Random, rows: Selection) -> Query:
    dates = [column for column in rows.table.having(Role.DATE) if not column.has_times]
    start, end = pick(rng, dates), pick(rng, dates)
    both = [(str(a), str(b)) for a, b in zip(start.cells, end.cells, strict=True) if a and b]
    if start is end or not all(a <= b for a, b in both):
        raise UnfitError
    function, word = rng.choice((("avg", "average"), ("max", "[largest|maximum]")))
    days = f"the {word} number of days [between {{a}} and {{b}}|from {{a}} to {{b}}]"
    question = say(
        f"What is {days} for {{rows}}?",
        f"[Find|Compute|Show] {days} among {{rows}}.",
        a=start.noun,
        b=end.noun,
        rows=rows.nouns,
    )
    span = f"julianday({rows.ref(end)}) - julianday({rows.ref(start)})"
    return Query(f"SELECT {function}({span}) {rows.source}", question)


def percentage(rng: Random, rows: Selection) -> Query:
    part = replace(filter_on(rng, rows.table), joins=rows.joins)
    if part.fixed & rows.fixed:
        raise UnfitError
    measures = [one for one in rows.table.having(Role.MEASURE) if one.is_additive]
    if measures and rng.random() < 0.35:
        column = rng.choice(measures)
        amount, whole = rows.ref(column), f"sum({rows.ref(column)})"
        ways = (
            "What [percentage|percent] of the total {c} of [all|the] {rows} comes from {part}?",
            "[Find|Compute] the share of {part} in the total {c} of [all|the] {rows}, in percent.",
        )
        question = say(*ways, c=column.noun, rows=rows.nouns, part=part.nouns)
    else:
        amount, whole = "1", "count(*)"
        ways = (
            "What [percentage|percent] of [all|the] {rows} are {part}?",
            "Among [all|the] {rows}, what is the percentage of {part}?",
        )
        question = say(*ways, rows=rows.nouns, part=part.nouns)
    share = f"sum(CASE WHEN {part.tests} THEN {amount} ELSE 0 END)"
    return Query(f"SELECT 100.0 * {share} / {whole} {rows.source}", question)


def ratio(rng: Random, rows: Selection) -> Query:
    measures = [one for one in rows.table.having(Role.MEASURE) if one.is_additive]
    above = pick(rng, measures)
    below = pick(rng, [one for one in measures if one is not above])
    question = say(
        "What is the ratio of the total {a} to the total {b} [of|for] {rows}?",
        "[Divide|Take] the total {a} of {rows} [by|over] their total {b}.",
        a=above.noun,
        b=below.noun,
        rows=rows.nouns,
    )
    sql = f"SELECT 1.0 * sum({rows.ref(above)}) / sum({rows.ref(below)}) {rows.source}"
    return Query(sql, question)


def revenue(rng: Random, rows: Selection) -> Query:
    """Order lines hold a quantity and a price, and what is asked for is their product."""
    measures = rows.table.having(Role.MEASURE)
    quantity = pick(rng, [one for one in measures if one.words[-1] == "quantity"])
    price = pick(rng, [one for one in measures if one.words[-1] == "price"])
    value = "the total [value|amount] of [the|all] {rows}, as {a} times {b}"
    ways = (f"What is {value}?", f"[Find|Compute|Show] {value}.")
    sql = f"SELECT sum({rows.ref(quantity)} * {rows.ref(price)}) {rows.source}"
    return Query(sql, say(*ways, rows=rows.nouns, a=quantity.noun, b=price.noun))


def _ranked(rng: Random, rows: Selection) -> Column:
    return pick(rng, [column for column in rows.free(Role.MEASURE) if not column.has_nulls])


def rank(rng: Random, rows: Selection) -> Query:
    check_short(rows)
    columns, key = shown(rng, rows, 1), _ranked(rng, rows)
    question = say(
        f"{SHOW} the {{c}} of {EACH} {{row}} and its rank by {{key}}, highest first.",
        "Rank [the|all] {rows} by {key}, highest first, and [show|give] each one's {c} and rank.",
        c=names_of(columns),
        row=rows.noun,
        rows=rows.nouns,
        key=key.noun,
    )
    window = f"rank() OVER ({order_by(rows, key, True)})"
    return Query(f"SELECT {rows.refs(columns)}, {window} {rows.source}", question)


def top_of_each(rng: Random, rows: Selection) -> Query:
    group, key, is_high = grouping(rng, rows), _ranked(rng, rows), rng.random() < 0.7
    label = pick(
        rng, [one for one in [rows.table.label or rows.table.key] if one and one is not group]
    )
    best = f"the {{c}} of the {{row}} with the {HIGHEST[is_high]} {{key}}"
    question = say(
        f"For {EACH} {{group}}, [show|find|list] it and {best}.",
        f"{SHOW} {EACH} {{group}} and {best} in it.",
        group=group.noun,
        c=label.noun,
        row=rows.noun,
        key=key.noun,
    )
    names = rows.refs([group, label])
    window = f"rank() OVER (PARTITION BY {rows.ref(group)} {order_by(rows, key, is_high)})"
    inner = f"SELECT {names}, {window} AS place_in_group {rows.source}"
    return Query(f"SELECT {names} FROM ({inner}) WHERE place_in_group = 1", question)


def running_total(rng: Random, rows: Selection) -> Query:
    date, value, unit = _date(rng, rows), _amount(rng, rows), rng.choice(list(_PERIODS))
    if value.sql.startswith("avg"):
        raise UnfitError
    period = f"strftime('{_PERIODS[unit]}', {rows.ref(date)})"
    form = " [Write|Give] the month as YYYY-MM." * (unit == "month")
    question = say(
        f"For {EACH} {{unit}} of the {{date}}, show the cumulative {{v}} of {{rows}}.{form}",
        f"{SHOW} each {{unit}} and the {{v}} of {{rows}} up to its end, by {{date}}.{form}",
        unit=unit,
        date=date.noun,
        v=value.words,
        rows=rows.nouns,
    )
    window = f"sum({value.sql}) OVER (ORDER BY {period} ASC)"
    return Query(f"SELECT {period}, {window} {rows.source} GROUP BY 1", question)

"""What shapes are put together from: shown columns, aggregates, sort orders and ways to ask."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from sqlverdict.tasks.generate.columns import Column, Role
from sqlverdict.tasks.generate.conditions import UnfitError, degrees_of, pick
from sqlverdict.tasks.generate.database import Table
from sqlverdict.tasks.generate.english import Wording, any_of, listed, say
from sqlverdict.tasks.generate.selections import Selection

#: A longer list answers nobody's question.
MOST_ROWS = 200
#: The start of a request, to be ended with a full stop.
SHOW = "[Show|Show|List|List|Find|Find|Return|Give|Show me|Give me|Tell me|Report]"
HIGHEST = {True: "[highest|largest|greatest|maximum|biggest]", False: "[lowest|smallest|minimum]"}
EACH = "[each|each|each|every]"
NUMBER_OF = "[the number of|the number of|the total number of|the count of]"
_NUMBERS = ("zero", "one", "two", "three", "four", "five")
FUNCTIONS = {
    "avg": "[average|average|mean]",
    "max": "[maximum|maximum|highest|largest]",
    "min": "[minimum|minimum|lowest|smallest]",
    "sum": "total",
}
_SHOWN = {Role.NAME: 4, Role.CATEGORY: 3, Role.MEASURE: 3, Role.YEAR: 3, Role.DATE: 2}


class Query(NamedTuple):
    sql: str
    question: Wording
    #: The question is the user's own, from a comment in a log.
    is_users: bool = False


class Expression(NamedTuple):
    sql: str
    words: Wording


def count_words(number: int) -> Wording:
    return any_of(str(number), *_NUMBERS[number : number + 1])


def shown(rng: Random, rows: Selection, most: int = 3) -> list[Column]:
    """Mostly the name, and perhaps a few more."""
    table, count = rows.table, min(most, rng.choices((1, 2, 3), (5, 4, 2))[0])
    free = rows.free(*_SHOWN, Role.OTHER, Role.ID)
    chosen = [table.label] if table.label in free and table.label and rng.random() < 0.5 else []
    if chosen and chosen[0].phrases[0] == "last name" and rng.random() < 0.7:
        first = [one for one in free if one.phrases[0] == "first name"]
        chosen = first + chosen[: not first or rng.random() < 0.5]
    while len(chosen) < count and (left := [one for one in free if one not in chosen]):
        weights = [_SHOWN.get(one.role, 2 if one is table.key else 1) for one in left]
        chosen += rng.choices(left, weights)
    pick(rng, chosen)
    return chosen


def names_of(columns: Sequence[Column], *, many: bool = False) -> Wording:
    if [column.phrases[0] for column in columns] == ["first name", "last name"]:
        return say(f"[first and last|first name and last|full] name{'s' * many}")
    return listed([column.nouns if many else column.noun for column in columns])


def of_rows(rows: Selection, *columns: Column) -> Wording:
    """ "of the singers", which goes without saying where no other table has such a column."""
    whose = say("[of|of|for|among] [the|all|] {rows}", rows=rows.nouns)
    is_clear = not rows.conditions and any(
        column.name in rows.table.own_names for column in columns
    )
    return any_of(whose, whose, "") if is_clear else whose


def grouping(rng: Random, rows: Selection) -> Column:
    """With no NULLs, since a reader would not know whether those make a group."""
    columns = rows.free(Role.CATEGORY, Role.YEAR)
    return pick(rng, [one for one in columns if not one.has_nulls and len(one.values) > 1])


def aggregate(rng: Random, rows: Selection, column: Column | None = None) -> Expression:
    column = column or pick(rng, rows.table.having(Role.MEASURE))
    function = rng.choice(_functions(column))
    words = say(f"{FUNCTIONS[function]} {{c}}", c=column.noun)
    return Expression(f"{function}({rows.ref(column)})", words)


def aggregates(rng: Random, rows: Selection) -> Expression:
    """One, several of one column, or one each of two."""
    measures, way = rows.table.having(Role.MEASURE), rng.random()
    column = pick(rng, measures)
    if way < 0.55:
        return aggregate(rng, rows, column)
    if way < 0.85:
        functions = rng.sample(
            sorted(set(_functions(column))), rng.choice((2, 2, 2 + column.is_quantity))
        )
        names = [say(FUNCTIONS[one]) for one in functions]
        sql = ", ".join(f"{function}({rows.ref(column)})" for function in functions)
        return Expression(sql, say("{names} {c}", names=listed(names), c=column.noun))
    other = pick(rng, [one for one in measures if one is not column])
    first, second = aggregate(rng, rows, column), aggregate(rng, rows, other)
    words = say("{a} and [the|] {b}", a=first.words, b=second.words)
    return Expression(f"{first.sql}, {second.sql}", words)


def _functions(column: Column) -> list[str]:
    return ["max", "min", *["avg"] * 2 * column.is_quantity, *["sum"] * 2 * column.is_additive]


def sort_key(rng: Random, table: Table, *more: Role) -> Column:
    roles = (Role.MEASURE, Role.MEASURE, Role.YEAR, Role.DATE, *more)
    return pick(rng, [column for role in roles for column in table.having(role)])


def order_by(rows: Selection, column: Column, is_high: bool) -> str:
    """SQLite sorts NULL lowest, and a missing price is not the cheapest."""
    direction = "DESC" if is_high else "ASC NULLS LAST" if column.has_nulls else "ASC"
    return f"ORDER BY {rows.ref(column)} {direction}"


def extreme(rows: Selection, column: Column, is_high: bool, noun: str) -> Wording:
    """Such as "oldest singer" or "singers with the highest age"."""
    if column.role is Role.MEASURE:
        best = HIGHEST[is_high]
    else:
        best = "[latest|most recent]" if is_high else "earliest"
    plain = say(f"{{rows}} with the {best} {{c}}", rows=rows.called(noun), c=column.noun)
    if rows.conditions:
        ways = f"{{noun}} with the {best} {{c}} among [the|] {{rows}}"
        plain = say(ways, noun=noun, rows=rows.nouns, c=column.noun)
    if degrees := degrees_of(column):
        short = say("{best} {rows}", best=degrees.superlative(is_high), rows=rows.called(noun))
        return any_of(plain, short, short)
    return plain


def check_short(rows: Selection) -> None:
    if rows.table.rows > MOST_ROWS and not rows.conditions:
        raise UnfitError

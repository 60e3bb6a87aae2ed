"""Questions that count or aggregate one table's rows, as a whole or in groups."""

from collections.abc import Sequence
from random import Random

from sqlverdict.tasks.generate.columns import Role
from sqlverdict.tasks.generate.conditions import COMPARISONS, literal, mention, pick
from sqlverdict.tasks.generate.database import Database
from sqlverdict.tasks.generate.english import say
from sqlverdict.tasks.generate.selections import Selection, everything, filtered
from sqlverdict.tasks.generate.shapes.parts import (
    EACH,
    HIGHEST,
    NUMBER_OF,
    SHOW,
    Expression,
    Query,
    aggregate,
    aggregates,
    count_words,
    grouping,
    of_rows,
)

_AMOUNTS = {
    ">": "[more than|more than|over] {n}",
    ">=": "[at least {n}|{n} or more]",
    "<": "[fewer than|less than] {n}",
    "=": "exactly {n}",
}


def count(rng: Random, rows: Selection) -> Query:
    ways = [
        "How many {rows} are there?",
        "How many {rows} [are there|do we have|exist|are recorded]?",
        f"What is {NUMBER_OF} {{rows}}?",
        "[Count|Find|Return|Show|Give] the number of {rows}.",
    ]
    if rows.conditions:
        ways[:2] = ["How many {many} {are}?"] * 2 + ["How many {rows} are there?"]
    question = say(*ways, rows=rows.nouns, many=rows.table.nouns, are=rows.predicate)
    return Query(f"SELECT count(*) {rows.source}", question)


def count_distinct(rng: Random, rows: Selection) -> Query:
    column = pick(rng, rows.free(Role.CATEGORY, Role.YEAR))
    question = say(
        "How many [different|distinct|unique] {cs} are there {of}?",
        "How many [different|distinct|unique] {cs} do [the|] {rows} have?",
        "[Count|Find|Return] the number of [different|distinct] {cs} {of}.",
        "What is the number of [different|distinct] {cs} {of}?",
        of=of_rows(rows, column),
        cs=column.nouns,
        rows=rows.nouns,
    )
    return Query(f"SELECT count(DISTINCT {rows.ref(column)}) {rows.source}", question)


def summary(rng: Random, rows: Selection) -> Query:
    values = aggregates(rng, rows)
    verb = "[is|are]" if ", " in values.sql else "is"
    question = say(
        f"What {verb} the {{values}} [of|of|for|across|among] [all|the|all the|] {{rows}}?",
        "[Find|Show|Return|Give|Compute] the {values} [of|for] [all|the|] {rows}.",
        f"What {verb} the {{values}} {{of}}?",
        values=values.words,
        rows=rows.nouns,
        of=of_rows(rows, *(one for one in rows.table.columns if f"({one.name})" in values.sql)),
    )
    return Query(f"SELECT {values.sql} {rows.source}", question)


def group_count(rng: Random, rows: Selection) -> Query:
    key = grouping(rng, rows)
    where = "[in|from|for]" if key.is_place else "[for|in|of]"
    question = say(
        f"How many {{rows}} are [there|] {where} {EACH} {{key}}?",
        f"For {EACH} {{key}}, how many {{rows}} are there?",
        "How many {rows} does each {key} have?",
        f"{SHOW} {NUMBER_OF} {{rows}} [{where} {EACH} {{key}}|per {{key}}|for different {{keys}}].",
        f"{SHOW} [each {{key}}|all {{keys}}|the different {{keys}}] [and|along with] the "
        "[corresponding|] number of {rows} [in each|for each|].",
        rows=rows.nouns,
        key=key.noun,
        keys=key.nouns,
    )
    ref = rows.ref(key)
    return Query(f"SELECT {ref}, count(*) {rows.source} GROUP BY {ref}", question)


def group_summary(rng: Random, rows: Selection) -> Query:
    key, values = grouping(rng, rows), aggregates(rng, rows)
    question = say(
        f"What is the {{values}} {{of}} for {EACH} {{key}}?",
        f"For {EACH} {{key}}, what is the {{values}} {{of}}?",
        f"{SHOW} the {{values}} {{of}} [for {EACH}|for {EACH}|per|by] {{key}}.",
        f"{SHOW} each {{key}} and the {{values}} of its {{rows}}.",
        values=values.words,
        rows=rows.nouns,
        of=of_rows(rows, key),
        key=key.noun,
    )
    ref = rows.ref(key)
    return Query(f"SELECT {ref}, {values.sql} {rows.source} GROUP BY {ref}", question)


def most_common(rng: Random, rows: Selection) -> Query:
    key, is_high = grouping(rng, rows), rng.random() < 0.8
    with_count, ref = rng.random() < 0.25, rows.ref(key)
    most = f"[{'most' if is_high else 'fewest'}|{HIGHEST[is_high]} number of]"
    also = " [Give|Show] [the count|that number] [too|as well]." * with_count
    question = say(
        f"Which {{key}} has the {most} {{rows}}?{also}",
        f"[What is|Which is] the {{key}} with the {most} {{rows}}?{also}",
        f"{SHOW} the {{key}} [with|that has] the {most} {{rows}}.{also}",
        f"What is the {'most' if is_high else 'least'} [common|frequent] {{key}} {{of}}?{also}",
        f"{SHOW} the {'most' if is_high else 'least'} common {{key}} {{of}}.{also}",
        of=of_rows(rows, key),
        key=key.noun,
        rows=rows.nouns,
    )
    order = f"ORDER BY count(*) {'DESC' if is_high else 'ASC'} LIMIT 1"
    sql = f"SELECT {ref}{', count(*)' * with_count} {rows.source} GROUP BY {ref} {order}"
    return Query(sql, question)


def best_group(rng: Random, rows: Selection) -> Query:
    key, value, is_high = grouping(rng, rows), total_or_average(rng, rows), rng.random() < 0.7
    question = say(
        f"Which {{key}} has the {HIGHEST[is_high]} {{value}} [of|among] {{rows}}?",
        f"{SHOW} the {{key}} whose {{rows}} have the {HIGHEST[is_high]} {{value}}.",
        key=key.noun,
        value=value.words,
        rows=rows.nouns,
    )
    ref, direction = rows.ref(key), "DESC" if is_high else "ASC"
    sql = f"SELECT {ref} {rows.source} GROUP BY {ref} ORDER BY {value.sql} {direction} LIMIT 1"
    return Query(sql, question)


def total_or_average(rng: Random, rows: Selection) -> Expression:
    column = pick(rng, [one for one in rows.table.having(Role.MEASURE) if one.is_quantity])
    function, word = rng.choice([("avg", "average"), *[("sum", "total")] * 2 * column.is_additive])
    return Expression(f"{function}({rows.ref(column)})", say(f"{word} {{c}}", c=column.noun))


def amount_test(
    rng: Random,
    db: Database,
    grouped: str,
    rows: Selection,
    operators: Sequence[str] = (">", ">=") * 4 + ("<", "="),
) -> Expression:
    """A test on the size of groups, at a size that one of them has."""
    size = int(pick(rng, db.values(f"SELECT DISTINCT count(*) {grouped}")) or 0)
    operator = rng.choice(operators)
    noun = rows.noun if size == 1 else rows.nouns
    words = say(f"{_AMOUNTS[operator]} {{noun}}", n=count_words(size), noun=noun)
    return Expression(f"count(*) {operator} {size}", words)


def having_count(rng: Random, db: Database) -> Query:
    rows = (filtered if rng.random() < 0.3 else everything)(rng, db)
    key = grouping(rng, rows)
    grouped = f"{rows.source} GROUP BY {rows.ref(key)}"
    test = amount_test(rng, db, grouped, rows)
    question = say(
        "Which {keys} have {amount}?",
        f"{SHOW} the {{keys}} [with|that have|shared by] {{amount}}.",
        "What are the {keys} [with|that have|shared by] {amount}?",
        keys=key.nouns,
        amount=test.words,
    )
    return Query(f"SELECT {rows.ref(key)} {grouped} HAVING {test.sql}", question)


def having_summary(rng: Random, db: Database) -> Query:
    rows = everything(rng, db)
    key, value = grouping(rng, rows), aggregate(rng, rows)
    grouped = f"{rows.source} GROUP BY {rows.ref(key)}"
    bound = pick(rng, db.values(f"SELECT DISTINCT {value.sql} {grouped}"))
    operator = rng.choice(list(COMPARISONS))
    question = say(
        "In which {keys} is the {value} of [the|] {rows} {test}?",
        f"{SHOW} the {{keys}} [where|for which] the {{value}} of [the|] {{rows}} is {{test}}.",
        keys=key.nouns,
        value=value.words,
        rows=rows.nouns,
        test=say(COMPARISONS[operator], v=mention(bound)),
    )
    sql = f"SELECT {rows.ref(key)} {grouped} HAVING {value.sql} {operator} {literal(bound)}"
    return Query(sql, question)

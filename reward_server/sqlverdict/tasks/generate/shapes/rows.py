"""Questions whose answer is some rows of one table."""

from random import Random

from sqlverdict.tasks.generate.columns import Column, Role
from sqlverdict.tasks.generate.conditions import degrees_of
from sqlverdict.tasks.generate.english import say
from sqlverdict.tasks.generate.selections import Selection
from sqlverdict.tasks.generate.shapes.parts import (
    SHOW,
    Query,
    check_short,
    count_words,
    extreme,
    grouping,
    names_of,
    of_rows,
    order_by,
    shown,
    sort_key,
)

_DIRECTIONS = {
    True: "[in descending order|in descending order|from high to low|from highest to lowest]",
    False: "[in ascending order|in ascending order|from low to high|||]",
}


def _goes_unsaid(rows: Selection, columns: list[Column]) -> bool:
    """A bare "Which singers" asks for their names."""
    return columns == [rows.table.label] and columns[0].is_name


def listing(rng: Random, rows: Selection) -> Query:
    check_short(rows)
    if rows.table.is_open and not rows.joins and rng.random() < 0.05:
        whole = (
            f"{SHOW} all [the|] [information about|details of|columns of] [the|] {{rows}}.",
            "What is all the information about [the|] {rows}?",
        )
        return Query(f"SELECT * {rows.source}", say(*whole, rows=rows.nouns))
    columns = shown(rng, rows)
    ways: tuple[str, ...] = (
        f"{SHOW} the [{{c}}|{{cs}}] [of|of|for] [all|the|all the|] {{rows}}.",
        "What are the {cs} [of|of|for] [all|the|all the|] {rows}?",
        "Which are the {rows}? [Show|Give|List] their [{c}|{cs}].",
        "For [all|the] {rows}, [show|list|give] [the|their] {cs}.",
    )
    if not rows.conditions:
        ways = (*ways[:2], f"{SHOW} the {{c}} [of|for] [each|every] {{row}}.")
        ways += (f"{SHOW} [all|the|all the] {{row}} {{cs}}.",) * all(
            len(c.phrases) == 1 for c in columns
        )
    else:
        ways += ("Which {many} {are}? [Show|Give|List] their [{c}|{cs}].",)
        ways += ("Which {many} {are}?",) * _goes_unsaid(rows, columns)
    words = {"c": names_of(columns), "cs": names_of(columns, many=True)}
    question = say(
        *ways[:2],
        *ways,
        rows=rows.nouns,
        row=rows.noun,
        many=rows.table.nouns,
        are=rows.predicate,
        **words,
    )
    return Query(f"SELECT {rows.refs(columns)} {rows.source}", question)


def lookup(rng: Random, row: Selection) -> Query:
    columns = shown(rng, row)
    verb = "is" if len(columns) == 1 else "[is|are]"
    ways = (f"What {verb} the {{c}} of the {{row}}?", f"{SHOW} the {{c}} [of|for] the {{row}}.")
    question = say(*ways, c=names_of(columns), row=row.noun)
    return Query(f"SELECT {row.refs(columns)} {row.source}", question)


def distinct(rng: Random, rows: Selection) -> Query:
    column = grouping(rng, rows)
    question = say(
        f"{SHOW} [the|all|all the] [distinct|different|unique] {{cs}} {{of}}.",
        "What are [the|all|all the] [distinct|different|unique] {cs} {of}?",
        f"{SHOW} the {{cs}} {{of}}, [without repeats|each only once].",
        cs=column.nouns,
        of=of_rows(rows, column),
    )
    return Query(f"SELECT DISTINCT {rows.ref(column)} {rows.source}", question)


def ordered(rng: Random, rows: Selection) -> Query:
    check_short(rows)
    columns, is_high = shown(rng, rows), rng.random() < 0.5
    key = sort_key(rng, rows.table, Role.NAME)
    direction = _DIRECTIONS[is_high]
    if key.role is Role.NAME:
        direction = "in reverse alphabetical order" if is_high else "[in alphabetical order|]"
    elif key.role is not Role.MEASURE:
        direction = "[latest first|in descending order]" if is_high else "[earliest first|]"
    orders = [
        f"[ordered|sorted] by [their|] {{key}} {direction}",
        f"in {'descending' if is_high else 'ascending'} order of [their|] {{key}}",
        f"[ordered|sorted] by {{key}} {'descending' if is_high else 'ascending'}",
    ]
    if degrees := degrees_of(key):
        first, last = degrees.superlative(is_high), degrees.superlative(not is_high)
        orders.append(f"[ordered by {{key}}|sorted|] from [the|] {first} to [the|] {last}")
    question = say(
        f"{SHOW} the [{{c}}|{{cs}}] [of|for] [all|the|] {{rows}}[,|] {{order}}.",
        "What are the {cs} of [all|the|] {rows}[,|] {order}?",
        "Sort [all|the] {rows} {by}, and [show|list] their [{c}|{cs}].",
        c=names_of(columns),
        cs=names_of(columns, many=True),
        rows=rows.nouns,
        order=say(*orders, key=key.noun),
        by=say(f"by {{key}} {direction}", key=key.noun),
    )
    sql = f"SELECT {rows.refs(columns)} {rows.source} {order_by(rows, key, is_high)}"
    return Query(sql, question)


def top(rng: Random, rows: Selection) -> Query:
    columns, is_high = shown(rng, rows), rng.random() < 0.6
    key = sort_key(rng, rows.table)
    count = rng.choices((1, 2, 3, 5, 10), (14, 1, 3, 2, 1))[0]
    if count == 1:
        verb = "is" if len(columns) == 1 else "[is|are]"
        ways = [f"What {verb} the {{c}} of the {{best}}?", f"{SHOW} the {{c}} of the {{best}}."]
        ways += [*ways, "Which is the {best}? [Give|Give me|Show|List] the {c}."]
        ways += [f"{'Who' if rows.table.is_people else 'Which'} is the {{best}}?"] * _goes_unsaid(
            rows, columns
        )
    else:
        ways = [
            "What are the {cs} of the {n} {best}?",
            f"{SHOW} the {{cs}} of the [top|] {{n}} {{best}}.",
        ]
    question = say(
        *ways,
        c=names_of(columns),
        cs=names_of(columns, many=True),
        n=count_words(count),
        best=extreme(rows, key, is_high, rows.table.noun if count == 1 else rows.table.nouns),
    )
    sql = f"SELECT {rows.refs(columns)} {rows.source} {order_by(rows, key, is_high)} LIMIT {count}"
    return Query(sql, question)

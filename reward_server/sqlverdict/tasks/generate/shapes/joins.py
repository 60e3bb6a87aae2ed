"""Questions whose answer draws on two tables, which one to three keys join."""

from dataclasses import replace
from random import Random
from typing import NamedTuple

from sqlverdict.tasks.generate.columns import Column
from sqlverdict.tasks.generate.conditions import UnfitError
from sqlverdict.tasks.generate.database import Database, Path
from sqlverdict.tasks.generate.english import Wording, any_of, say
from sqlverdict.tasks.generate.selections import (
    Selection,
    downward,
    end_noun,
    filter_on,
    pick_path,
    subject,
    upward,
)
from sqlverdict.tasks.generate.shapes.parts import (
    EACH,
    HIGHEST,
    NUMBER_OF,
    SHOW,
    Query,
    aggregates,
    check_short,
    count_words,
    extreme,
    grouping,
    names_of,
    order_by,
    shown,
    sort_key,
)
from sqlverdict.tasks.generate.shapes.totals import amount_test, total_or_average
from sqlverdict.tasks.prompts import spell_name

# A join drops them. It is said even where the real rows have none, since a variant may.
_NONE_LEFT_OUT = "[Leave out|Skip|Ignore] those with none."


class _Family(NamedTuple):
    """A table, joined to the many rows that each of its own has."""

    path: Path
    joined: Selection
    #: The many, with whatever tests are on them.
    children: Selection
    columns: list[Column]

    @property
    def grouped(self) -> str:
        """By the key, since two rows may have one name."""
        table = self.joined.table.name
        keys = ", ".join(self.joined.spell(table, own) for own, _ in self.path[0].pairs)
        return f"{self.joined.source} GROUP BY {keys}"

    @property
    def words(self) -> dict[str, Wording | str]:
        table = self.joined.table
        return {
            "one": table.noun,
            "many": table.nouns,
            "c": names_of(self.columns),
            "cs": names_of(self.columns, many=True),
            "children": self.children.nouns,
            "note": say(_NONE_LEFT_OUT),
        }


def _family(rng: Random, db: Database, tested: float, is_counted: bool = False) -> _Family:
    table = subject(rng, db)
    paths = [p for p in downward(db, table) if _meets_once(db, p)]
    path = pick_path(rng, paths)
    end = path[-1].end
    children = filter_on(rng, end) if rng.random() < tested else Selection(end)
    if is_counted and not children.conditions and path[-1].is_up and path[-1].is_total:
        path = path[:-1]
    joined = Selection(table, children.conditions, path)
    return _Family(path, joined, replace(children, joins=path), shown(rng, Selection(table), 2))


def _meets_once(db: Database, path: Path) -> bool:
    """Through a bridge that lists a pair twice, a row would be counted twice."""
    if not any(step.is_up for step in path):
        return True
    if len(path) > 2:
        return False
    keys = [*(key for _, key in path[0].pairs), *(key for key, _ in path[1].pairs)]
    grouped = f"FROM {spell_name(path[0].end.name)} GROUP BY {', '.join(map(spell_name, keys))}"
    return db.values(f"SELECT DISTINCT count(*) {grouped}") == [1]


def _partner(rng: Random, db: Database, rows: Selection) -> tuple[Path, list[Column]]:
    table = rows.table
    path = pick_path(rng, [*upward(db, table), *downward(db, table)])
    if not path[0].is_up and not _meets_once(db, path):
        raise UnfitError
    return path, shown(rng, Selection(path[-1].end), 2)


def pairs(rng: Random, db: Database) -> Query:
    table = subject(rng, db)
    own = filter_on(rng, table) if rng.random() < 0.4 else Selection(table)
    check_short(own)
    columns, (path, others) = shown(rng, own, 2), _partner(rng, db, own)
    rows = own.joining(path)
    theirs = "its {other}" if path[0].is_up else "each of its {others}"
    question = say(
        f"{SHOW} the {{c}} of {EACH} {{row}} [and|with|along with] the {{d}} of {theirs}.",
        f"For {EACH} {{row}}, [show|list|give] the {{c}} and the {{d}} of {theirs}.",
        "What are the {cs} of [the|all] {rows} and the {ds} of their {others}?",
        f"{SHOW} the {{cs}} of {{rows}} and the {{ds}} of the corresponding {{others}}.",
        c=names_of(columns),
        cs=names_of(columns, many=True),
        d=names_of(others),
        ds=names_of(others, many=True),
        row=own.noun,
        rows=own.nouns,
        other=end_noun(path),
        others=path[-1].role or path[-1].end.nouns,
    )
    if not all(step.is_up and not step.has_nulls for step in path):
        question = say(f"{{question}} {_NONE_LEFT_OUT}", question=question)
    return Query(f"SELECT {rows.refs([*columns, *others])} {rows.source}", question)


def owner_of_top(rng: Random, db: Database) -> Query:
    """Such as the customer with the largest order."""
    table, is_high = subject(rng, db), rng.random() < 0.7
    path = pick_path(rng, db.paths(table))
    columns, key = shown(rng, Selection(table), 2), sort_key(rng, path[-1].end)
    rows, others = Selection(table, joins=path), Selection(path[-1].end)
    if path[0].is_up or others.table.is_bridge:
        raise UnfitError
    question = say(
        f"{SHOW} the {{c}} of the {{one}} [with|that has] the {{best}}.",
        "What is the {c} of the {one} [with|that has] the {best}?",
        "Which {one} has the {best}? [Give|Show] the {c}.",
        c=names_of(columns),
        one=table.noun,
        best=extreme(others, key, is_high, others.table.noun),
    )
    sql = f"SELECT {rows.refs(columns)} {rows.source} {order_by(rows, key, is_high)} LIMIT 1"
    return Query(sql, question)


def children_count(rng: Random, db: Database) -> Query:
    family = _family(rng, db, 0.25, is_counted=True)
    question = say(
        f"{SHOW} the {{c}} and {NUMBER_OF} {{children}} [for|of] {EACH} {{one}}. {{note}}",
        f"For {EACH} {{one}}, [show|list] [the|its] {{c}} and {NUMBER_OF} {{children}}. {{note}}",
        f"How many {{children}} does {EACH} {{one}} have? [Show|Give] its {{c}} too. {{note}}",
        f"{SHOW} the {{one}} {{c}} and the number of {{children}} [in|for] each {{one}}. {{note}}",
        "What are the {cs} of the {many}, and how many {children} does each have? {note}",
        **family.words,
    )
    sql = f"SELECT {family.joined.refs(family.columns)}, count(*) {family.grouped}"
    return Query(sql, question)


def children_count_with_zero(rng: Random, db: Database) -> Query:
    family = _family(rng, db, 0, is_counted=True)
    step = family.path[0]
    if len(family.path) > 1 or step.is_total:
        raise UnfitError
    question = say(
        f"{SHOW} the {{c}} and {NUMBER_OF} {{children}} for {EACH} {{one}}, {{even}}.",
        f"How many {{children}} does {EACH} {{one}} have, {{even}}? [Show|Give] its {{c}} too.",
        even=say("including those with [none|0]", "even if it has none"),
        **family.words,
    )
    counted = family.joined.spell(step.end.name, step.pairs[0][1])
    start = f"FROM {spell_name(step.start.name)}"
    grouped = f"{start} LEFT{family.grouped.removeprefix(start)}"
    return Query(
        f"SELECT {family.joined.refs(family.columns)}, count({counted}) {grouped}", question
    )


def most_children(rng: Random, db: Database) -> Query:
    family = _family(rng, db, 0.3, is_counted=True)
    count = rng.choices((1, 3, 5), (6, 1, 1))[0]
    most = f"[most|most|{HIGHEST[True]} number of]"
    ways = [f"{SHOW} the {{cs}} of the {{n}} {{many}} [with|that have] the {most} {{children}}."]
    ways += [f"What are the {{cs}} of the {{n}} {{many}} with the {most} {{children}}?"]
    if count == 1:
        ways = [
            f"{SHOW} the {{c}} of the {{one}} [with|that has] the {most} {{children}}.",
            f"What is the {{c}} of the {{one}} [with|that has] the {most} {{children}}?",
            f"Which {{one}} has the {most} {{children}}? [Give|Give me|Show|List] the {{c}}.",
        ]
    order = f"ORDER BY count(*) DESC LIMIT {count}"
    sql = f"SELECT {family.joined.refs(family.columns)} {family.grouped} {order}"
    return Query(sql, say(*ways, n=count_words(count), **family.words))


def enough_children(rng: Random, db: Database) -> Query:
    family = _family(rng, db, 0.2, is_counted=True)
    # Never "fewer than", since the join loses those with none.
    test = amount_test(rng, db, family.grouped, family.children, (">", ">=") * 4 + ("=",))
    question = say(
        f"{SHOW} the [{{c}}|{{cs}}] of [the|all|] {{many}} [with|that have] {{amount}}.",
        "What are the {cs} of [the|] {many} [with|that have] {amount}?",
        "Which {many} have {amount}? [Give|Show|List] their {cs}.",
        amount=test.words,
        **family.words,
    )
    sql = f"SELECT {family.joined.refs(family.columns)} {family.grouped} HAVING {test.sql}"
    return Query(sql, question)


def children_summary(rng: Random, db: Database) -> Query:
    family = _family(rng, db, 0.15)
    values = aggregates(rng, family.children)
    question = say(
        f"For {EACH} {{one}}, [show|list] the {{c}} and the {{v}} of its {{children}}. {{note}}",
        f"{SHOW} the {{c}} of {EACH} {{one}} and the {{v}} of its {{children}}. {{note}}",
        v=values.words,
        **family.words,
    )
    sql = f"SELECT {family.joined.refs(family.columns)}, {values.sql} {family.grouped}"
    return Query(sql, question)


def best_by_children(rng: Random, db: Database) -> Query:
    family, count = _family(rng, db, 0.15), rng.choices((1, 3, 5), (4, 1, 1))[0]
    value = total_or_average(rng, family.children)
    best = f"{{who}} whose {{children}} have the {HIGHEST[True]} {{v}}"
    question = say(
        f"{SHOW} the {{c}} of the {best}.",
        f"What is the {{c}} of the {best}?",
        who=family.joined.table.noun if count == 1 else f"{count} {family.joined.table.nouns}",
        v=value.words,
        **family.words,
    )
    order = f"ORDER BY {value.sql} DESC LIMIT {count}"
    return Query(f"SELECT {family.joined.refs(family.columns)} {family.grouped} {order}", question)


def by_parent_category(rng: Random, db: Database) -> Query:
    table = subject(rng, db)
    path = pick_path(rng, upward(db, table))
    own = filter_on(rng, table) if rng.random() < 0.2 else Selection(table)
    rows, key = own.joining(path), grouping(rng, Selection(path[-1].end))
    sql, words = "count(*)", any_of("number")
    if rng.random() < 0.6:
        sql, words = aggregates(rng, rows)
    question = say(
        f"{SHOW} the {{value}} of {{rows}} [for {EACH}|per|by] {{key}} of their {{parent}}.",
        f"For {EACH} {{parent}} {{key}}, what is the {{value}} of {{rows}}?",
        value=words,
        rows=own.nouns,
        parent=end_noun(path),
        key=key.phrases[0],
    )
    return Query(f"SELECT {rows.ref(key)}, {sql} {rows.source} GROUP BY {rows.ref(key)}", question)

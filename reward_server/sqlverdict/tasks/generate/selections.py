"""The rows that a question is about: a query's FROM and WHERE, and the noun phrase for them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from sqlverdict.tasks.generate.columns import Column, Role
from sqlverdict.tasks.generate.conditions import (
    Condition,
    UnfitError,
    column_to_test,
    condition_on,
    degrees_of,
    equal_to,
    literal,
    mention,
    pick,
    some_row,
)
from sqlverdict.tasks.generate.database import Database, Path, Table
from sqlverdict.tasks.generate.english import Wording, any_of, listed, plural, say, with_article
from sqlverdict.tasks.prompts import spell_name

#: How a phrase after a noun becomes what is said of it: "with a pet", "have a pet".
_PREDICATES = (
    (r"(?:with|having) ", "have "),
    (r"without ", "do not have "),
    (r"of (?=an? )|(?:for|belonging to) ", "belong to "),
    (
        r"(?=(?:born|built|made|sold|paid|\w{3,}ed) (?:in|on|after|be|from|later|earlier))",
        "were ",
    ),
    (r"(?!whose )", "are "),
)


@dataclass(frozen=True)
class Selection:
    table: Table
    conditions: tuple[Condition, ...] = ()
    joins: Path = ()
    #: One condition is enough.
    is_either: bool = False

    def ref(self, column: Column) -> str:
        return self.spell(column.table, column.name)

    def refs(self, columns: Sequence[Column]) -> str:
        return ", ".join(map(self.ref, columns))

    def spell(self, table: str, column: str) -> str:
        return f"{spell_name(table)}.{spell_name(column)}" if self.joins else spell_name(column)

    def joining(self, path: Path) -> "Selection":
        joined = {self.table: None} | {step.end: step for step in self.joins}
        if any(joined.get(step.end, step) is not step for step in path):
            raise UnfitError  # One table in two roles would need aliases.
        return replace(self, joins=(*self.joins, *(s for s in path if s.end not in joined)))

    def where(self, *conditions: Condition) -> "Selection":
        return replace(self, conditions=(*self.conditions, *conditions))

    @property
    def tests(self) -> str:
        tests = (one.sql(self.spell(*one.place)) for one in self.conditions)
        return (" OR " if self.is_either else " AND ").join(tests)

    @property
    def source(self) -> str:
        joins = "".join(f" JOIN {spell_name(step.end.name)} ON {step.on}" for step in self.joins)
        where = f" WHERE {self.tests}" if self.conditions else ""
        return f"FROM {spell_name(self.table.name)}{joins}{where}"

    @property
    def noun(self) -> Wording:
        return self.called(self.table.noun)

    @property
    def nouns(self) -> Wording:
        plain = self.called(self.table.nouns)
        if not self.conditions:
            return plain
        which = "[who|that]" if self.table.is_people else "[that|which]"
        clause = say(f"{{many}} {which} {{are}}", many=self.table.nouns, are=self.predicate)
        return any_of(plain, plain, plain, clause)

    @property
    def predicate(self) -> Wording:
        """The conditions as said of several rows: "are from Paris"."""
        parts = [partial(_predicate, condition) for condition in self.conditions]
        return listed(parts, "or" if self.is_either else "and")

    def called(self, noun: str) -> Wording:
        def wording(rng: Random) -> str:
            before: list[str] = []
            after = []
            for one in self.conditions:
                if one.adjective and not self.is_either and not before and rng.random() < 0.6:
                    before.append(one.adjective)
                else:
                    after.append(one.phrase(rng))
            joint = " or " if self.is_either else " and "
            return " ".join(filter(None, [*before, noun, joint.join(after)]))

        return wording

    @property
    def fixed(self) -> set[tuple[str, str]]:
        """The columns that a question already tests, and so seldom asks for."""
        return {one.place for one in self.conditions}

    def free(self, *roles: Role) -> list[Column]:
        return [one for one in self.table.having(*roles) if (one.table, one.name) not in self.fixed]


def _predicate(condition: Condition, rng: Random) -> str:
    if condition.adjective and rng.random() < 0.4:
        return f"are {condition.adjective}"
    for phrase in (condition.phrase(rng) for _ in range(5)):
        for start, verb in _PREDICATES:
            if found := re.match(start, phrase):
                return verb + phrase[found.end() :]
    # "whose name starts with", which has no other form.
    tested = re.sub(
        r"^whose (.+?) (is|starts|begins|ends|contains|includes|has) ", r"\1 that \2 ", phrase
    )
    return f"have {with_article(tested)(rng)}"


Select = Callable[[Random, Database], Selection]


def subject(rng: Random, db: Database) -> Table:
    """Wider tables have more to ask about."""
    pick(rng, db.subjects)
    return rng.choices(db.subjects, [min(len(t.columns), 6) + 1 for t in db.subjects])[0]


def upward(db: Database, table: Table) -> list[Path]:
    """To the tables of which each row has at most one."""
    return [path for path in db.paths(table) if path[0].is_up and not path[-1].end.is_bridge]


def downward(db: Database, table: Table) -> list[Path]:
    """To the tables of which a row may have many, directly or through a bridge."""
    return [p for p in db.paths(table) if not p[0].is_up and not p[-1].end.is_bridge]


def pick_path(rng: Random, paths: Sequence[Path]) -> Path:
    """People ask about near tables more."""
    pick(rng, paths)
    lengths = (sum(not step.end.is_bridge for step in path) for path in paths)
    return rng.choices(paths, [1 / max(length, 1) ** 2 for length in lengths])[0]


def end_noun(path: Path) -> str:
    return path[-1].role or path[-1].end.noun


def everything(rng: Random, db: Database) -> Selection:
    return Selection(subject(rng, db))


def filtered(rng: Random, db: Database) -> Selection:
    return filter_on(rng, subject(rng, db), rng.choices((1, 2), (3, 1))[0])


def filter_on(rng: Random, table: Table, count: int = 1) -> Selection:
    row, is_either = some_row(rng, table), count > 1 and rng.random() < 0.3
    columns: list[Column] = []
    for _ in range(count):
        columns.append(column_to_test(rng, table, () if is_either else columns))
    rows = (some_row(rng, table) if is_either else row for _ in columns)
    conditions = (condition_on(rng, *pair) for pair in zip(columns, rows, strict=True))
    return Selection(table, tuple(conditions), is_either=is_either)


def named(rng: Random, table: Table) -> Selection:
    """One row, by what people call it."""
    label = pick(rng, [one for one in (table.label, table.label, table.key) if one])
    value = pick(rng, label.values)
    if label.cells.count(value) > 1:
        raise UnfitError
    return Selection(table, (equal_to(rng, label, value),))


def _some_of(rng: Random, table: Table) -> Selection:
    return named(rng, table) if table.label and rng.random() < 0.2 else filter_on(rng, table)


def by_parent(rng: Random, db: Database) -> Selection:
    """Tested on a table that one to three keys lead up to."""
    table = subject(rng, db)
    path = pick_path(rng, upward(db, table))
    parent = _some_of(rng, path[-1].end)
    phrase = say(
        "[for|belonging to] {nouns}",
        "[of|for] {one}",
        nouns=parent.called(plural(end_noun(path))),
        one=with_article(parent.called(end_noun(path))),
    )
    condition = replace(parent.conditions[0], phrase=phrase, adjective=None)
    own = filter_on(rng, table) if rng.random() < 0.15 else Selection(table)
    return own.joining(path).where(condition)


def related_to(path: Path, others: Selection, is_negated: bool = False) -> Condition:
    """Through a subquery, since a join would count a row once for each that it meets."""
    first = path[0]
    if len(first.pairs) > 1:
        raise UnfitError
    ((own, key),) = first.pairs
    inner = Selection(first.end, others.conditions, path[1:])
    if is_negated and first.has_nulls:  # One NULL would make NOT IN false for every row.
        inner = inner.where(Condition((first.end.name, key), "{} IS NOT NULL".format, any_of("")))
    query = f"SELECT {inner.spell(first.end.name, key)} {inner.source}"
    ways: tuple[str, ...] = (
        ("with no {nouns}", "without any {nouns}", "without {one}")
        if is_negated
        else (
            "with {one}",
            "with {one}",
            "with [any|some] {nouns}",
            "[having|associated with] {one}",
        )
    )
    if first.end.is_bridge and not others.table.is_people:
        ways += ("not in any {noun}" if is_negated else "[in|involved in] {one}",)
    return Condition(
        (first.start.name, own),
        lambda ref: f"{ref} {'NOT IN' if is_negated else 'IN'} ({query})",
        say(*ways, one=with_article(others.noun), noun=others.noun, nouns=others.nouns),
    )


def _by_relatives(rng: Random, db: Database, is_negated: bool) -> Selection:
    table = subject(rng, db)
    path = pick_path(rng, downward(db, table))
    is_tested = rng.random() < (0.5 if is_negated else 0.85)
    others = _some_of(rng, path[-1].end) if is_tested else Selection(path[-1].end)
    if not is_tested and len(path) == 2 and path[1].is_up and path[1].is_total:
        path = path[:1]  # The bridge alone says so.
    own = filter_on(rng, table) if rng.random() < 0.15 else Selection(table)
    return own.where(related_to(path, others, is_negated))


def with_relatives(rng: Random, db: Database) -> Selection:
    return _by_relatives(rng, db, is_negated=False)


def without_relatives(rng: Random, db: Database) -> Selection:
    return _by_relatives(rng, db, is_negated=True)


def beside_others(rng: Random, db: Database) -> Selection:
    """Compared with the average, with the extreme of some rows, or with one named row."""
    table = subject(rng, db)
    column, is_high = pick(rng, table.having(Role.MEASURE)), rng.random() < 0.6
    name, way = spell_name(column.name), rng.random()
    if way < 0.6:
        if not column.is_quantity:
            raise UnfitError
        value, source = f"avg({name})", Selection(table).source
        other = say("[the average|the average {c}|average]", c=column.noun)
    elif way < 0.8:
        others = filter_on(rng, table)
        value, source = f"{'max' if is_high else 'min'}({name})", others.source
        other = say("[every {one}|all {some}]", one=others.noun, some=others.nouns)
    else:
        label = pick(rng, [one for one in [table.label] if one and one.is_unique])
        who = pick(rng, label.values)
        value = name
        source = f"{Selection(table).source} WHERE {spell_name(label.name)} = {literal(who)}"
        other = mention(who)
    than = "[above|higher than|greater than]" if is_high else "[below|lower than|less than]"
    than += "" if way < 0.6 else " that of"
    ways = [f"whose {{c}} is {than} {{other}}", f"with {{a_c}} {than} {{other}}"]
    if degrees := degrees_of(column):
        ways.append(f"{degrees.comparative(is_high)} than {{other}}")
    condition = Condition(
        (table.name, column.name),
        lambda ref: f"{ref} {'>' if is_high else '<'} (SELECT {value} {source})",
        say(*ways, c=column.noun, a_c=column.a_noun, other=other),
    )
    return Selection(table, (condition,))

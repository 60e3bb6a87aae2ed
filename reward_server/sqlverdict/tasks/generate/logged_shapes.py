"""Makes tasks of a log's queries: each as it stands, and again with other real values."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from random import Random

import sqlglot
from sqlglot import exp

from sqlverdict.judging.audit.names import Node
from sqlverdict.protocol import Cell
from sqlverdict.sql.statement import QUOTED
from sqlverdict.tasks.generate.conditions import UnfitError, literal, pick
from sqlverdict.tasks.generate.database import Database
from sqlverdict.tasks.generate.describing import describe
from sqlverdict.tasks.generate.drawing import Collection
from sqlverdict.tasks.generate.english import Wording, any_of, singular
from sqlverdict.tasks.generate.query_log import LoggedQuery, QueryLog
from sqlverdict.tasks.generate.screening import faults_of
from sqlverdict.tasks.generate.shapes import Shape
from sqlverdict.tasks.generate.shapes.parts import Query
from sqlverdict.tasks.prompts import spell_name

#: Given queries that have no question yet, it adds those for which it can write one.
Unworded = Callable[[list[tuple[str, str]]], set[str]]

_PARAMETER = re.compile(rf"({QUOTED})|\?\d*|[$:@]\w+|%s|%\(\w+\)s")
_LITERALS = re.compile(r"'(?:[^']|'')*'|\b\d+(?:\.\d+)?\b")
#: It stands for a parameter until a value is drawn.
_BLANK = "\ufffc"
_TESTS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.In, exp.Between)
_LONGEST_QUERY = 5000
_A_BATCH = 256
# A user's own threshold, such as 300000, seldom has a real row on it, but a variant has.
_VARIANTS = 16
_LATER_WORD = re.compile(r"(?<=[^.?!:\s])\s+\W?(\w\w+)")


@dataclass(frozen=True)
class _Slot:
    """A literal that can take other values, at each place where the query has it."""

    text: str
    spans: tuple[tuple[int, int], ...]
    values: list[Cell]


def add_logged(
    collection: Collection, log: QueryLog, most: int, share: int, word: Unworded | None
) -> None:
    """The log's own queries, until there are `most` tasks. Their variations fill up to `share`."""
    names: dict[str, str] = {}
    groups: dict[str, list[LoggedQuery]] = {}
    plain = []
    # Of two runs of one query, the one with a comment stays.
    for one in sorted(log.queries, key=lambda one: one.comment is None):
        sql = _with_blanks(one.sql)
        if len(sql) > _LONGEST_QUERY:
            log.skip(f"are over {_LONGEST_QUERY:,} characters", one.line)
        elif _tests_a_secret(sql, collection.db):
            log.skip("test a secret or an excluded column", one.line)
        elif not collection.is_new(sql):
            log.skip("repeat another", one.line)
        else:
            name = names.setdefault(_LITERALS.sub("?", sql).casefold(), f"log_line_{one.line}")
            groups.setdefault(name, []).append(one._replace(sql=sql))
            if _BLANK in sql:
                log.skip("have parameters, so only their variations can be used", one.line)
            else:
                plain.append((len(groups[name]), name, one))
    # One of each shape first, in case there is no room for all.
    waiting = [(name, one) for _, name, one in sorted(plain, key=lambda entry: entry[0])]
    while waiting and (room := min(most - len(collection.tasks), _A_BATCH)) > 0:
        _add_originals(collection, log, waiting[:room], word)
        waiting = waiting[room:]
    for _, one in waiting:
        log.skip("are beyond --count", one.line)
    shapes = [Shape(name, 1, partial(_vary, some[0], [])) for name, some in groups.items()]
    collection.fill(shapes, share, "log")


def _add_originals(
    collection: Collection,
    log: QueryLog,
    some: list[tuple[str, LoggedQuery]],
    word: Unworded | None,
) -> None:
    golds = [one.sql for _, one in some]
    faults = faults_of(collection.scorer, collection.db.db_id, golds, variants=_VARIANTS)
    unworded = []
    for (name, one), fault in zip(some, faults, strict=True):
        try:
            query = None if fault else _query(one.sql, one.comment, collection.db)
        except UnfitError:
            unworded.append((name, one))
            continue
        if not query or not collection.add(name, query, "log"):
            log.skip(fault or "repeat another's question", one.line)
    worded = word([(name, one.sql) for name, one in unworded]) if word and unworded else set()
    for _, one in unworded:
        if one.sql not in worded:
            log.skip("need a comment above them that says what they ask", one.line)


def _query(sql: str, comment: str | None, db: Database) -> Query:
    question: Wording = any_of(comment) if comment else describe(_parsed(sql), db)
    return Query(sql, question, is_users=bool(comment))


def _parsed(sql: str) -> Node:
    try:
        return sqlglot.parse_one(sql, dialect="sqlite")
    except (sqlglot.errors.SqlglotError, RecursionError):
        raise UnfitError from None


def _with_blanks(sql: str) -> str:
    """Each parameter becomes a literal, which those of one name share."""

    def blank(found: re.Match[str]) -> str:
        return f"'{_BLANK}{found.start() if found[0] in ('?', '%s') else found[0]}'"

    return _PARAMETER.sub(lambda found: found[1] or blank(found), sql)


def _tests_a_secret(sql: str, db: Database) -> bool:
    tested = re.findall(r"""(\w+)["`\]]?\s*(?:=|!=|<>|(?i:LIKE|IN)\b)[\s(]*['\d]""", sql)
    return any(map(db.withholds, tested))


def _vary(logged: LoggedQuery, slots: list[_Slot], rng: Random, db: Database) -> Query:
    """`slots` starts empty, and keeps what the first call finds."""
    if not slots:
        slots += [*_slots(logged, db), _Slot("", (), [])]
    chosen = {slot.text: pick(rng, slot.values) for slot in slots[:-1]}
    pick(rng, list(chosen))
    sql, comment = logged.sql, logged.comment
    places = sorted((span, slot.text) for slot in slots for span in slot.spans)
    for (start, end), text in reversed(places):
        sql = sql[:start] + literal(chosen[text]) + sql[end:]
    if _BLANK in sql:
        raise UnfitError
    if _BLANK in logged.sql:  # Its comment cannot name the values.
        return _query(sql, None, db)
    if comment:
        words = {text.casefold(): literal(value) for text, value in chosen.items()}
        words |= {text.casefold(): v for text, v in chosen.items() if isinstance(v, str)}
        comment = _mentions(*chosen).sub(lambda found: words[found[0].casefold()], comment)
    return _query(sql, comment, db)


def _mentions(*texts: str) -> re.Pattern[str]:
    """As whole words, so that 5 is not found in 15, 0.5 or 2024-5."""
    either = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(
        rf"(?<![A-Za-z\d])(?<!\d[.,-])(?:{either})(?![A-Za-z\d]|[.,-]\d)", re.I | re.A
    )


def _slots(logged: LoggedQuery, db: Database) -> Iterator[_Slot]:
    """Only a value that has one meaning, and that any comment stays true without."""
    try:
        tree = _parsed(logged.sql)
    except UnfitError:
        return
    alike: dict[str, list[exp.Literal]] = {}
    for node in tree.find_all(exp.Literal):
        alike.setdefault(node.name, []).append(node)
    is_worded = logged.comment and _BLANK not in logged.sql
    for text, nodes in alike.items():
        if not text or (is_worded and not _stands_alone(nodes[0], logged, db)):
            continue
        probes = {_probe(node, tree, db) for node in nodes}
        if (
            len(probes) > 1
            or not (probe := probes.pop())
            or any("start" not in n.meta for n in nodes)
        ):
            continue
        values = [
            value
            for value in db.values(probe)
            if text.startswith(_BLANK) or isinstance(value, str) == nodes[0].is_string
        ]
        if values:
            yield _Slot(text, tuple((n.meta["start"], n.meta["end"] + 1) for n in nodes), values)


def _stands_alone(node: exp.Literal, logged: LoggedQuery, db: Database) -> bool:
    """Named once, and with nothing that holds for it alone, as in "Paris, France" or "4 (top)"."""
    comment = logged.comment or ""
    named = list(_mentions(node.name).finditer(comment))
    if len(named) != 1 or re.match(r"""["']?\s*\(""", comment[named[0].end() :]):
        return False
    if not node.is_string:
        return True
    names = (w for w in _LATER_WORD.findall(comment) if w[0].isupper() or w.casefold() in db.places)
    sql = logged.sql.casefold()
    return all(name in sql or singular(name) in sql for name in map(str.casefold, names))


def _probe(node: exp.Literal, tree: Node, db: Database) -> str | None:
    """A query for the values of what the literal is compared with."""
    test = node.parent
    if isinstance(test, exp.Limit):
        return "VALUES (2), (3), (5), (10)" if node.name != "1" else None
    if not isinstance(test, _TESTS):
        return None
    tested = test.expression if test.this is node else test.this
    if not isinstance(tested, exp.Expr) or tested.find(exp.AggFunc, exp.Select, exp.Window):
        return None
    sources = (tested.find_ancestor(exp.Select) or tree).find_all(exp.Table)
    tables = {source.alias_or_name.lower(): source.name.lower() for source in sources}
    names = {
        table.name.lower(): {c.name.lower() for c in table.columns} for table in db.schema.tables
    }
    owners = set()
    tested = tested.copy()
    for column in list(tested.find_all(exp.Column)):
        among = [tables.get(column.table.lower())] if column.table else tables.values()
        owners |= {name for name in among if name and column.name.lower() in names.get(name, ())}
        column.set("table", None)
    if len(owners) != 1:
        return None
    return f"SELECT DISTINCT {tested.sql(dialect='sqlite')} FROM {spell_name(owners.pop())}"

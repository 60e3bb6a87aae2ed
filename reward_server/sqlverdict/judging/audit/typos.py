"""Typing mistakes that SQLite runs without complaint.

`tier = 'go1d'` asks for a value that no row has, and `"ctiy" = 'Berlin'` compares two strings.
"""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

from sqlglot import exp

from sqlverdict.answer import says_something
from sqlverdict.judging.audit import syntax
from sqlverdict.judging.audit.names import Node
from sqlverdict.judging.audit.trial import Trial, replacing
from sqlverdict.judging.audit.values import as_number, brief, is_date, is_typo, shown
from sqlverdict.sql.statement import quote_name

_MOST_NEAR_VALUES = 200
_FIRST_ROWS = 10_000
# From this length on, one other letter is hardly ever another name.
_LONG = 8

_TESTS = (*syntax.EQUALITIES, *syntax.RANGES, exp.Like, exp.Glob)
_WRAPPERS = (exp.Paren, exp.Distinct, exp.Collate, exp.Cast, exp.TsOrDsToTimestamp)
_OF_ONE_VALUE = (exp.Lower, exp.Upper, exp.Trim, exp.Length, exp.Substring, exp.Round, exp.Abs)


class _Absent(NamedTuple):
    literal: Node
    #: What the literal is compared with: as SQL on `table`, and for a reader.
    table: str
    tested: str
    name: str

    def __str__(self) -> str:
        return f"no row has {self.name} = {shown(self.literal.this)}"


def mistyped_value(trial: Trial) -> str | None:
    typos = [
        (absent, meant)
        for absent in _absent(trial)
        if (meant := _meant(trial, absent)) and not _is_listed(meant, absent.literal)
    ]
    # All at once: mending the first name changes nothing while the last name is wrong too.
    edits = [replacing(absent.literal, exp.Literal.string(meant)) for absent, meant in typos]
    change = trial.change(edits)
    return change and (
        f"{typos[0][0]}, but some have {shown(typos[0][1])}, which changes the answer ({change}); "
        "write the value as it is stored"
    )


def absent_value(trial: Trial) -> str | None:
    """Where gold returns nothing, or a typo is found, other findings say more."""
    if not says_something(trial.answer.rows):
        return None
    for absent in _absent(trial):
        if absent.literal.this.lower() == "null":
            continue  # `<> 'null'` does leave NULL out
        held = f"SELECT {absent.tested} FROM {absent.table} WHERE {absent.tested} NOTNULL LIMIT 1"
        if not _meant(trial, absent) and (rows := trial.ask(held)):
            return (
                f"{absent}, so any other absent value gives the same answer; check it against "
                f"the stored values, such as {shown(rows[0][0])}"
            )
    return None


def _absent(trial: Trial) -> Iterator[_Absent]:
    for operand, operator, literal in _tests(trial):
        template, column = "{}", trial.names.origin(operand)
        while isinstance(column, exp.Lower | exp.Upper | exp.Trim) and not column.expression:
            template, column = template.format(f"{column.key}({{}})"), column.this
        if stored := trial.names.stored(column):
            table, tested = quote_name(stored.table), template.format(quote_name(stored.column))
            test = f"{tested} {operator} {_text(literal.this)}"
            if trial.ask(f"SELECT 1 FROM {table} WHERE {test} LIMIT 1") == []:
                yield _Absent(literal, table, tested, template.format(stored))


def _tests(trial: Trial) -> list[tuple[Node, str, Node]]:
    """Each expression that is tested for being some text, the operator, and that text."""
    operands = syntax.comparisons(trial.nodes(*syntax.EQUALITIES))
    tests = [(others[0], "=", one) for _, one, others in operands if len(others) == 1]
    for case in trial.nodes(exp.Case):
        tests += [(case.this, "=", branch.this) for branch in case.args["ifs"] if case.this]
    for like in trial.nodes(exp.Like):
        if "%" not in like.expression.name:
            tests.append((like.this, "LIKE", like.expression))
    return [test for test in tests if test[2].is_string and test[2].this.strip()]


def _is_listed(meant: str, literal: Node) -> bool:
    """Such as `IN ('gold', 'Gold')`, which allows for both spellings on purpose."""
    clause = literal.find_ancestor(exp.Where, exp.Having, exp.Case, exp.Join, exp.Select)
    return any(other.is_string and other.this == meant for other in clause.find_all(exp.Literal))


def _meant(trial: Trial, absent: _Absent) -> str | None:
    word, tested = _squeezed(absent.literal.this), absent.tested
    plain = f"lower(replace(trim({tested}, char(32, 9, 10, 13)), ' ', ''))"
    # One typo leaves one end as it was, so SQLite can pass over nearly every row.
    half = (len(word) - 1) // 2
    head, tail = _text(word[:half]), _text(word[len(word) - half :])
    search = (
        f"WHERE typeof({tested}) = 'text' "
        f"AND length({plain}) BETWEEN {len(word) - 1} AND {len(word) + 1} "
        f"AND (instr({plain}, lower({head})) = 1 OR substr({plain}, -{half}) = lower({tail})) "
        f"GROUP BY 1 ORDER BY {plain} = lower({_text(word)}) DESC, 2 DESC, 1 "
        f"LIMIT {_MOST_NEAR_VALUES}"
    )
    # If the table is too large, a common value is among its first rows.
    for source in (absent.table, f"(SELECT * FROM {absent.table} LIMIT {_FIRST_ROWS})"):
        if (rows := trial.ask(f"SELECT {tested}, count(*) FROM {source} {search}")) is not None:
            break
    near = [(str(value), count) for value, count in rows or []]
    for value, _ in near:
        if _squeezed(value).casefold() == word.casefold():
            return value
    typos = [(value, count) for value, count in near if is_typo(word, _squeezed(value))]
    # Among many such neighbours it is one more code. 'Mark' for one 'Mary' is another person.
    if len(typos) == 1 and (typos[0][1] > 1 or len(word) >= _LONG):
        return typos[0][0]
    return None


def _squeezed(value: str) -> str:
    return value.strip().replace(" ", "")


def _text(value: str) -> str:
    return exp.Literal.string(value).sql(dialect="sqlite")


def mistyped_column(trial: Trial) -> str | None:
    for literal in trial.nodes(exp.Literal):
        text = literal.this
        if not literal.is_string or as_number(text) is not None or is_date(text):
            continue
        names = {name.lower(): name for name in trial.names.in_reach(literal) or []}
        if not literal.meta.get(syntax.DOUBLE_QUOTED):
            if text.lower() in names and _stands_for_a_column(literal):
                return f"'{brief(text)}' in single quotes is text, not the column; drop the quotes"
        elif names and (_stands_for_a_column(literal) or _is_near_a_column(trial, literal, names)):
            close = get_close_matches(text.lower(), names, n=1)
            cure = f"write {names[close[0]]}" if close else "write a column's name"
            return (
                f'"{brief(text)}" names no column, so SQLite reads it as text; {cure}, '
                "or put text in single quotes"
            )
    return None


def _stands_for_a_column(node: Node) -> bool:
    """Whether it is in a place where constant text would be pointless."""
    while node.arg_key in ("this", "expressions") and isinstance(
        node.parent, (*_WRAPPERS, *_OF_ONE_VALUE, exp.TimeToStr)
    ):
        node = node.parent
    parent = node.parent
    if isinstance(parent, _TESTS):
        others = [other for other in syntax.compared(parent) if other is not node]
        varies = any(other.find(exp.Column, exp.Star, exp.Query) for other in others)
        return node is parent.this and not varies
    if isinstance(parent, exp.Select):
        # In a compound or a subquery it may be a label, or the filler of an EXISTS.
        # Beside an aggregate, 'Total' may label the one row.
        return parent.parent is None and not syntax.has_one_row(parent)
    if isinstance(parent, exp.AggFunc):
        return node is parent.this
    return isinstance(parent, (*syntax.ARITHMETIC, exp.Ordered, exp.Group))


def _is_near_a_column(trial: Trial, literal: Node, names: dict[str, str]) -> bool:
    """Anywhere else, text in double quotes is common. It must look like a name and not a value."""
    if not any(is_typo(literal.this, name) for name in names):
        return False
    parent = literal.parent
    if isinstance(parent, exp.If | exp.Case | exp.Like | exp.Glob) or (
        isinstance(parent, exp.Alias | exp.Select)
        and isinstance(literal.parent_select.parent, exp.SetOperation)
    ):
        return False
    if isinstance(parent, syntax.EQUALITIES) and literal is not parent.this:
        stored = trial.names.stored(parent.this)
        if stored is None:
            return False
        table, column = map(quote_name, stored)
        text = literal.sql(dialect="sqlite")
        return trial.ask(f"SELECT 1 FROM {table} WHERE {column} LIKE {text} LIMIT 1") == []
    return True

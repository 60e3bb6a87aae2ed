"""Puts a logged query into words, where no comment says what it asks.

A question that left out a clause would teach the wrong thing, so whatever is not known here makes
the whole query indescribable.
"""

import re
from collections.abc import Iterable

from sqlglot import exp

from sqlverdict.judging.audit.names import Node
from sqlverdict.tasks.generate.conditions import COMPARISONS, UnfitError, mention
from sqlverdict.tasks.generate.database import Database
from sqlverdict.tasks.generate.english import (
    Wording,
    any_of,
    listed,
    plural,
    say,
    singular,
    words_of,
)
from sqlverdict.tasks.generate.shapes.parts import FUNCTIONS, SHOW

_CLAUSES = {
    "expressions",
    "from_",
    "joins",
    "where",
    "group",
    "having",
    "order",
    "limit",
    "distinct",
}
_AGGREGATES: dict[type, str] = {exp.Avg: "avg", exp.Sum: "sum", exp.Min: "min", exp.Max: "max"}
_ARITHMETIC: dict[type, str] = {
    exp.Add: "plus",
    exp.Sub: "minus",
    exp.Mul: "times",
    exp.Div: "divided by",
}
_OPERATORS: dict[type, str] = {exp.GT: ">", exp.LT: "<", exp.GTE: ">=", exp.LTE: "<="}
_IN_TIME = {">": "after {v}", "<": "before {v}", ">=": "{v} or later", "<=": "{v} or earlier"}
_PERIODS = {"%Y": "year", "%m": "month number", "%Y-%m": "year and month", "%Y-%m-%d": "day"}
_SETS: dict[type, str] = {
    exp.Union: "together with",
    exp.Intersect: "that are also among",
    exp.Except: "except for",
}


def describe(query: Node, db: Database) -> Wording:
    """Raises UnfitError."""
    return say(f"{SHOW} {{answer}}.", answer=_answer(query, db))


def _answer(query: Node, db: Database) -> Wording:
    if isinstance(query, exp.Subquery) and _only(query, "this", "alias"):
        return _answer(query.this, db)
    if type(query) in _SETS and _only(query, "this", "expression", "distinct"):
        joint = _SETS[type(query)] + ("" if query.args.get("distinct") else ", keeping repeats,")
        return say(
            f"{{a}}, {joint} {{b}}", a=_answer(query.this, db), b=_answer(query.expression, db)
        )
    if not isinstance(query, exp.Select) or not _only(query, *_CLAUSES):
        raise UnfitError
    return _Select(query, db).words()


def _only(node: Node, *parts: str) -> bool:
    return all(name in parts or not value for name, value in node.args.items())


class _Select:
    def __init__(self, select: exp.Select, db: Database) -> None:
        self._select, self._db = select, db
        joins = select.args.get("joins") or []
        sources = [part.this for part in (select.args.get("from_"), *joins) if part]
        if not sources or not all(isinstance(source, exp.Table) for source in sources):
            raise UnfitError
        self._nouns = {
            source.alias_or_name.lower(): singular(" ".join(words_of(source.name)))
            for source in sources
        }
        self._tables = {source.alias_or_name.lower(): source.name.lower() for source in sources}
        if len(set(self._nouns.values())) < len(sources):
            raise UnfitError
        self._joins: list[exp.Join] = joins
        self._aliases = {one.alias.lower(): one.this for one in select.expressions if one.alias}

    def words(self) -> Wording:
        args = self._select.args
        rows = self._rows()
        if where := args.get("where"):
            rows = say("{rows} [where|for which] {test}", rows=rows, test=self._test(where.this))
        shown = listed([self._shown(one) for one in self._select.expressions])
        different = "[different|distinct]" if args.get("distinct") else ""
        parts = [say(f"the {different} {{shown}} of [the|all] {{rows}}", shown=shown, rows=rows)]
        if [one.unalias().sql() for one in self._select.expressions] == ["COUNT(*)"]:
            if different:
                raise UnfitError
            parts = [say("the number of {rows}", rows=rows)]
        if group := args.get("group"):
            keys = listed([self._value(self._resolved(key)) for key in group.expressions])
            parts.append(say("[for each|per] {keys}", keys=keys))
        if having := args.get("having"):
            parts.append(say("keeping the groups where {test}", test=self._test(having.this)))
        if order := args.get("order"):
            keys = listed([self._sorted(key) for key in order.expressions], "and then")
            parts.append(say("[sorted|ordered] by {keys}", keys=keys))
        if limit := args.get("limit"):
            parts.append(say("[only|just] the first {n}", n=self._value(limit.expression)))
        return lambda rng: ", ".join(part(rng) for part in parts)

    def _place(self, column: Node, among: Iterable[str] = ()) -> tuple[str, str]:
        """Its table and name. An outer query's column has none, nor has text in double quotes."""
        aliases = [column.text("table").lower()] if column.text("table") else among or self._tables
        tables = {self._tables.get(alias) for alias in aliases}
        for table in self._db.schema.tables:
            names = {one.name.lower() for one in table.columns}
            if table.name.lower() in tables and column.name.lower() in names:
                return table.name.lower(), column.name
        raise UnfitError

    def _ends(self, at: int, join: exp.Join) -> tuple[tuple[str, str], tuple[str, str]]:
        """The two columns that a join equates. Any other test in it would be lost."""
        on, using, aliases = join.args.get("on"), join.args.get("using") or [], list(self._tables)
        if join.side not in ("", "LEFT") or join.method:
            raise UnfitError
        if len(using) == 1:
            return self._place(using[0], aliases[: at + 1]), self._place(
                using[0], [aliases[at + 1]]
            )
        if isinstance(on, exp.EQ) and all(isinstance(s, exp.Column) for s in on.iter_expressions()):
            return self._place(on.this), self._place(on.expression)
        raise UnfitError

    def _rows(self) -> Wording:
        """The table whose rows a join gives comes first, since it is those that are counted."""
        nouns = {self._tables[alias]: plural(noun) for alias, noun in self._nouns.items()}
        parents, notes = set(), []
        for at, join in enumerate(self._joins):
            ends = self._ends(at, join)
            if key := self._db.sole_key(*ends):
                parents.add(key.end.name.lower())
            else:
                sides = (f"{singular(nouns[table])} {' '.join(words_of(c))}" for table, c in ends)
                notes.append(f"(matching {' to '.join(sides)})")
            if join.side:
                nouns[list(nouns)[at + 1]] += " (if any)"
        is_inner = not any(join.side for join in self._joins)
        first, *others = (nouns[t] for t in sorted(nouns, key=lambda t: is_inner and t in parents))
        if not others:
            return any_of(first)
        return say("{a} with their {b} {notes}", a=first, b=listed(others), notes=" ".join(notes))

    def _resolved(self, node: Node) -> Node:
        """ORDER BY and GROUP BY may name a result's column, or give its position."""
        if isinstance(node, exp.Literal) and node.is_int:
            chosen = self._select.expressions[int(node.name) - 1 : int(node.name)]
            return chosen[0].unalias() if chosen else node
        is_bare = isinstance(node, exp.Column) and not node.table
        return self._aliases.get(node.name.lower(), node) if is_bare else node

    def _shown(self, node: Node) -> Wording:
        return any_of("full details") if isinstance(node, exp.Star) else self._value(node.unalias())

    def _sorted(self, key: Node) -> Wording:
        if bool(key.args.get("nulls_first")) == bool(key.args.get("desc")):  # Not SQLite's default.
            raise UnfitError
        way = "descending" if key.args.get("desc") else "ascending"
        return say(f"{{key}} in {way} order", key=self._value(self._resolved(key.this)))

    def _value(self, node: Node) -> Wording:
        if isinstance(node, exp.Column) and not node.is_star:
            self._place(node)
            name = " ".join(words_of(node.name))
            owner = self._nouns.get(node.table.lower(), "") if len(self._nouns) > 1 else ""
            return any_of(f"{owner} {name}" if owner and not name.startswith(owner) else name)
        if isinstance(node, exp.Literal):
            return mention(node.name) if node.is_string else any_of(node.name)
        if isinstance(node, exp.Neg) and isinstance(node.this, exp.Literal):
            return any_of(node.sql())
        if isinstance(node, exp.Paren):
            return say("({inner})", inner=self._value(node.this))
        if isinstance(node, exp.Subquery):
            return say("({inner})", inner=_answer(node, self._db))
        if verb := _ARITHMETIC.get(type(node)):
            return say(
                f"{{a}} {verb} {{b}}", a=self._value(node.this), b=self._value(node.expression)
            )
        return self._call(node)

    def _operand(self, node: Node) -> Wording:
        """Bracketed, or the total of a product would read as a product of the total."""
        return say("({x})" if type(node) in _ARITHMETIC else "{x}", x=self._value(node))

    def _call(self, node: Node) -> Wording:
        if isinstance(node, exp.Count):
            if isinstance(node.this, exp.Distinct) and len(node.this.expressions) == 1:
                return say(
                    "number of different {x} values", x=self._value(node.this.expressions[0])
                )
            if isinstance(node.this, exp.Star | exp.Literal):
                return any_of("count")
            return say("number of known {x} values", x=self._value(node.this))
        if (name := _AGGREGATES.get(type(node))) and not node.expressions:
            return say(f"{FUNCTIONS[name]} {{x}}", x=self._operand(node.this))
        if isinstance(node, exp.Round):
            places = node.args.get("decimals") or exp.Literal.number(0)
            rounded = "{x} rounded to {n} place" + "s" * (places.name != "1")
            return say(rounded, x=self._value(node.this), n=self._value(places))
        if isinstance(node, exp.TimeToStr) and (unit := _PERIODS.get(node.args["format"].name)):
            inner = node.this.this if isinstance(node.this, exp.TsOrDsToTimestamp) else node.this
            return say(f"{unit} of the {{x}}", x=self._value(inner))
        raise UnfitError

    def _test(self, node: Node, is_negated: bool = False) -> Wording:
        if isinstance(node, exp.Not):
            return self._test(node.this, not is_negated)
        if isinstance(node, exp.Paren | exp.And | exp.Or) and is_negated:
            raise UnfitError
        if isinstance(node, exp.Paren):
            return say("({inner})", inner=self._test(node.this))
        if isinstance(node, exp.And | exp.Or):
            sides = (
                say(
                    "({x})" if isinstance(side, exp.And) and node.key == "or" else "{x}",
                    x=self._test(side),
                )
                for side in (node.this, node.expression)
            )
            return listed(list(sides), node.key)
        if (
            not isinstance(node, exp.Predicate)
            or isinstance(node, exp.Exists)
            or isinstance(node.this, exp.Literal)
        ):
            raise UnfitError
        is_negated ^= isinstance(node, exp.NEQ) ^ bool(node.args.get("negate"))
        may_be_alias = isinstance(node.this, exp.Column) and node.find_ancestor(exp.Having)
        value = self._value(self._resolved(node.this) if may_be_alias else node.this)
        return say(f"the {{x}} is {'not ' * is_negated}{{state}}", x=value, state=self._state(node))

    def _state(self, node: Node) -> Wording:
        other = node.args.get("expression")
        if isinstance(node, exp.Is) and isinstance(other, exp.Null):
            return any_of("missing", "null")
        if isinstance(node, exp.In) and (query := node.args.get("query")):
            return say("among {inner}", inner=self._value(query))
        if isinstance(node, exp.In) and node.expressions:
            return say("one of {v}", v=listed([self._value(v) for v in node.expressions], "or"))
        if isinstance(node, exp.Between):
            low, high = (self._value(node.args[end]) for end in ("low", "high"))
            return say("between {a} and {b}", a=low, b=high)
        if isinstance(node, exp.Like) and isinstance(other, exp.Literal):
            return _like(other.name)
        if other and isinstance(node, exp.EQ | exp.NEQ):
            return self._value(other)
        if other and (operator := _OPERATORS.get(type(node))):
            is_day = other.is_string and re.match(r"\d{4}-\d\d", other.name)
            return say((_IN_TIME if is_day else COMPARISONS)[operator], v=self._value(other))
        raise UnfitError


def _like(pattern: str) -> Wording:
    core = pattern.strip("%")
    if "%" in core or "_" in core or core == pattern:
        return say("like the pattern '{v}'", v=pattern)
    verb = "starts with" if pattern[0] != "%" else "ends with" if pattern[-1] != "%" else "contains"
    return say(f"text that {verb} '{{v}}'", v=core)

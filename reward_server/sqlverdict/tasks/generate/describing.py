"""Puts a logged query into words, where no comment says what it asks.

A question that left out a clause would teach the wrong thing, so whatever is not known here makes
the whole query indescribable.
"""

import re

from sqlglot import exp

from sqlverdict.judging.audit.names import Node
from sqlverdict.tasks.generate.conditions import COMPARISONS, UnfitError, mention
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


def describe(query: Node) -> Wording:
    """Raises UnfitError."""
    return say(f"{SHOW} {{answer}}.", answer=_answer(query))


def _answer(query: Node) -> Wording:
    if isinstance(query, exp.Subquery) and _only(query, "this", "alias"):
        return _answer(query.this)
    if type(query) in _SETS and _only(query, "this", "expression", "distinct"):
        joint = _SETS[type(query)] + ("" if query.args.get("distinct") else ", keeping repeats,")
        return say(f"{{a}}, {joint} {{b}}", a=_answer(query.this), b=_answer(query.expression))
    if not isinstance(query, exp.Select) or not _only(query, *_CLAUSES):
        raise UnfitError
    return _Select(query).words()


def _only(node: Node, *parts: str) -> bool:
    return all(name in parts or not value for name, value in node.args.items())


class _Select:
    def __init__(self, select: exp.Select) -> None:
        self._select = select
        joins = select.args.get("joins") or []
        sources = [part.this for part in (select.args.get("from_"), *joins) if part]
        if not sources or not all(isinstance(source, exp.Table) for source in sources):
            raise UnfitError
        self._nouns = {
            source.alias_or_name.lower(): singular(" ".join(words_of(source.name)))
            for source in sources
        }
        if len(set(self._nouns.values())) < len(sources) or not all(map(_is_on_keys, joins)):
            raise UnfitError
        self._are_optional = [join.side == "LEFT" for join in joins]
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

    def _rows(self) -> Wording:
        first, *others = map(plural, self._nouns.values())
        theirs = [
            f"{noun}, if any," if is_optional else noun
            for noun, is_optional in zip(others, self._are_optional, strict=True)
        ]
        return say("{a} with their {b}", a=first, b=listed(theirs)) if others else any_of(first)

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
        way = "descending" if key.args.get("desc") else "ascending"
        return say(f"{{key}} in {way} order", key=self._value(self._resolved(key.this)))

    def _value(self, node: Node) -> Wording:
        if isinstance(node, exp.Column) and not node.is_star:
            if node.table and node.table.lower() not in self._nouns:
                raise UnfitError  # It refers to an outer query's row.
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
            return say("({inner})", inner=_answer(node))
        if verb := _ARITHMETIC.get(type(node)):
            return say(
                f"{{a}} {verb} {{b}}", a=self._value(node.this), b=self._value(node.expression)
            )
        return self._call(node)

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
            return say(f"{FUNCTIONS[name]} {{x}}", x=self._value(node.this))
        if isinstance(node, exp.Round):
            places = node.args.get("decimals") or exp.Literal.number(0)
            return say("{x} rounded to {n} places", x=self._value(node.this), n=self._value(places))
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
            return listed([self._test(node.this), self._test(node.expression)], node.key)
        if not isinstance(node, exp.Predicate) or isinstance(node, exp.Exists):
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


def _is_on_keys(join: exp.Join) -> bool:
    """A join on two columns goes without saying. Any other test in it would be lost."""
    on = join.args.get("on")
    is_equality = isinstance(on, exp.EQ) and all(
        isinstance(side, exp.Column) for side in (on.this, on.expression)
    )
    return join.side in ("", "LEFT") and (is_equality or bool(join.args.get("using")))


def _like(pattern: str) -> Wording:
    core = pattern.strip("%")
    if "%" in core or "_" in core or core == pattern:
        return say("like the pattern '{v}'", v=pattern)
    verb = "starts with" if pattern[0] != "%" else "ends with" if pattern[-1] != "%" else "contains"
    return say(f"text that {verb} '{{v}}'", v=core)

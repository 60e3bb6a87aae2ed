"""Tests on one column, made from real values, and the words for each."""

import calendar
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple, TypeVar

from sqlverdict.protocol import Cell
from sqlverdict.tasks.generate.columns import Column, Role, is_quotable, is_true
from sqlverdict.tasks.generate.database import Table
from sqlverdict.tasks.generate.english import Wording, any_of, listed, say
from sqlverdict.tasks.prompts import spell_value

T = TypeVar("T")


class UnfitError(Exception):
    """What was drawn does not fit this database. The next draw may."""


def pick(rng: Random, choices: Sequence[T]) -> T:
    if not choices:
        raise UnfitError
    return rng.choice(choices)


@dataclass(frozen=True)
class Condition:
    #: The table and the column that it tests.
    place: tuple[str, str]
    #: The test, given the column as the query spells it.
    sql: Callable[[str], str]
    #: It follows a noun, singular or plural: "from Paris".
    phrase: Wording
    #: It can also stand before one: "female".
    adjective: str | None = None


class Degrees(NamedTuple):
    """The adjectives for less and for more of something."""

    less: str
    least: str
    more: str
    most: str

    def comparative(self, is_high: bool) -> str:
        return self.more if is_high else self.less

    def superlative(self, is_high: bool) -> str:
        return self.most if is_high else self.least


_PRICES = Degrees("cheaper", "cheapest", "more expensive", "most expensive")
_LENGTHS = Degrees("shorter", "shortest", "longer", "longest")
_SIZES = Degrees("smaller", "smallest", "larger", "largest")
_BIRTHS = Degrees("older", "oldest", "younger", "youngest")
_DEGREES = {
    "age": Degrees("younger", "youngest", "older", "oldest"),
    "weight": Degrees("lighter", "lightest", "heavier", "heaviest"),
    "height": Degrees("shorter", "shortest", "taller", "tallest"),
    "speed": Degrees("slower", "slowest", "faster", "fastest"),
    **dict.fromkeys(("price", "unit price", "cost"), _PRICES),
    **dict.fromkeys(("length", "duration"), _LENGTHS),
    **dict.fromkeys(("size", "area"), _SIZES),
    **dict.fromkeys(
        ("date of birth", "birth date", "birthdate", "birthday", "birth year"), _BIRTHS
    ),
}
_PARTICIPLE = re.compile(r"\w{3,}ed|born|built|made|sold|paid")
# A title may be a job's, which nobody is named.
_NAMING = {"name": "[named|called]", "title": "titled"}
_SEXES = {"f": "female", "female": "female", "m": "male", "male": "male"}
COMPARISONS = {
    ">": "[more than|greater than|above|over|higher than|larger than] {v}",
    "<": "[less than|below|under|lower than|smaller than] {v}",
    ">=": "[at least {v}|{v} or more|no less than {v}]",
    "<=": "[at most {v}|{v} or less|no more than {v}]",
}
_IN_TIME = {
    "=": "in {v}",
    ">": "[after|later than] {v}",
    "<": "[before|earlier than] {v}",
    ">=": "[in {v} or later|in or after {v}]",
    "<=": "[in {v} or earlier|in or before {v}]",
}
_OPERATORS = (">", ">", ">", "<", "<", ">=", "<=")
TESTED = (Role.CATEGORY, Role.MEASURE, Role.YEAR, Role.DATE, Role.FLAG, Role.NAME)
_WEIGHTS = {Role.CATEGORY: 4, Role.MEASURE: 3, Role.YEAR: 4, Role.DATE: 2, Role.FLAG: 2}


def degrees_of(column: Column) -> Degrees | None:
    return _DEGREES.get(column.phrases[0])


def literal(value: Cell) -> str:
    return spell_value(_plain(value))


def mention(value: Cell) -> Wording:
    """People quote a value only now and then. One that could be misread is always quoted."""
    text = str(_plain(value))
    if not isinstance(value, str) or re.fullmatch(r"\d[\d-]*", text):
        return any_of(text)
    quoted = [f"{mark}{text}{mark}" for mark in "'\"" if mark not in text] or [f"“{text}”"]
    is_clear = re.fullmatch(r"\w[\w -]*\w", text) and not re.search(" (and|or|with) ", text)
    return any_of(*quoted, *[text] * (3 if is_clear else 0))


def _plain(value: Cell) -> Cell:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def some_row(rng: Random, table: Table) -> int:
    """Values that are taken from one row can hold together."""
    return pick(rng, range(len(pick(rng, table.columns).cells)))


def column_to_test(rng: Random, table: Table, avoid: Sequence[Column] = ()) -> Column:
    columns = [one for one in table.having(*TESTED) if len(one.values) > 1 and one not in avoid]
    pick(rng, columns)
    return rng.choices(columns, [_WEIGHTS.get(column.role, 1) for column in columns])[0]


def condition_on(rng: Random, column: Column, row: int) -> Condition:
    value = column.cells[row]
    if column.has_nulls and (value is None or rng.random() < 0.1):
        return _presence(column, value is not None)
    if not is_quotable(value):
        raise UnfitError
    kinds = _KINDS[column.role]
    return rng.choices(list(kinds), list(kinds.values()))[0](rng, column, value)


def _test(column: Column, test: str, phrase: Wording, adjective: str | None = None) -> Condition:
    return Condition((column.table, column.name), lambda ref: f"{ref} {test}", phrase, adjective)


def _being(column: Column, state: Wording, *others: str, **slots: Wording | str) -> Wording:
    """`state` is such as "above 5"."""
    plain = ("whose {c} is {state}", "with [{c}|{a_c}] {state}")
    noun = column.noun
    return say(*plain, *others, c=noun, a_c=column.a_noun, state=state, **slots)


def _presence(column: Column, is_there: bool) -> Condition:
    if is_there:
        phrase = say("with a known {c}", "whose {c} is [known|recorded|not null]", c=column.noun)
    else:
        phrase = say("with no {c}", "whose {c} is [missing|unknown|null]", c=column.noun)
    return _test(column, "IS NOT NULL" if is_there else "IS NULL", phrase)


def _having_value(column: Column, value: Wording, naming: str | None = None) -> Wording:
    others = ["[from|in] {state}"] * 3 * column.is_place
    others += [f"{naming} {{state}}"] * 2 if naming else []
    others += ["of {c} {state}"] * column.is_kind
    return say(
        "whose {c} is {state}", "with [the|] {c} {state}", *others, c=column.noun, state=value
    )


def equal_to(rng: Random, column: Column, value: Cell) -> Condition:
    adjective = None
    if column.words[-1] in ("sex", "gender"):
        adjective = _SEXES.get(str(value).lower())
    elif column.is_kind and re.fullmatch(r"[^\W\d]{3,}", str(value)):
        adjective = str(value)
    phrase = _having_value(column, mention(value), _NAMING.get(column.phrases[0]))
    return _test(column, f"= {literal(value)}", phrase, adjective)


def _other(rng: Random, column: Column, value: Cell) -> Cell:
    return pick(rng, [one for one in column.values if one != value])


def _unequal(rng: Random, column: Column, value: Cell) -> Condition:
    if column.has_nulls:  # A reader would count those, and `!=` does not.
        raise UnfitError
    other = _other(rng, column, value)
    ways = [
        "whose {c} is not {v}",
        "with {a_c} other than {v}",
        *["not from {v}"] * column.is_place,
    ]
    phrase = say(*ways, c=column.noun, a_c=column.a_noun, v=mention(other))
    return _test(column, f"!= {literal(other)}", phrase)


def _among(rng: Random, column: Column, value: Cell) -> Condition:
    values = [value, _other(rng, column, value)]
    if rng.random() < 0.2 and (third := _other(rng, column, value)) not in values:
        values.append(third)
    if len(values) == len(column.values):
        raise UnfitError
    either = say("[either||] {v}", v=listed([mention(one) for one in values], "or"))
    return _test(column, f"IN ({', '.join(map(literal, values))})", _having_value(column, either))


def _like(rng: Random, column: Column, value: Cell) -> Condition:
    words = re.findall(r"[^\W\d_]{3,}", str(value))
    word, way = pick(rng, words), rng.random()
    if way < 0.7:
        part = word if len(words) > 1 else word[:3]
        pattern, verb = f"%{part}%", "[contains|includes|has the substring] '{v}'"
    elif way < 0.9 and str(value).startswith(words[0]):
        part = words[0][: rng.choice((1, 1, 2, 3))]
        pattern, verb = f"{part}%", "[starts|begins] with '{v}'"
    elif str(value).endswith(words[-1]):
        part = words[-1][-rng.choice((1, 2, 3)) :]
        pattern, verb = f"%{part}", "ends with '{v}'"
    else:
        raise UnfitError
    inside = ["with '{v}' in the {c}"] * (way < 0.7)
    phrase = say(f"whose {{c}} {verb}", *inside, c=column.noun, v=part)
    return _test(column, f"LIKE {literal(pattern)}", phrase)


def _compared(rng: Random, column: Column, value: Cell) -> Condition:
    operator, number = rng.choice(_OPERATORS), mention(value)
    others = []
    if (degrees := degrees_of(column)) and "=" not in operator:
        others = [f"{degrees.comparative(operator == '>')} than {{v}}"] * 2
    if counted := column.phrases[0].partition("number of ")[2]:
        amount = {">": "more than", "<": "fewer than", ">=": "at least", "<=": "at most"}
        others = [f"with {amount[operator]} {{v}} {{counted}}"]
    phrase = _being(
        column, say(COMPARISONS[operator], v=number), *others, v=number, counted=counted
    )
    return _test(column, f"{operator} {literal(value)}", phrase)


def _exactly(rng: Random, column: Column, value: Cell) -> Condition:
    phrase = say("whose {c} is {v}", "with {c} [equal to|of|] {v}", c=column.noun, v=mention(value))
    return _test(column, f"= {literal(value)}", phrase)


def _between(rng: Random, column: Column, value: Cell) -> Condition:
    ends = [value, _other(rng, column, value)]
    if column.role is Role.DATE:
        ends = [str(end)[:10] for end in ends]
    low, high = sorted(ends, key=lambda end: (0, end) if isinstance(end, str) else (end or 0, ""))
    state = say("between {a} and {b}", "from {a} to {b}", a=mention(low), b=mention(high))
    return _by_day(column, f"BETWEEN {literal(low)} AND {literal(high)}", _when(column, state))


def _when(column: Column, state: Wording) -> Wording:
    if column.phrases[0] in ("year", "date"):
        return _being(column, state, "{state}", "{state}")
    if verb := next(filter(_PARTICIPLE.fullmatch, column.words), None):
        return _being(column, state, *["{verb} {state}"] * 3, verb=verb)
    return _being(column, state, *["born {state}"] * 3 * (degrees_of(column) is _BIRTHS))


def _in_year(rng: Random, column: Column, value: Cell) -> Condition:
    operator = rng.choice(("=", "=", "=", *_OPERATORS))
    phrase = _when(column, say(_IN_TIME[operator], v=mention(value)))
    return _test(column, f"{operator} {literal(value)}", phrase)


def _in_years(rng: Random, column: Column, value: Cell) -> Condition:
    years = sorted([value, _other(rng, column, value)], key=str)
    phrase = _when(column, say("in [either|] {v}", v=listed(list(map(mention, years)), "or")))
    return _test(column, f"IN ({', '.join(map(literal, years))})", phrase)


def _in_period(rng: Random, column: Column, value: Cell) -> Condition:
    year, month = str(value)[:4], str(value)[5:7]
    form, period, words = "%Y", year, year
    if rng.random() < 0.4:
        form, period, words = (
            "%Y-%m",
            f"{year}-{month}",
            f"{calendar.month_name[int(month)]} {year}",
        )
    return Condition(
        (column.table, column.name),
        lambda ref: f"strftime('{form}', {ref}) = '{period}'",
        _when(column, say("in {v}", v=words)),
    )


def _around_day(rng: Random, column: Column, value: Cell) -> Condition:
    operator, day = rng.choice(("=", *_OPERATORS)), str(value)[:10]
    state = say(re.sub(r"\bin\b", "on", _IN_TIME[operator]), v=day)
    return _by_day(column, f"{operator} '{day}'", _when(column, state))


def _by_day(column: Column, test: str, phrase: Wording) -> Condition:
    """As text, any time of a day is later than the day."""
    if column.role is Role.DATE and column.has_times:
        return Condition((column.table, column.name), lambda ref: f"date({ref}) {test}", phrase)
    return _test(column, test, phrase)


def _flagged(rng: Random, column: Column, value: Cell) -> Condition:
    first, *rest = column.words
    quality = " ".join(rest if first in ("is", "has", "if") and rest else column.words)
    quality, is_on = quality.removesuffix(" flag").removesuffix(" yn"), is_true(value)
    if first == "has":
        phrase, adjective = say("with {q}" if is_on else "without {q}", q=quality), None
    else:
        phrase = say(f"{'' if is_on else 'not '}[marked|flagged] as {{q}}", q=quality)
        adjective = quality if is_on and (first == "is" or quality.endswith("ed")) else None
    return _test(column, f"= {literal(value)}", phrase, adjective)


_KINDS: dict[Role, dict[Callable[[Random, Column, Cell], Condition], int]] = {
    Role.CATEGORY: {equal_to: 14, _unequal: 2, _among: 3},
    Role.NAME: {equal_to: 3, _like: 3},
    Role.MEASURE: {_compared: 8, _between: 2, _exactly: 1},
    Role.YEAR: {_in_year: 7, _in_years: 2, _between: 1},
    Role.DATE: {_in_period: 3, _around_day: 3, _between: 1},
    Role.FLAG: {_flagged: 1},
}

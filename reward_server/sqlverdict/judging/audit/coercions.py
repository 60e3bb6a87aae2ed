"""Text that SQLite takes for a number, and numbers that it takes for text.

It has no date type: in arithmetic or a cast, '2025-06-01' is the number 2025. And numbers stored as
text sort by their first digit: '90' is more than '150'.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

from sqlglot import exp

from sqlverdict.judging.audit.names import Node, Stored
from sqlverdict.judging.audit.syntax import (
    ARITHMETIC,
    EQUALITIES,
    PASSING_ON,
    RANGES,
    call_name,
    cast_type,
    compared,
    comparisons,
    filled,
    spelt,
)
from sqlverdict.judging.audit.trial import Edit, Trial
from sqlverdict.judging.audit.values import as_number, is_date, shown

_MAKE_A_DATE = (exp.Date, exp.CurrentDate, exp.CurrentTime, exp.CurrentTimestamp)
_FUNCTION_FOR_TYPE = {"DATE": "date", "TIME": "time"}
_FORMAT_FOR_DIGITS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d"}
_UNQUOTED_DATE = re.compile(r"\d{4} ([-/]) \d\d? \1 \d\d?")
_YEAR = re.compile(r"[12]\d{3}")
# The rest may be stand-ins for a missing date.
_LEAST_SHARE_OF_DATES = 0.6
# Dates this many years apart are subtracted for an age, which is counted in years.
_LEAST_AGE = 15

_EXTREMES = (exp.Min, exp.Max, exp.Least, exp.Greatest)
_MAKE_TEXT = (exp.TimeToStr, exp.Substring, exp.Replace)
#: Words such as '' and 'null' that stand for a missing number.
_MOST_STAND_INS = 2
# Made of digits, but no amount, so the order of text is as right as any.
_CODE_NAME = re.compile(
    r"(?:zip|postal|post(?=.?code)|phone|fax).?(?:code|no|number)?$", re.IGNORECASE
)

_IS_NUMBER = "(typeof(?) <> 'text' OR (? GLOB '*[0-9]*' AND ? NOT GLOB '*[^0-9 $,.%+-]*'))"
# `+ 0` because sqlglot would write a cast to NUMERIC as one to REAL.
_NUMBER = "iif(typeof(?) = 'text', replace(replace(?, ',', ''), '$', '') + 0, ?)"
_NUMBER_OR_NULL = f"iif({_IS_NUMBER}, {_NUMBER}, NULL)"
_NUMBER_OR_ITSELF = f"iif({_IS_NUMBER}, {_NUMBER}, ?)"


def date_as_number(trial: Trial) -> str | None:
    return _in_a_cast(trial) or _in_arithmetic(trial) or _beside_a_number(trial)


def _in_a_cast(trial: Trial) -> str | None:
    casts = [
        cast
        for cast in trial.nodes(exp.Cast)
        if re.search("DATE|TIME", cast_type(cast)) and _holds_dates(trial, cast.this)
    ]
    change = trial.change([(cast, _as_function) for cast in casts])
    return change and (
        f"CAST({spelt(casts[0].this)} AS {cast_type(casts[0])}) keeps only the first number, "
        f"which changes the answer ({change}); write {spelt(_as_function(casts[0]))}"
    )


def _as_function(cast: Node) -> Node:
    return exp.Anonymous(
        this=_FUNCTION_FOR_TYPE.get(cast_type(cast), "datetime"), expressions=[cast.this.copy()]
    )


def _in_arithmetic(trial: Trial) -> str | None:
    for node in trial.nodes(*ARITHMETIC, exp.Sum, exp.Avg):
        operands = list(node.iter_expressions())
        dated = any(_holds_dates(trial, operand) for operand in operands)
        wants_years = dated and any(_asks_for_the_year(node, operand) for operand in operands)
        if dated and not wants_years and not _is_an_age(trial, node):
            return (
                f"{spelt(node)} takes the text of a date or time for its first number, such as "
                "the year; put each date in julianday() to count days, or use date() with a "
                "modifier such as '+7 days'"
            )
    return None


def _asks_for_the_year(node: Node, operand: Node) -> bool:
    """`born + 0`, `2025 - born` and the decade `born / 10` want just what SQLite gives."""
    if isinstance(operand, exp.Cast):
        operand = operand.this
    if isinstance(operand, exp.TimeToStr):
        return bool(operand.args["format"].name == "%Y")
    if not operand.is_int:
        return False
    if isinstance(node, exp.Sub):
        return bool(_YEAR.fullmatch(operand.name))
    if isinstance(node, exp.Div) and operand.name in ("10", "100"):
        return True
    return bool(operand.name == ("0" if isinstance(node, exp.Add) else "1"))


def _is_an_age(trial: Trial, node: Node) -> bool:
    if not isinstance(node, exp.Sub):
        return False
    later, earlier = (_usual_year(trial, operand) for operand in (node.this, node.expression))
    return bool(later and earlier and later - earlier >= _LEAST_AGE)


def _usual_year(trial: Trial, node: Node) -> float | None:
    origin = trial.names.origin(node, (*PASSING_ON, exp.Date))
    if isinstance(origin, Stored):
        values = trial.sample(origin)
    else:
        values = [origin.this] if origin.is_string else []
    starts = (str(value)[:4] for value in values if is_date(value))
    years = [int(start) for start in starts if _YEAR.fullmatch(start)]
    return median(years) if years else None


def _beside_a_number(trial: Trial) -> str | None:
    for test, operand, others in comparisons(trial.nodes(*EQUALITIES, *RANGES)):
        sums = (other for other in others if isinstance(other, ARITHMETIC))
        unquoted = [one for one in sums if _UNQUOTED_DATE.fullmatch(one.sql("sqlite"))]
        digits = {len(other.name) if other.is_int else 0 for other in others}
        form = _FORMAT_FOR_DIGITS.get(digits.pop()) if len(digits) == 1 else None
        if not (unquoted or form) or not _holds_dates(trial, operand):
            continue
        if unquoted:
            return f"{spelt(unquoted[0])} is arithmetic, not a date; put the date in single quotes"
        as_digits = partial(filled, f"CAST(strftime('{form}', ?) AS INTEGER)")
        if change := trial.change([(operand, as_digits)]):
            return (
                f"{spelt(test)} compares the text of a date with a number, which changes the "
                f"answer ({change}); compare it with a whole date in quotes"
            )
    return None


def _holds_dates(trial: Trial, node: Node) -> bool:
    origin = trial.names.origin(node, PASSING_ON)
    if isinstance(origin, Stored):
        values = trial.sample(origin)
        dates = sum(map(is_date, values))
        return dates > 0 and dates >= _LEAST_SHARE_OF_DATES * len(values)
    if isinstance(origin, exp.TimeToStr):
        return is_date(re.sub("%[mdHMS]", "01", origin.args["format"].name.replace("%Y", "2001")))
    if origin.is_string:
        return is_date(origin.this)
    return isinstance(origin, _MAKE_A_DATE) or call_name(origin) in ("date", "time", "datetime")


def numbers_as_text(trial: Trial) -> str | None:
    edits: dict[tuple[str, str], list[Edit]] = {}
    for operand, some in _uses(trial):
        if complaint := _complaint(trial, operand):
            edits.setdefault(complaint, []).extend(some)
    for (cause, cure), some in edits.items():
        if change := trial.change(some):
            return f"{cause}, which changes the answer ({change}); {cure}"
    return None


def _uses(trial: Trial) -> Iterator[tuple[Node, list[Edit]]]:
    """Each operand that is sorted or compared, and the edits that do so by number."""
    or_null, or_itself = partial(filled, _NUMBER_OR_NULL), partial(filled, _NUMBER_OR_ITSELF)
    for key in trial.nodes(exp.Ordered):
        # Either way, what is not a number comes last.
        by_number = or_null if key.args.get("desc") else or_itself
        if (item := trial.names.selected(key.this)) is not None:
            by_number = partial(_instead, by_number, item.unalias())
        yield key.this, [(key.this, by_number)]
    for call in trial.nodes(*_EXTREMES):
        listed = call.this if isinstance(call.this, exp.Distinct) else call
        arguments = [one for one in listed.iter_expressions() if not one.find(*_EXTREMES)]
        edits: list[Edit] = [(argument, or_null) for argument in arguments]
        if isinstance(call.parent, exp.Select | exp.Alias) and isinstance(
            call.parent_select.parent, exp.SetOperation
        ):
            edits.append((call, partial(filled, "CAST(? AS TEXT)")))  # or 9 would not meet '9'
        yield from ((argument, edits) for argument in arguments)
    for test, operand, others in comparisons(trial.nodes(*RANGES, *EQUALITIES)):
        origins = [trial.names.origin(other) for other in others]
        if isinstance(test, RANGES):
            if not any(_is_a_word(trial, origin) for origin in origins):
                yield operand, [(one, or_null) for one in compared(test)]
        elif operand.arg_key != "query" and any(map(_is_a_number, origins)):
            yield operand, [(operand, or_itself)]


def _instead(edit: Callable[[Node], Node], item: Node, _alias: Node) -> Node:
    return edit(item)


def _is_a_word(trial: Trial, origin: Stored | Node) -> bool:
    if isinstance(origin, Stored):
        return all(as_number(value) is None for value in trial.sample(origin))
    return bool(origin.is_string) and as_number(origin.this) is None


def _is_a_number(origin: Stored | Node) -> bool:
    """Or will be, once `min` and `max` go by number."""
    return isinstance(origin, _EXTREMES) or (not isinstance(origin, Stored) and origin.is_number)


def _meets_a_number(operand: Node) -> bool:
    test = operand.parent
    return isinstance(test, (*RANGES, *EQUALITIES)) and any(o.is_number for o in compared(test))


def _complaint(trial: Trial, operand: Node) -> tuple[str, str] | None:
    """The cause and the cure, if this is text that stands for numbers."""
    origin = trial.names.origin(operand, PASSING_ON)
    if isinstance(origin, _MAKE_TEXT) and _meets_a_number(operand):
        return (
            f"{spelt(origin)} is text and is compared with a number",
            f"write CAST({spelt(origin)} AS INTEGER)",
        )
    if not isinstance(origin, Stored):
        return None
    if _CODE_NAME.search(origin.column) and not _meets_a_number(operand):
        return None
    values = trial.sample(origin)
    texts = [value for value in values if isinstance(value, str)]
    words = [text for text in texts if as_number(text) is None]
    if not texts or len(words) > min(_MOST_STAND_INS, len(values) // 2):
        return None
    if any(char.isdigit() for word in words for char in word):
        return None
    if len(words) == len(texts):
        return (
            f"{origin} holds text such as {shown(words[0])} among its numbers, and text counts as "
            "more than any number",
            "store NULL in its place, or leave those rows out",
        )
    example = next(text for text in texts if text not in words)
    number = f"replace({origin.column}, ',', '')" if "," in "".join(texts) else origin.column
    number = f"ltrim({number}, '$')" if "$" in example else number
    return (
        f"{origin} holds numbers as text, such as {shown(example)}, and gold sorts or compares "
        "them as text",
        f"write CAST({number} AS REAL), or store them as numbers",
    )

"""What gold takes for granted about a `db_sql`'s empty tables, where no row can show it."""

import re
from dataclasses import replace

from sqlverdict.engines.sqlite.variants.analysis import Analysis
from sqlverdict.engines.sqlite.variants.formats import Format
from sqlverdict.engines.sqlite.variants.layout import Link
from sqlverdict.engines.sqlite.variants.plan import TablePlan
from sqlverdict.engines.sqlite.variants.profile import named_after

_KEY = re.compile(r"(.*?)_?(?:u?id|code|key|number|num|no)")
_SHORTEST_STEM = 3

_Tables = dict[str, TablePlan]


def guess_formats(empty: _Tables, analysis: Analysis) -> None:
    """Text that gold adds up holds numerals, and what gold compares with a word holds words."""
    for table, column in analysis.added:
        if _has(empty, table, column) and empty[table].profile.forms[column].kind is str:
            _reformat(empty[table], column, [str(n) for n in range(11, 41, 3)])
    worded = [one for one in analysis.conditions if one.is_match and _has_word(one.literals)]
    others = {place for one in analysis.conditions if one not in worded for place in one.places}
    for place in (one.places[0] for one in worded if len(one.places) == 1):
        table, column = place
        if _has(empty, *place) and place not in others and place not in analysis.added:
            known = empty[table].profile
            is_rowid = known.table.primary_key == (column,) and "INT" in _type(empty[table], column)
            if known.forms[column].kind is int and not is_rowid:
                _reformat(empty[table], column, Format(column, "TEXT", []).values)


def guess_join_keys(empty: _Tables, analysis: Analysis) -> None:
    """A join has a key at one end, such as `stuid` in `student` or `code` in `country`."""
    for one, other, is_join in analysis.pairs:
        places = one, other
        if is_join and _has(empty, *one) and _has(empty, *other):
            keys = [end for end in places if _is_named_as_key(*end)]
            is_known = any((column,) in empty[table].unique for table, column in places)
            if len(keys) == 1 and not is_known and not empty[keys[0].table].unique:
                empty[keys[0].table].unique.append((keys[0].column,))


def guess_unique_names(empty: _Tables, analysis: Analysis, parents: set[str]) -> None:
    """A gold that picks, groups or matches the rows that it joins to by name means one row each."""
    picked = [one.places[0] for one in analysis.conditions if one.is_equality]
    for place in picked + analysis.grouped + analysis.matched:
        table, column = place
        if table in parents and _has(empty, *place) and place not in analysis.repeating:
            names = ["name", "title", *named_after(table, "name"), *named_after(table, "")]
            if column in names and (column,) not in empty[table].unique:
                empty[table].unique.append((column,))


def rests_on_a_guess(link: Link, empty: _Tables) -> bool:
    """Whether only names suggest both the reference and the key that it leads to."""
    if link.table not in empty or link.parent not in empty:
        return False
    child, parent = (empty[name].profile.table for name in (link.table, link.parent))
    return link not in child.links and not parent.unique


def _is_named_as_key(table: str, column: str) -> bool:
    if not (found := _KEY.fullmatch(column)):
        return False
    stem = found[1]
    is_short_for = len(stem) >= _SHORTEST_STEM and table.startswith(stem)
    return not stem or is_short_for or any(n.endswith(f"_{stem}") for n in named_after(table, ""))


def _has_word(literals: list[str]) -> bool:
    return any(map(str.isalpha, "".join(literals)))


def _has(empty: _Tables, table: str, column: str) -> bool:
    return table in empty and column in empty[table].columns


def _type(table: TablePlan, column: str) -> str:
    return table.profile.table.columns[column].type


def _reformat(table: TablePlan, column: str, values: list[str]) -> None:
    """In a copy, since the profile serves other golds too. A CHECK's own values stay."""
    known = table.profile
    if column not in known.closed:
        form = Format(column, _type(table, column), values)
        table.profile = replace(known, forms=known.forms | {column: form}, stocks={})

"""Joins what the data shows with what gold asks, into a plan."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import date

from sqlverdict.engines.sqlite.variants import guesses
from sqlverdict.engines.sqlite.variants.analysis import Analysis
from sqlverdict.engines.sqlite.variants.layout import Link, Place
from sqlverdict.engines.sqlite.variants.plan import TablePlan, parents_first
from sqlverdict.engines.sqlite.variants.profile import Profile

# A lookup table names codes: it is narrow, and far shorter than a table that refers to it.
_LOOKUP_WIDTH, _LOOKUP_RATIO = 5, 5
_NAME_SHARE = 0.95
_ROWS_THAT_PROVE = 50
_IDENTIFIER = re.compile(r"(id|no|nr|num|number|code|key|rank|year|phone|ssn)$|^(id|rank)")

_Tables = dict[str, TablePlan]


def depended_on(read: Iterable[Place], profile: Profile) -> list[Place]:
    """These columns, and those that they are copied or computed from."""
    places = list(dict.fromkeys(read))
    for place in places:
        if formula := profile.formulas(place.table).get(place.column):
            link = formula.link
            by = [Place(link.table, column) for column in link.columns] if link else []
            places += [one for one in (*formula.sources, *by) if one not in places]
    return places


def make_plan(
    analysis: Analysis, read: list[Place], names: list[str], profile: Profile, trusts_data: bool
) -> tuple[list[TablePlan], list[TablePlan]]:
    """What gold's result depends on and what that refers to, and the rest of the named tables.

    Parents come first in each. `read` is from `depended_on`.
    """
    tables = {name: _table_plan(name, profile, names, trusts_data) for name in names}
    empty = {n: t for n, t in tables.items() if profile.guesses_keys and not t.profile.sample.size}
    guesses.guess_formats(empty, analysis)
    guesses.guess_join_keys(empty, analysis)
    for name, table in tables.items():
        for link in profile.links(name):
            if analysis.seeks_absence and guesses.rests_on_a_guess(link, empty):
                continue  # gold may be after the rows that break it
            if _is_usable(link, tables):
                table.links.append(link)
            elif link.parent in tables and link[:2] != link[2:4]:
                table.unsteered.append(link)
    for one, other, is_join in analysis.pairs:
        if len(ends := _originals(tables, [one, other])) == 2:
            _link_pair(tables, *ends, is_join=is_join)
    _start_circles(tables)
    for place in read:
        if place.table in tables:
            tables[place.table].read.add(place.column)
    gold_tables = [name for name in dict.fromkeys(place.table for place in read) if name in tables]
    joined_to = {link.parent for name in gold_tables for link in tables[name].links if link.strict}
    guesses.guess_unique_names(empty, analysis, joined_to)
    _let_names_identify(tables, analysis, gold_tables)
    _let_groups_form(tables, analysis, gold_tables)
    _place_conditions(tables, analysis)
    for table in tables.values():
        for link in table.links:
            parent = tables[link.parent]
            parent.referenced.update(link.references * link.strict)
            rivals = sum(link.columns[0] in pair for pair in table.profile.sample.apart)
            parent.fewest_rows = max(parent.fewest_rows, 1 + rivals)
        _cover_parents(table, tables, analysis)
    for table in tables.values():
        _let_measures_repeat(table, analysis)
        if not trusts_data:
            declared = table.profile.table.unique
            table.unique = [k for k in table.unique if k in declared or {*k} <= table.referenced]
        table.seeks_absence = analysis.seeks_absence
        table.is_lookup = trusts_data and gold_tables != [table.name] and _is_lookup(table, tables)

    parents = {n: [link.parent for link in t.links + t.unsteered] for n, t in tables.items()}
    core = [tables[name] for name in parents_first(gold_tables, parents)]
    for table in core:
        table.aimed_links = [
            link
            for link in table.links
            if not table.read.isdisjoint(link.columns)
            and (tables[link.parent].conditions or tables[link.parent].aimed_links)
        ]
    rest = parents_first([*gold_tables, *tables], parents)[len(core) :]
    return core, [tables[name] for name in rest]


def _table_plan(name: str, profile: Profile, names: list[str], trusts_data: bool) -> TablePlan:
    known = profile.table(name)
    table = known.table
    formulas = {
        column: formula
        for column, formula in profile.formulas(name).items()
        if trusts_data
        and (not formula.link or {formula.link.table, formula.link.parent} <= set(names))
    }
    columns = [
        key
        for key, column in table.columns.items()
        if not column.generated and (key not in formulas or formulas[key].is_rollup)
    ]
    keys = dict.fromkeys(table.unique + known.sample.unique)
    # Whether such a column is NULL matters more than that its values have not repeated so far.
    optional = {(name,) for _, name in known.sample.settles_null} - set(table.unique)
    unique = [key for key in keys if set(key) <= set(columns) and key not in optional]
    return TablePlan(name, known, columns, formulas, unique, trusts_data)


def _cover_parents(table: TablePlan, tables: _Tables, analysis: Analysis) -> None:
    """Where each real parent has children to sum up, a join to them loses none."""
    sample = table.profile.sample
    for name, formula in table.formulas.items():
        if formula.is_rollup and formula.link and formula.link in tables[formula.link.table].links:
            has_childless = sample.null_share[name] or 0 in sample.values[name]
            is_sought = analysis.seeks_absence and formula.link.table in analysis.tables
            if not (has_childless or is_sought):
                tables[formula.link.table].covering = formula.link


def _is_lookup(table: TablePlan, tables: _Tables) -> bool:
    """Codes with their labels, such as genders or statuses, which a query may write out."""
    profile, width = table.profile, len(table.columns)
    if table.links or not table.referenced or profile.sample.size < 2 or width > _LOOKUP_WIDTH:
        return False
    labels = [
        c for c in table.columns if c not in table.referenced and profile.forms[c].kind is str
    ]
    if not labels or not any((column,) in table.unique for column in table.referenced):
        return False
    return width == 2 or any(
        other.profile.sample.size >= _LOOKUP_RATIO * profile.sample.size
        for other in tables.values()
        if any(link.parent == table.name for link in other.links)
    )


def _has(tables: _Tables, place: Place) -> bool:
    return place.table in tables and place.column in tables[place.table].columns


def _is_usable(link: Link, tables: _Tables) -> bool:
    ends = [(link.table, link.columns), (link.parent, link.references)]
    return link[:2] != link[2:4] and all(
        _has(tables, Place(table, column)) for table, columns in ends for column in columns
    )


def _parent_of(tables: _Tables, table: str, column: str) -> Place | None:
    for link in tables[table].links:
        if column in link.columns and link.strict and column not in tables[table].sources:
            return Place(link.parent, link.references[link.columns.index(column)])
    return None


def _copied_from(tables: _Tables, table: str, column: str) -> Place | None:
    """A parent with one child has that child's value as its sum, so a rollup counts too."""
    formula = tables[table].formulas.get(column)
    if not formula or not formula.link or not formula.sources:
        return None
    kinds = {s: tables[s.table].profile.sample.distinct[s.column] for s in formula.sources}
    return max(formula.sources, key=kinds.__getitem__)


def _source(tables: _Tables, place: Place, *, by_links: bool = True) -> Place:
    """Where a column's values first come from, through copies and perhaps through references."""
    seen = {place}
    while place.table in tables:
        source = _copied_from(tables, *place) or (by_links and _parent_of(tables, *place))
        if not source or source in seen:
            break
        seen.add(place := source)
    return place


def _originals(tables: _Tables, places: list[Place]) -> list[Place]:
    """These columns, or those that they are copies of, where values are drawn for them."""
    sources = (_source(tables, place, by_links=False) for place in places)
    return [source for source in sources if _has(tables, source)]


def _link_pair(tables: _Tables, one: Place, other: Place, *, is_join: bool) -> None:
    """A join that gold makes is a key, declared or not. Other pairs only share some values."""
    forms = [tables[end.table].profile.forms[end.column] for end in (one, other)]
    has_data = all(tables[end.table].profile.sample.values[end.column] for end in (one, other))
    if has_data and not is_join and not forms[0].shares_a_kind(forms[1]):
        return  # sharing values would put words among numbers
    if _source(tables, one) == _source(tables, other):
        return

    def seniority(place: Place) -> tuple[bool, ...]:
        table = tables[place.table]
        return (
            _parent_of(tables, *place) is not None,
            (place.column,) == table.profile.table.primary_key,
            (place.column,) in table.profile.table.unique,
            (place.column,) in table.unique,
        )

    child, parent = sorted((other, one), key=seniority)
    if _parent_of(tables, *child):
        child = _source(tables, child)
        is_join = False
    if not _has(tables, child):
        return
    is_key = (parent.column,) in tables[parent.table].unique
    own, theirs = (set(tables[t].profile.sample.values[column]) for t, column in (child, parent))
    refers = is_join or (bool(own) and own <= theirs and child.table != parent.table)
    link = Link(child.table, (child.column,), parent.table, (parent.column,), is_key and refers)
    if all(child.column not in known.columns for known in tables[child.table].links):
        tables[child.table].links.append(link)


def _let_names_identify(tables: _Tables, analysis: Analysis, gold_tables: list[str]) -> None:
    """A gold that tells rows apart by a name that hardly ever repeats takes it never to repeat."""
    parents = {link.parent for name in gold_tables for link in tables[name].links}
    repeating = analysis.repeating + [one for one in analysis.grouped if one.table not in parents]
    for place in analysis.identifying + analysis.grouped:
        if _has(tables, place) and not _parent_of(tables, *place) and place not in repeating:
            table = tables[place.table]
            sample, key = table.profile.sample, (place.column,)
            present = sample.size * (1 - sample.null_share[place.column])
            is_a_name = table.profile.forms[place.column].kind is str and present > 0
            if is_a_name and sample.distinct[place.column] >= _NAME_SHARE * present:
                table.unique += [key] * (key not in table.unique)


def _let_measures_repeat(table: TablePlan, analysis: Analysis) -> None:
    """In a short table, ages, prices and dates are distinct only by chance."""
    profile = table.profile
    named = {place for c in table.conditions if c.is_equality for place in c.places}
    named.update(analysis.identifying, analysis.grouped, analysis.sorted_by)
    keys = table.referenced.union(*(link.columns for link in table.links))
    table.unique = [
        key
        for key in table.unique
        if key in profile.table.unique
        or len(key) > 1
        or key[0] in keys
        or Place(table.name, key[0]) in named
        or profile.forms[key[0]].kind not in (int, date)
        or profile.sample.distinct[key[0]] >= _ROWS_THAT_PROVE
        or _IDENTIFIER.search(key[0])
    ]


def _let_groups_form(tables: _Tables, analysis: Analysis, gold_tables: list[str]) -> None:
    """A gold that counts by a column expects it to repeat, though the real data has not yet."""
    grouped_tables = {place.table for place in analysis.grouped}
    references = [
        Place(link.table, link.columns[0])
        for name in gold_tables
        for link in tables[name].links
        if link.parent in gold_tables
        and (link.parent in grouped_tables or Place(name, link.columns[0]) in analysis.grouped)
    ]
    is_simple = len(gold_tables) == len(analysis.grouped) == 1
    for place in references or analysis.grouped * is_simple:
        key = (place.column,)
        if _has(tables, place) and key not in tables[place.table].profile.table.unique:
            table = tables[place.table]
            table.unique = [other for other in table.unique if other != key]


def _place_conditions(tables: _Tables, analysis: Analysis) -> None:
    """A condition on a reference or a copy is met in the table that the value comes from."""
    sharing = defaultdict(list)
    for link in (link for table in tables.values() for link in table.links if not link.strict):
        sharing[Place(link.table, link.columns[0])].append(Place(link.parent, link.references[0]))
    for condition in analysis.conditions:
        places = [condition.places]
        if len(condition.places) == 1:
            source = _source(tables, condition.places[0])
            places = [(source,), *((_source(tables, other),) for other in sharing[source])]
        for moved in places:
            if all(_has(tables, place) and not _parent_of(tables, *place) for place in moved):
                tables[moved[0].table].conditions.append(condition._replace(places=moved))
    for place in _originals(tables, analysis.sorted_by if analysis.reach else []):
        tables[place.table].sorted_by.add(place.column)
    # NULL sorts first, so `ORDER BY x LIMIT 1` would part from `min(x)`, which means the same.
    # And it would part a sum divided by a count from the average.
    for place in _originals(tables, analysis.sorted_by + analysis.summed):
        tables[place.table].present.add(place.column)
    for place in _originals(tables, analysis.averaged):
        tables[place.table].averaged.add(place.column)


def _start_circles(tables: _Tables) -> None:
    """Let a column draw its own values if its references never reach one that does.

    Such is the tenant in `FOREIGN KEY (tenant, boss) REFERENCES staff (tenant, id)`.
    """
    parents: defaultdict[Place, list[Place]] = defaultdict(list)
    for table in tables.values():
        for link in (link for link in table.links if link.strict):
            for own, theirs in zip(link.columns, link.references, strict=True):
                parents[Place(link.table, own)].append(Place(link.parent, theirs))
    for place in list(parents):
        reached = list(parents[place])
        for one in reached:
            reached += [other for other in parents.get(one, ()) if other not in reached]
        if place in reached and all(one in parents for one in reached):
            tables[place.table].sources.add(place.column)
            del parents[place]

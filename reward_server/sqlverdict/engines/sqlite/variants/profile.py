"""All that variants know of one real database. It is read once, and serves every gold."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from random import Random

from sqlverdict.answer import Row
from sqlverdict.engines.limits import Limits
from sqlverdict.engines.sqlite.variants.analysis import analyse_query
from sqlverdict.engines.sqlite.variants.formats import Format, shaped_for
from sqlverdict.engines.sqlite.variants.formulas import Formula, find_formulas
from sqlverdict.engines.sqlite.variants.images import make_template
from sqlverdict.engines.sqlite.variants.layout import Layout, Link, Place, Table, names_in
from sqlverdict.engines.sqlite.variants.sample import Fetch, TableSample, take_sample
from sqlverdict.sql.statement import quote_name

_MOST_TABLES = 48
_FEW_VALUES = 24
_CELL_BYTES, _OBJECT_BYTES = 70, 600


@dataclass
class TableProfile:
    table: Table
    sample: TableSample
    forms: dict[str, Format]
    #: Columns for which no value may be made up.
    closed: frozenset[str]
    stocks: dict[object, list[Row]] = field(default_factory=dict)

    def stock(self, column: str, size: int, *, is_unique: bool, is_read: bool) -> list[Row]:
        """Distinct values to draw from, in a fixed order: `size` or more for a unique column."""
        key = column, size, is_unique, is_read
        if key in self.stocks:
            return self.stocks[key]
        form, chance = self.forms[column], Random(column)
        values = dict.fromkeys(form.values)
        # A column of one value must vary if gold reads it, or that value would pass as an answer.
        # So must a measure, such as a quantity that has always been 1.
        is_constant = self.sample.distinct[column] == 1 and not (is_read or form.scale)
        if not is_unique:
            # Numbers need variety to sort without ties; text that may repeat has enough.
            has_enough = len(values) > 3 and not form.scale and size <= 4 * _FEW_VALUES
            size = 0 if is_constant or has_enough or column in self.closed else size // 3
        for _ in range(4 * size):
            if len(values) >= size:
                break
            values[form.invent(chance, 3 * size if is_unique else size // 2)] = None
        found = list(values)
        if form.is_numeral and not is_unique:
            lengths = [len(value) for value in found]
            usual = max(lengths, key=lengths.count)  # so that text and number sort alike
            found = [value for value in found if len(value) == usual]
        chance.shuffle(found)
        self.stocks[key] = [(value,) for value in found]
        return self.stocks[key]


class Profile:
    def __init__(self, layout: Layout, fetch: Fetch, *, guesses_keys: bool = False) -> None:
        """`guesses_keys` is for tables with neither a key nor rows that could show one."""
        self.guesses_keys = guesses_keys
        self.layout = layout
        self.fetch = fetch
        self.size_bytes = sum(_OBJECT_BYTES * (2 + len(t.columns)) for t in layout.tables.values())
        self._templates: dict[tuple[str, ...], tuple[bytes, list[str]]] = {}
        self._tables: dict[str, TableProfile] = {}
        self._formulas: dict[str, dict[str, Formula]] = {}
        self._links: dict[str, list[Link]] = {}
        keyless = [name for name, t in layout.tables.items() if guesses_keys and not t.unique]
        self._guessed = _guessed_links(layout, [name for name in keyless if self._is_empty(name)])
        self._possible = {name: t.links + self._guessed[name] for name, t in layout.tables.items()}
        self._parents, self._children = defaultdict(list), defaultdict(list)
        for name, links in self._possible.items():
            for link in links:
                self._parents[name].append(link.parent)
                self._children[link.parent].append(name)

    def table(self, name: str) -> TableProfile:
        if name not in self._tables:
            table = self.layout.tables[name]
            sample = take_sample(table, self.fetch)
            if self.guesses_keys and not (sample.size or table.unique):
                sample = replace(sample, unique=_guessed_key(name, table))
            self._tables[name] = TableProfile(table, sample, *self._forms(table, sample))
            cells = [cell for values in (*sample.rows, *sample.values.values()) for cell in values]
            texts = sum(len(cell) for cell in cells if isinstance(cell, str | bytes))
            self.size_bytes += 2 * _CELL_BYTES * len(cells) + texts
        return self._tables[name]

    def _is_empty(self, name: str) -> bool:
        return not self.fetch(f"SELECT 1 FROM {quote_name(name)} LIMIT 1", float("inf"))

    def links(self, name: str) -> list[Link]:
        """The table's declared references, then those that names suggest and the data allows."""
        if name not in self._links:
            links = list(self.layout.tables[name].links)
            for link in self._guessed[name]:
                is_new = all(link.columns[0] not in known.columns for known in links)
                links += [link] * (is_new and self._holds_in_sample(link))
            self._links[name] = links
        return self._links[name]

    def formulas(self, name: str) -> dict[str, Formula]:
        """A list price can be the least amount billed, but the amounts follow from it."""
        return {
            column: formula
            for column, formula in self._holding(name).items()
            if not (formula.is_rollup and Place(name, column) in self._sources(formula))
        }

    def _sources(self, formula: Formula) -> list[Place]:
        """Also those of its sources, and so on."""
        places = list(formula.sources)
        for table, column in places:
            if known := self._holding(table).get(column):
                places += [place for place in known.sources if place not in places]
        return places

    def _holding(self, name: str) -> dict[str, Formula]:
        if name not in self._formulas:
            near = dict.fromkeys([*self._parents[name], *self._children[name]])
            theirs = [link for other in near if other != name for link in self._possible[other]]
            links, sample = self.links(name) + theirs, self.table(name).sample
            self._formulas[name] = find_formulas(name, self.layout, links, sample, self.fetch)
        return self._formulas[name]

    def row_formula(self, place: Place) -> str | None:
        formula = self.formulas(place.table).get(place.column)
        return formula.sql if formula and not formula.link else None

    def template(self, wanted: list[str], limits: Limits) -> tuple[bytes, list[str]]:
        """An empty database for these tables and those near them, and the tables that it holds."""
        chosen = tuple(self._nearest(wanted))
        if chosen not in self._templates:
            tables = (self.layout.tables[name] for name in chosen)
            self._templates[chosen] = make_template(tables, self.layout.views.values(), limits)
            self.size_bytes += len(self._templates[chosen][0])
        return self._templates[chosen]

    def _nearest(self, wanted: list[str]) -> list[str]:
        """These tables and all that they refer to; then others by distance, while there is room."""
        chosen: dict[str, None] = {}
        waiting = list(wanted)
        for pool in (waiting, list(self.layout.tables)):
            for name in pool:
                if name in chosen or (len(chosen) >= _MOST_TABLES and name not in wanted):
                    continue
                line = [name]
                for table in line:
                    chosen[table] = None
                    parents = dict.fromkeys(self._parents[table])
                    line += [one for one in parents if one not in chosen and one not in line]
                    waiting += self._children[table]
        return [name for name in self.layout.tables if name in chosen]

    def _forms(self, table: Table, sample: TableSample) -> tuple[dict[str, Format], frozenset[str]]:
        allowed = {} if all(sample.values.values()) else self._named_in_checks(table)
        forms, closed = {}, set()
        for key, column in table.columns.items():
            values = sample.values[key]
            form = Format(column.name, column.type, values)
            if not values and (literals := allowed.get(key)):
                near = [value for literal in literals for value in form.around(literal)]
                form = Format(column.name, column.type, near + form.values * bool(form.scale))
            if not values and form.is_text:
                tests = " ".join(check for check in table.checks if key in names_in(check))
                form = Format(column.name, column.type, form.values + shaped_for(tests, form))
            forms[key] = form
            is_code = len(values) <= 4 and all(v.is_integer() for v in values if type(v) is float)
            is_listed = key in sample.closed or key in allowed
            if (key in sample.closed and is_code) or (is_listed and not form.scale):
                closed.add(key)
        return forms, frozenset(closed)

    def _named_in_checks(self, table: Table) -> dict[str, list[str]]:
        literals: defaultdict[str, list[str]] = defaultdict(list)
        for check in table.checks:
            query = f"SELECT 1 FROM {quote_name(table.name)} WHERE {check}"
            for condition in analyse_query(query, self.layout).conditions:
                if len(condition.places) == 1:
                    literals[condition.places[0].column] += condition.literals
        return dict(literals)

    def _holds_in_sample(self, link: Link) -> bool:
        """Only a few values of each side are at hand, so numbers need only be of the right kind."""
        own = self.table(link.table).sample.values[link.columns[0]]
        parent = self.table(link.parent).forms[link.references[0]]
        if not parent.scale:
            return not own or not set(own).isdisjoint(parent.values)
        return all(parent.scale.point(value) is not None for value in own)


def named_after(table: str, key: str) -> list[str]:
    stems = (table, table[:-1], re.sub("ies$", "y", table), table.removesuffix("es"))
    return [f"{stem}{gap}{key}" for stem in dict.fromkeys(stems) for gap in ("_", "")]


def _guessed_key(name: str, table: Table) -> list[tuple[str, ...]]:
    """`id`, or else a column such as `order_id` or `order_code` in `orders`."""
    names = ["id", *named_after(name, "id"), *named_after(name, "code")]
    keys: list[tuple[str, ...]] = [(column,) for column in names if column in table.columns]
    return keys[:1]


def _guessed_links(layout: Layout, keyless: list[str]) -> defaultdict[str, list[Link]]:
    """Columns named after another table's key, such as `customer_id` or `eye_colour_id`."""
    own_keys = {name: table.primary_key for name, table in layout.tables.items()}
    for name in keyless:
        own_keys[name] = next(iter(_guessed_key(name, layout.tables[name])), ())
    keys: dict[str, Place] = {}
    for name, own in own_keys.items():
        if len(own) == 1:
            (key,) = own
            keys |= dict.fromkeys(named_after(name, key) + [key] * (key != "id"), Place(name, key))
    links = defaultdict(list)
    for name, table in layout.tables.items():
        for column in table.columns:
            words = column.split("_")
            endings = ["_".join(words[at:]) for at in range(max(1, len(words) - 1))]
            parent = next(filter(None, map(keys.get, endings)), None)
            if parent and parent.table != name and (column,) != own_keys[name]:
                links[name].append(Link(name, (column,), parent.table, (parent.column,)))
    return links

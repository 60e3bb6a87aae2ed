"""From a gold query to its variants."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from sqlverdict.answer import Answer, QueryError, Row
from sqlverdict.engines.limits import Limits
from sqlverdict.engines.sqlite.variants.aims import Aiming
from sqlverdict.engines.sqlite.variants.domains import domains_of
from sqlverdict.engines.sqlite.variants.drawing import Recipe, most_rows
from sqlverdict.engines.sqlite.variants.layout import Place
from sqlverdict.engines.sqlite.variants.plan import TablePlan, Trust
from sqlverdict.engines.sqlite.variants.planning import depended_on, make_plan
from sqlverdict.engines.sqlite.variants.profile import Profile
from sqlverdict.engines.sqlite.variants.reading import Reading, read_query
from sqlverdict.engines.sqlite.variants.sample import Fetch
from sqlverdict.engines.sqlite.variants.scratch import Scratch, make_template
from sqlverdict.engines.sqlite.variants.search import Search, Variant, says_something

# A look at the real data may cost this on top of what gold did.
_STEPS_A_LOOK = 500_000
# Enough variants to include one of real rows.
_FIRST_LOOK = 4


class NoVariantsError(Exception):
    """Its text says why."""


class ReadsNothingError(NoVariantsError):
    """The query reads none of the database."""


class Workshop(NamedTuple):
    reading: Reading
    #: Gold's result where no table has a row, if it has one.
    of_nothing: list[Row] | None
    #: Endless. None for a number for which nothing useful was found.
    variants: Iterator[Variant | None]


@dataclass(frozen=True)
class Builder:
    profile: Profile
    limits: Limits
    trust: Trust
    #: Looks for real rows that pass a condition.
    look: Fetch

    @contextlib.contextmanager
    def start(self, gold: str, real: Answer, touched: list[Place]) -> Iterator[Workshop]:
        """`touched` is what SQLite's authorizer saw gold read. Raises NoVariantsError."""
        profile, layout = self.profile, self.profile.layout
        reading = read_query(gold, layout, profile.row_formula)
        # The authorizer sees neither the columns of USING nor a table that has no others.
        touched = touched + [Place(table, "") for table in reading.tables]
        touched += [place for pair in reading.pairs for place in pair[:2]]
        read = depended_on(sorted({p for p in touched if p.table in layout.tables}), profile)
        if not read:
            is_stored = any(t in layout.virtual or t.startswith("sqlite_") for t, _ in touched)
            error = NoVariantsError if is_stored else ReadsNothingError
            raise error("the gold query reads no ordinary table")
        chosen = tuple(profile.nearest([place.table for place in read]))
        if chosen not in profile.templates:
            tables = (layout.tables[name] for name in chosen)
            profile.templates[chosen] = make_template(tables, layout.views.values(), self.limits)
            profile.size_bytes += len(profile.templates[chosen][0])
        template, made = profile.templates[chosen]
        names = [name for name in chosen if name in made]
        with contextlib.closing(Scratch(template, self.limits)) as scratch:
            of_nothing = _on_empty_tables(gold, scratch)

            def search(trust: Trust) -> Iterator[Variant | None]:
                plan = make_plan(reading, read, names, profile, trust)
                aiming = Aiming(scratch, self.look, real.steps + _STEPS_A_LOOK, reading)
                core, rest = [
                    [_recipe(table, most_rows(reading), scratch, aiming) for table in tables]
                    for tables in (plan.core, plan.rest)
                ]
                return Search(gold, real, reading, core, rest, scratch, profile.fetch).variants()

            yield Workshop(reading, of_nothing, _most_faithful(search, self.trust, reading))


def _recipe(table: TablePlan, size: int, scratch: Scratch, aiming: Aiming) -> Recipe:
    domains = domains_of(table, size, scratch)
    aims = [aiming.aim(table, domain) if table.conditions else None for domain in domains]
    for domain in domains:  # aiming has looked at the rows that gold names
        domain.null_share *= table.present.isdisjoint(domain.columns)
    return Recipe(table, domains, aims)


def _most_faithful(
    search: Callable[[Trust], Iterator[Variant | None]], trust: Trust, reading: Reading
) -> Iterator[Variant | None]:
    """Gold overrules the data: if it finds nothing while the data's habits hold, they go."""
    tried = []
    for level in dict.fromkeys((trust, Trust.SCHEMA)):
        variants = search(level)
        first: list[Variant | None] = []
        tried.append(chain(first, variants))
        for variant in islice(variants, _FIRST_LOOK):
            first.append(variant)
            if variant and says_something(variant.gold.rows, reading.aggregates):
                yield from tried[-1]
    yield from tried[0]


def _on_empty_tables(gold: str, scratch: Scratch) -> list[Row] | None:
    try:
        return scratch.ask(gold)
    except QueryError as error:
        if "no such " in error.detail:
            raise NoVariantsError(f"the gold query cannot run on them ({error.detail})") from None
        return None  # any other failure may come from the tables being empty

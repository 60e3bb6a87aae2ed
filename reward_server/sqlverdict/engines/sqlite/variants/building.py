"""From a gold query to its variants."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from sqlverdict.answer import Answer, QueryError, Row, says_something
from sqlverdict.engines.base import NoVariantsError
from sqlverdict.engines.limits import Limits
from sqlverdict.engines.sqlite.variants.aims import Aiming
from sqlverdict.engines.sqlite.variants.analysis import Analysis, analyse_query
from sqlverdict.engines.sqlite.variants.domains import domains_of
from sqlverdict.engines.sqlite.variants.drawing import TableSpec, most_rows
from sqlverdict.engines.sqlite.variants.images import Scratch, make_template
from sqlverdict.engines.sqlite.variants.layout import Place
from sqlverdict.engines.sqlite.variants.plan import TablePlan, Trust
from sqlverdict.engines.sqlite.variants.planning import depended_on, make_plan
from sqlverdict.engines.sqlite.variants.profile import Profile
from sqlverdict.engines.sqlite.variants.sample import Fetch
from sqlverdict.engines.sqlite.variants.search import Search, Variant

# A look at the real data may cost this on top of what gold did.
_STEPS_A_LOOK = 500_000
# Enough variants to include one of real rows.
_FIRST_LOOK = 4


class ReadsNothingError(NoVariantsError):
    """The query reads none of the database."""


class VariantStream(NamedTuple):
    analysis: Analysis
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
    def start(self, gold: str, real: Answer, touched: list[Place]) -> Iterator[VariantStream]:
        """`touched` is what SQLite's authorizer saw gold read. Raises NoVariantsError."""
        profile, layout = self.profile, self.profile.layout
        analysis = analyse_query(gold, layout, profile.row_formula)
        # The authorizer sees neither the columns of USING nor a table that has no others.
        touched = touched + [Place(table, "") for table in analysis.tables]
        touched += [place for pair in analysis.pairs for place in pair[:2]]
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
                plan = make_plan(analysis, read, names, profile, trust)
                aiming = Aiming(scratch, self.look, real.steps + _STEPS_A_LOOK, analysis)
                core, rest = [
                    [_spec(table, most_rows(analysis), scratch, aiming) for table in tables]
                    for tables in (plan.core, plan.rest)
                ]
                return Search(gold, real, analysis, core, rest, scratch, profile.fetch).variants()

            yield VariantStream(analysis, of_nothing, _most_faithful(search, self.trust, analysis))


def _spec(table: TablePlan, size: int, scratch: Scratch, aiming: Aiming) -> TableSpec:
    domains = domains_of(table, size, scratch)
    aims = [aiming.aim(table, domain) if table.conditions else None for domain in domains]
    for domain in domains:  # aiming has looked at the rows that gold names
        domain.null_share *= table.present.isdisjoint(domain.columns)
    return TableSpec(table, domains, aims)


def _most_faithful(
    search: Callable[[Trust], Iterator[Variant | None]], trust: Trust, analysis: Analysis
) -> Iterator[Variant | None]:
    """Gold overrules the data: if it finds nothing while the data's habits hold, they go."""
    tried = []
    for level in dict.fromkeys((trust, Trust.SCHEMA)):
        variants = search(level)
        first: list[Variant | None] = []
        tried.append(chain(first, variants))
        for variant in islice(variants, _FIRST_LOOK):
            first.append(variant)
            if variant and says_something(variant.gold.rows, analysis.aggregates):
                yield from tried[-1]
    yield from tried[0]


def _on_empty_tables(gold: str, scratch: Scratch) -> list[Row] | None:
    try:
        return scratch.ask(gold)
    except QueryError as error:
        if error.cause:
            raise NoVariantsError(f"the gold query cannot run on them ({error.detail})") from None
        return None  # any other failure may come from the tables being empty

"""Builds a gold's variants on first use, and keeps them within a bound."""

import contextlib
import marshal
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from sqlverdict.answer import Answer, QueryError, Row, says_something
from sqlverdict.caches import SharedCache, SizedCache
from sqlverdict.compare.ties import Ties
from sqlverdict.engines.base import Gold, NoVariantsError
from sqlverdict.engines.limits import MEGABYTE, Budget, Limits, Phase
from sqlverdict.engines.shortages import MACHINE_FAULTS
from sqlverdict.engines.sqlite.connection import InMemory, Snapshot
from sqlverdict.engines.sqlite.heap import raise_if_starved
from sqlverdict.engines.sqlite.sandbox import Sandbox
from sqlverdict.engines.sqlite.schema import trusted_connection
from sqlverdict.engines.sqlite.variants.aims import Aiming
from sqlverdict.engines.sqlite.variants.analysis import Analysis, analyse_query
from sqlverdict.engines.sqlite.variants.domains import domains_of
from sqlverdict.engines.sqlite.variants.drawing import TableSpec, most_rows
from sqlverdict.engines.sqlite.variants.images import Image, Scratch
from sqlverdict.engines.sqlite.variants.layout import Place, fold, read_layout
from sqlverdict.engines.sqlite.variants.plan import TablePlan
from sqlverdict.engines.sqlite.variants.planning import depended_on, make_plan
from sqlverdict.engines.sqlite.variants.profile import Profile
from sqlverdict.engines.sqlite.variants.search import Search, Variant
from sqlverdict.engines.tolerances import GoldFacts, why_unchecked
from sqlverdict.errors import DatabaseError
from sqlverdict.sql.statement import single_query

# A look at the real data may cost this on top of what gold did.
_STEPS_A_LOOK = 500_000
# Enough variants to include one of real rows.
_FIRST_LOOK = 4

_ENTRY_BYTES, _VARIANT_BYTES, _ROW_BYTES = 600, 800, 150


class ReadsNothingError(NoVariantsError):
    """The query reads none of the database."""


class VariantStream(NamedTuple):
    analysis: Analysis
    #: Gold's result where no table has a row, if it has one.
    of_nothing: list[Row] | None
    #: Endless. None for a number for which nothing useful was found.
    variants: Iterator[Variant | None]


def _columns_read(analysis: Analysis, touched: list[Place], profile: Profile) -> list[Place]:
    """`touched` is what SQLite's authorizer saw gold read. Raises NoVariantsError."""
    layout = profile.layout
    # The authorizer sees neither the columns of USING nor a table that has no others.
    touched = touched + [Place(table, "") for table in analysis.tables]
    touched += [place for pair in analysis.pairs for place in pair[:2]]
    if read := depended_on(sorted({p for p in touched if p.table in layout.tables}), profile):
        return read
    is_stored = any(t in layout.virtual or t.startswith("sqlite_") for t, _ in touched)
    error = NoVariantsError if is_stored else ReadsNothingError
    raise error("the gold query reads no ordinary table")


def _spec(table: TablePlan, size: int, scratch: Scratch, aiming: Aiming) -> TableSpec:
    domains = domains_of(table, size, scratch)
    aims = [aiming.aim(table, domain) if table.conditions else None for domain in domains]
    for domain in domains:  # aiming has looked at the rows that gold names
        domain.null_share *= table.present.isdisjoint(domain.columns)
    return TableSpec(table, domains, aims)


def _most_faithful(searches: Iterable[Search], analysis: Analysis) -> Iterator[Variant | None]:
    """Gold overrules the data: if it finds nothing under the data's patterns, they go."""
    tried = []
    for search in searches:
        variants = search.variants()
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


class Built(NamedTuple):
    variants: list[Variant]
    #: Why they cannot tell a lucky match from a right one, if they cannot.
    why_unchecked: str | None = None
    facts: GoldFacts = GoldFacts()


class VariantStore:
    def __init__(self, sandbox: Sandbox, limits: Limits, shared: SharedCache) -> None:
        self._sandbox = sandbox
        self._limits = limits
        self._shared = shared
        self._cache: SizedCache[Any] = SizedCache(limits.variant_cache_mb * MEGABYTE // 2)

    def of(self, gold: Gold[Snapshot], count: int) -> Built:
        """Up to `count` variants."""
        key = gold.version, gold.sql, count
        built: Built | None = self._cache.get(key)
        if built is None:
            shared_key = ascii(key).encode()
            if packed := self._shared.get(shared_key):
                built = _unpack(packed)
            else:
                built = self._build(gold, count)
                self._shared.put(shared_key, packed := _pack(built))
            sizes = (_VARIANT_BYTES + _ROW_BYTES * len(one.gold.rows) for one in built.variants)
            self._cache.put(key, built, _ENTRY_BYTES + len(gold.sql) + len(packed) + sum(sizes))
        return built

    @contextlib.contextmanager
    def stream(self, gold: Gold[Snapshot], phase: Phase = Phase.GOLD) -> Iterator[VariantStream]:
        """Makes variants for a query one by one, and keeps none. Raises NoVariantsError."""
        snapshot, query, real = gold.version, single_query(gold.sql), gold.answer
        profile = self._cache.get(snapshot) or self._profile(snapshot)
        touched = [Place(*map(fold, read)) for read in self._sandbox.reads(snapshot, query)]
        is_gold = phase is Phase.GOLD
        cpu_s = (self._limits.gold_budget if is_gold else self._limits.lone_budget).cpu_s
        budget = Budget(real.steps + _STEPS_A_LOOK, cpu_s)

        def look(sql: str) -> list[Row]:
            """It holds the query's own conditions, so their author answers for its cost."""
            return self._sandbox.run(snapshot, sql, budget, phase).rows

        def search(trusts_data: bool) -> Search:
            aiming = Aiming(scratch, look, analysis)
            core, rest = [
                [_spec(table, most_rows(analysis), scratch, aiming) for table in tables]
                for tables in make_plan(analysis, read, names, profile, trusts_data)
            ]
            return Search(query, real, analysis, core, rest, scratch, profile.fetch)

        # A candidate's answer that is fixed only by patterns in the data does depend on the data.
        searches = map(search, [True, False] if is_gold else [False])
        try:
            with self._sandbox.confining(phase, cpu_s):
                analysis = analyse_query(query, profile.layout, profile.row_formula)
                read = _columns_read(analysis, touched, profile)
                template, names = profile.template([place.table for place in read], self._limits)
                with contextlib.closing(Scratch(template, self._limits)) as scratch:
                    of_nothing = _on_empty_tables(query, scratch)
                    yield VariantStream(analysis, of_nothing, _most_faithful(searches, analysis))
        except (DatabaseError, NoVariantsError, *MACHINE_FAULTS):
            raise
        except Exception as error:
            raise_if_starved(error, self._limits)
            # Schemas and values are endless, and one odd task must not fail its whole batch.
            raise NoVariantsError(f"the tables could not be rebuilt ({error})") from None
        finally:
            # It has grown. One that is larger than the cache is kept all the same, in place of all.
            size = min(profile.size_bytes, self._limits.variant_cache_mb * MEGABYTE // 3)
            self._cache.put(snapshot, profile, size)

    def _build(self, gold: Gold[Snapshot], count: int) -> Built:
        try:
            with self.stream(gold) as (analysis, of_nothing, endless):
                variants = list(filter(None, islice(endless, count)))
        except NoVariantsError as error:
            return Built([], str(error))
        why = why_unchecked((one.gold.rows for one in variants), gold.answer, analysis.aggregates)
        facts = GoldFacts(analysis.aggregates, analysis.ranks, of_nothing, len(gold.answer.rows))
        return Built(variants, why, facts)

    def _profile(self, snapshot: Snapshot) -> Profile:
        def fetch(sql: str, steps: float) -> list[Row]:
            budget = Budget(steps, self._limits.max_cpu_s)
            return self._sandbox.run(snapshot, sql, budget, Phase.GOLD).rows

        with trusted_connection(snapshot, self._limits) as connection:
            return Profile(read_layout(connection), fetch, guesses_keys=type(snapshot) is InMemory)


def _pack(built: Built) -> bytes:
    """marshal writes a page that several variants share only once."""
    variants = [
        (one.number, tuple(one.image), one.gold.columns, one.gold.rows, one.ties and vars(one.ties))
        for one in built.variants
    ]
    return marshal.dumps((variants, built.why_unchecked, tuple(built.facts)))


def _unpack(packed: bytes) -> Built:
    variants, why, facts = marshal.loads(packed)
    return Built(
        [
            Variant(number, Image(*image), Answer(columns, rows), ties and Ties(**ties))
            for number, image, columns, rows, ties in variants
        ],
        why,
        GoldFacts(*facts),
    )

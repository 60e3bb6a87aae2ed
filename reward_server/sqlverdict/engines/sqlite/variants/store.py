"""Builds a gold's variants on first use, and keeps them within a bound."""

import contextlib
import marshal
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import apsw

from sqlverdict.answer import Answer, Row, says_something
from sqlverdict.caches import SharedCache, SizedCache
from sqlverdict.compare.ties import Ties
from sqlverdict.engines.base import NoVariantsError
from sqlverdict.engines.cpu_timer import Phase
from sqlverdict.engines.limits import MEGABYTE, Budget, Limits
from sqlverdict.engines.sqlite.sandbox import Sandbox
from sqlverdict.engines.sqlite.schema import trusted_connection
from sqlverdict.engines.sqlite.snapshot import Snapshot
from sqlverdict.engines.sqlite.variants.building import Builder, VariantStream
from sqlverdict.engines.sqlite.variants.images import Image, Viewer
from sqlverdict.engines.sqlite.variants.layout import Place, fold, read_layout
from sqlverdict.engines.sqlite.variants.plan import Trust
from sqlverdict.engines.sqlite.variants.profile import Profile
from sqlverdict.engines.sqlite.variants.search import Variant, same_bag
from sqlverdict.errors import DatabaseError
from sqlverdict.sql.statement import single_query

NONE_WILL_DO = "the gold query is ambiguous or fails on each that was tried"

_ENTRY_BYTES, _VARIANT_BYTES, _ROW_BYTES = 600, 800, 150


class Built(NamedTuple):
    variants: list[Variant]
    #: Why they cannot tell a lucky match from a right one, if they cannot.
    why_unchecked: str | None = None
    #: Whether gold selects an aggregate, so that its 0 may stand for no rows.
    aggregates: bool = False
    #: Whether gold sorts rows or takes an extreme, and so has its own say on what ties.
    ranks: bool = False
    #: Gold's result where no table has a row.
    of_nothing: list[Row] | None = None
    #: How many rows gold returns on the real database.
    real_count: int = 0


class VariantStore:
    def __init__(self, sandbox: Sandbox, limits: Limits, shared: SharedCache) -> None:
        self._sandbox = sandbox
        self._limits = limits
        self._shared = shared
        self._cache: SizedCache[Any] = SizedCache(limits.variant_cache_mb * MEGABYTE // 2)
        self._viewer = Viewer(sandbox, limits)

    def of(self, snapshot: Snapshot, gold: str, real: Answer, count: int) -> Built:
        """Up to `count` variants. `real` is gold's result on the real database."""
        key = snapshot, gold, count
        built: Built | None = self._cache.get(key)
        if built is None:
            shared_key = ascii(key).encode()
            if packed := self._shared.get(shared_key):
                built = _unpack(packed)
            else:
                built = self._build(snapshot, gold, real, count)
                self._shared.put(shared_key, packed := _pack(built))
            sizes = (_VARIANT_BYTES + _ROW_BYTES * len(one.gold.rows) for one in built.variants)
            self._cache.put(key, built, _ENTRY_BYTES + len(gold) + len(packed) + sum(sizes))
        return built

    def why_unchecked(self, snapshot: Snapshot, gold: str, real: Answer, count: int) -> str | None:
        """As `of` would say, but the first two variants usually settle it."""
        try:
            with self.stream(snapshot, gold, real) as stream:
                variants = filter(None, islice(stream.variants, count))
                return _why_unchecked(variants, real, stream.analysis.aggregates)
        except NoVariantsError as error:
            return str(error)

    def connection(self, variant: Variant) -> apsw.Connection:
        """It holds the variant until the next call."""
        return self._viewer.show(variant.image)

    @contextlib.contextmanager
    def stream(
        self, snapshot: Snapshot, query: str, real: Answer, phase: Phase = Phase.GOLD
    ) -> Iterator[VariantStream]:
        """Makes variants for a query one by one, and keeps none. Raises NoVariantsError."""
        query = single_query(query)
        profile = self._cache.get(snapshot) or self._profile(snapshot)
        touched = [Place(*map(fold, read)) for read in self._sandbox.reads(snapshot, query)]
        is_gold = phase is Phase.GOLD
        budget = self._limits.gold_budget if is_gold else self._limits.lone_budget

        def look(sql: str, steps: float) -> list[Row]:
            """It holds the query's own conditions, so their author answers for its cost."""
            return self._sandbox.run(snapshot, sql, Budget(steps, budget.cpu_s), phase).rows

        # An answer that is fixed only by the real data's habits does depend on the data.
        builder = Builder(profile, self._limits, Trust.ALL if is_gold else Trust.SCHEMA, look)
        try:
            with (
                self._sandbox.confining(phase, budget.cpu_s),
                builder.start(query, real, touched) as stream,
            ):
                yield stream
        except (DatabaseError, NoVariantsError):
            raise
        except Exception as error:
            # Schemas and values are endless, and one odd task must not fail its whole batch.
            raise NoVariantsError(f"the tables could not be rebuilt ({error})") from None
        finally:
            # It has grown. One that is larger than the cache is kept all the same, in place of all.
            size = min(profile.size_bytes, self._limits.variant_cache_mb * MEGABYTE // 3)
            self._cache.put(snapshot, profile, size)

    def _build(self, snapshot: Snapshot, gold: str, real: Answer, count: int) -> Built:
        try:
            with self.stream(snapshot, gold, real) as stream:
                variants = list(filter(None, islice(stream.variants, count)))
        except NoVariantsError as error:
            return Built([], str(error))
        why = _why_unchecked(variants, real, stream.analysis.aggregates)
        analysis = stream.analysis
        return Built(
            variants, why, analysis.aggregates, analysis.ranks, stream.of_nothing, len(real.rows)
        )

    def _profile(self, snapshot: Snapshot) -> Profile:
        def fetch(sql: str, steps: float) -> list[Row]:
            budget = Budget(steps, self._limits.max_cpu_s)
            return self._sandbox.run(snapshot, sql, budget, Phase.GOLD).rows

        with trusted_connection(snapshot, self._limits) as connection:
            return Profile(read_layout(connection), fetch)


def _why_unchecked(variants: Iterable[Variant], real: Answer, aggregates: bool) -> str | None:
    """Takes no more of `variants` than it needs."""
    has_any = has_telling = has_varied = False
    for variant in variants:
        has_any = True
        has_telling = has_telling or says_something(variant.gold.rows, aggregates)
        has_varied = has_varied or not same_bag(variant.gold.rows, real.rows)
        if has_telling and has_varied:
            return None
    if not has_any:
        return NONE_WILL_DO
    if not has_telling:
        return "the gold query finds nothing on any"
    return "the gold query returns the same rows on all"


def _pack(built: Built) -> bytes:
    """marshal writes a page that several variants share only once."""
    variants = [
        (one.number, tuple(one.image), one.gold.columns, one.gold.rows, one.ties and vars(one.ties))
        for one in built.variants
    ]
    return marshal.dumps((variants, *built[1:]))


def _unpack(packed: bytes) -> Built:
    variants, *rest = marshal.loads(packed)
    return Built(
        [
            Variant(number, Image(*image), Answer(columns, rows), ties and Ties(**ties))
            for number, image, columns, rows, ties in variants
        ],
        *rest,
    )

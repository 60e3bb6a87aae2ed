"""What the judge and the audit need of a SQL engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from sqlverdict.answer import Answer, QueryError, Row, RowFilter, Table
from sqlverdict.compare.ties import Ties
from sqlverdict.engines.limits import Budget, Phase
from sqlverdict.errors import DatabaseError
from sqlverdict.sql.outline import NamedQueries
from sqlverdict.verdict import Cause, Status


class Version(Hashable, Protocol):
    """A database at one moment. Caches are keyed on it, so they cannot serve stale rows."""

    @property
    def name(self) -> str: ...


V = TypeVar("V", bound=Version)
T = TypeVar("T")


class Gold(NamedTuple, Generic[V]):
    version: V
    #: Empty for rows that the item gave.
    sql: str
    answer: Answer


class Contents(NamedTuple):
    views: NamedQueries
    #: Whether a right query could need more than the floor of its budget.
    is_large: bool


class Relation(NamedTuple):
    """A table or a view."""

    name: str
    columns: list[str]
    #: The CREATE statement, if it is a view.
    view: str | None


def columns_in(relations: Mapping[str, Relation], table: str) -> list[str]:
    """Raises QueryError if there is no such table."""
    if table.lower() not in relations:
        raise QueryError(Status.ERROR, f"no such table: {table}", Cause.UNKNOWN_TABLE)
    return relations[table.lower()].columns


class TextSource(NamedTuple):
    """Columns of one table or view that are read together. It is kept as JSON."""

    table: str
    columns: list[str]
    #: What the engine pages by, if anything.
    key: str | None = None
    is_view: bool = False


class OnVariant(NamedTuple):
    """Gold's result on one variant, and a way to run more queries there."""

    gold: Answer
    ties: Ties | None
    run: Callable[[str], Answer]


class Outcome(NamedTuple):
    """Of checking a match on variants."""

    checked: int
    #: Why they cannot tell a lucky match from a right one, if they cannot.
    why_unchecked: str | None = None
    #: The number of the variant on which the candidate differed, from 1.
    counterexample: int | None = None
    #: What each query gave there, in words.
    gold_gave: str = ""
    candidate_gave: str = ""
    candidate_failed: bool = False
    #: It passed them all, but only spells out what gold finds in the data.
    is_constant: bool = False


class NoVariantsError(Exception):
    """Its text says why."""


class Variants(Generic[V]):
    """Generated databases on which a lucky match fails. This base is an engine that has none."""

    def are_needed(self, gold: Gold[V]) -> bool:
        """Whether a match counts only if they confirm it, whatever the request asked for."""
        return False

    def check(
        self,
        gold: Gold[V],
        count: int,
        sql: str,
        budget: Budget,
        difference: Callable[[OnVariant, Answer], str | None],
    ) -> Outcome:
        """Run a candidate on gold's first `count` variants, until `difference` finds one."""
        return Outcome(0, self.why_unchecked(gold, count))

    def results(
        self, gold: Gold[V], count: int, sql: str, budget: Budget
    ) -> list[tuple[list[Row], list[Row]]]:
        """Gold's rows and the candidate's on each variant. Empty if it fails on one."""
        return []

    def why_unchecked(self, gold: Gold[V], count: int) -> str | None:
        return "this engine has no variants"

    def is_constant(
        self, query: Gold[V], is_written_out: bool, matches: Callable[[Answer], bool]
    ) -> tuple[bool, int]:
        """Whether a query's answer ignores the data, and on how many variants it ran."""
        return is_written_out, 0

    def export(self, gold: Gold[V], number: int) -> bytes:
        """One variant as a file. Raises NoVariantsError."""
        raise NoVariantsError(self.why_unchecked(gold, number))

    def tables(self, gold: Gold[V], number: int, budget: Budget) -> dict[str, Answer]:
        """All the rows of one variant, by table. Raises NoVariantsError or QueryError."""
        raise NoVariantsError(self.why_unchecked(gold, number))


class Engine(ABC, Generic[V]):
    """It lives in a worker. Any method raises DatabaseError where the database is at fault."""

    #: As sqlglot names it.
    dialect: str
    variants: Variants[V] = Variants()

    @abstractmethod
    def names(self) -> list[str]:
        """Each `db_id` that it serves."""

    @abstractmethod
    def versions(self, db_id: str, with_test_suite: bool) -> tuple[V, ...]:
        """The database as it is now, then any others of its suite. Raises UnknownDatabaseError.

        A `db_id` that starts with `messages.SCRIPT_MARK` is an item's `db_sql`, which is SQLite's.
        """

    @abstractmethod
    def is_current(self, version: V) -> bool:
        """False if it has changed, so that what ran on it must run again."""

    def attempt(
        self, versions: tuple[V, ...], golds: Sequence[str], work: Callable[[tuple[V, ...]], T]
    ) -> T:
        """Does all of one item's work, again if the engine was cut off in the middle of it.

        `work` may get versions that are narrowed to what the item's gold queries depend on.
        """
        return work(versions)

    @abstractmethod
    def run(
        self, version: V, sql: str, budget: Budget, phase: Phase, keep: RowFilter = iter
    ) -> Answer:
        """Run untrusted SQL within its budget. Raises QueryError for the query's own faults."""

    def respelling(self, version: V) -> Callable[[str], str] | None:
        """What makes a query fit this database, if its tables lost part of their names."""
        return None

    def is_schema_only(self, version: V) -> bool:
        """Whether it is a `db_sql` with no rows, which is judged on variants alone."""
        return False

    def reads_data(self, version: V, sql: str) -> bool:
        """False if a query that has run is known to read no table."""
        return True

    @abstractmethod
    def schema(self, version: V) -> list[Table]:
        """The tables of `GET /databases/{db_id}`."""

    def sampled_schema(self, version: V, samples: int) -> list[Table]:
        """The same, with up to this many sample values of each column."""
        raise DatabaseError("this engine cannot choose the number of sample values")

    def identity(self, version: V) -> tuple[object, object] | None:
        """Which database it is and in what state, alike in any process. None while unsettled."""
        raise DatabaseError("this engine cannot index values")

    def text_sources(self, version: V) -> list[TextSource]:
        """The columns that may hold text."""
        return []

    def read_text(
        self, version: V, source: TextSource, after: Any, count: int, chars: int
    ) -> tuple[list[Row], Any]:
        """Up to `count` rows, and the next call's `after`: JSON, and None at both ends.

        A cell is its first `chars` characters, None if it is no text, or 1 if it is too big to
        read. Raises QueryError.
        """
        return [], None

    @abstractmethod
    def relations(self, version: V) -> Mapping[str, Relation]:
        """By name, in lower case."""

    @abstractmethod
    def contents(self, version: V) -> Contents: ...

    @abstractmethod
    def holds_rows(self, version: V) -> bool: ...

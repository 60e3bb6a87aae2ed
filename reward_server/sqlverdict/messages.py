"""What the service asks of a worker and what it gets back: typed, for each operation.

On the wire they are marshalled plain tuples behind a length. Unlike pickle, reading runs no code.
Marshal takes no enum, so a status, a cause or a finding travels as its value.
"""

import marshal
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar

from sqlverdict.answer import DEFAULT_SAMPLES, Table, printable

LENGTH = struct.Struct("!Q")
_LONGEST_DETAIL = 1000
#: An item's `db_sql` travels as a `db_id` that starts with this, which no file's name can.
SCRIPT_MARK = "\0db_sql\0"
#: The least number of variants for a task that only they can judge.
VARIANTS_NEEDED = 16


class Start(NamedTuple):
    """A worker's first message. It answers with an empty `Turn` once it is ready."""

    roots: list[str]
    #: The fields of `Limits`.
    limits: dict[str, Any]
    #: The scripts that failed to build at start, as the engine describes them.
    script_faults: Sequence[Any] = ()
    #: The fields of the PostgreSQL cluster's `Address`, if there is one.
    postgres: Sequence[Any] = ()


class Task(NamedTuple):
    """A database and, where the operation needs one, a gold: queries or rows."""

    db_id: str
    gold_queries: tuple[str, ...] = ()
    #: As JSON, which unlike Python's tuples tells 1 from 1.0.
    gold_rows: str = ""


_TASK_FIELDS = len(Task._fields)


class Case(NamedTuple):
    """A task's fields, then a candidate for it."""

    db_id: str
    gold_queries: tuple[str, ...]
    gold_rows: str
    ordered: bool | None
    text: str
    is_completion: bool


class Rules(NamedTuple):
    compare: str
    keep_distinct: bool
    partial_credit: bool
    variants: int
    #: The one tag or fence that holds the answer. None lets it stand anywhere.
    answer_in: str | None = None


class AuditOptions(NamedTuple):
    slow_s: float
    variants: int


class ExecuteOptions(NamedTuple):
    max_rows: int
    max_mb: int
    max_cell_chars: int | None = None


class SchemaOptions(NamedTuple):
    samples: int = DEFAULT_SAMPLES


class ValuesOptions(NamedTuple):
    max_values: int


class IndexOptions(NamedTuple):
    #: Give up the table or view that is next, because reading it took a worker down.
    skip: bool


class NoOptions(NamedTuple):
    pass


class Verdict(NamedTuple):
    status: str
    detail: str | None = None
    cause: str | None = None
    overlap: float = 0.0
    variants_checked: int = 0
    counterexample: int | None = None
    #: What gold and the candidate gave on the counterexample.
    variant_results: tuple[str, ...] | None = None
    #: The query that was judged.
    sql: str | None = None

    def as_sent(self, sql: str | None) -> "Verdict":
        status, detail, cause, overlap, checked, number, gave, _ = self
        plain = str(status), detail and brief(detail), cause and str(cause)
        gave = gave and tuple(map(brief, gave))
        return Verdict(*plain, overlap, checked, number, gave, sql and printable(sql))


class Audited(NamedTuple):
    findings: dict[str, str]


class Exported(NamedTuple):
    file: bytes


class Executed(NamedTuple):
    status: str
    #: Only where it was extracted from a completion.
    sql: str | None = None
    detail: str | None = None
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()
    truncated: bool = False
    size_bytes: int = 0
    #: Its rows were dropped to make room for those of other items.
    crowded_out: bool = False


class Diffed(NamedTuple):
    """The fields of the reply to `POST /diff`."""

    gold: dict[str, Any] | None
    candidate: dict[str, Any] | None
    detail: str | None = None
    notes: Sequence[str] = ()
    test_suite: str | None = None
    tables: Sequence[dict[str, Any]] = ()


class TableRows(TypedDict):
    name: str
    columns: list[str]
    rows: list[list[Any]]


class Dumped(NamedTuple):
    tables: list[TableRows]


class Described(NamedTuple):
    tables: list[Table]
    dialect: str


class Indexed(NamedTuple):
    """After one step of building an index of values."""

    #: Names the index. Empty if the database has only just changed.
    version: str
    is_finished: bool = False
    #: No step could be taken yet.
    is_waiting: bool = False


class Mentioned(NamedTuple):
    #: Table, column and value. None if the index has yet to be built.
    values: list[tuple[str, str, str]] | None
    #: What a bound left out.
    cut: str | None = None


class Listed(NamedTuple):
    databases: list[str]


class Extracted(NamedTuple):
    sql: str | None


class Ballot(NamedTuple):
    """A candidate's result as a vote needs it, without the rows."""

    #: `ok`, or the candidate's fault.
    status: str
    detail: str | None = None
    #: As a group's in `POST /vote`.
    kind: str = ""
    row_count: int = 0
    #: Equal only where the results, `ordered` and `limited` are all the same.
    digest: bytes = b""
    #: Were it gold, whether its order would count, and whether LIMIT could cut through a tie.
    ordered: bool = False
    limited: bool = False
    # What two results that match must have in common, in any order of rows and columns.
    width: int = 0
    counted_rows: int = 0
    text_sum: int = 0
    number_sum: float = 0.0
    #: How far tolerance may move `number_sum`.
    slack: float = 0.0
    #: The database has no rows, so only variants can tell it from another query.
    is_schema_only: bool = False


class Agreed(NamedTuple):
    is_match: bool


class Fault(NamedTuple):
    """In place of a reply: the task is at fault, or the item took its worker down."""

    status: str
    detail: str
    cause: str | None = None


class Death(Fault):
    """The fault of an item that took its worker down. The pool makes it, so it never travels."""


Options = TypeVar("Options", bound=tuple[Any, ...])
Item = TypeVar("Item", Task, Case)
Reply = TypeVar("Reply", bound=tuple[Any, ...])


@dataclass(frozen=True, eq=False)
class Operation(Generic[Options, Item, Reply]):
    """A request is one set of options and several items. Each item gets a reply or a Fault."""

    name: str
    options: type[Options]
    item: type[Item]
    reply: type[Reply]

    def pack_request(self, options: Options, items: Sequence[Item]) -> object:
        return self.name, tuple(options), list(map(tuple, items))

    def unpack_replies(self, packed: list[tuple[bool, tuple[Any, ...]]]) -> list[Reply | Fault]:
        return [Fault(*row) if is_fault else self.reply(*row) for is_fault, row in packed]


JUDGE = Operation("judge", Rules, Case, Verdict)
AUDIT = Operation("audit", AuditOptions, Task, Audited)
#: `Rules.variants` is the number of the variant.
VARIANT = Operation("variant", Rules, Task, Exported)
VARIANT_TABLES = Operation("variant_tables", Rules, Task, Dumped)
#: `Rules.variants` is the number of a counterexample, or 0.
DIFF = Operation("diff", Rules, Case, Diffed)
EXECUTE = Operation("execute", ExecuteOptions, Case, Executed)
SCHEMA = Operation("schema", SchemaOptions, Task, Described)
INDEX = Operation("index", IndexOptions, Task, Indexed)
#: `Case.text` is the question.
VALUES = Operation("values", ValuesOptions, Case, Mentioned)
NAMES = Operation("names", NoOptions, Task, Listed)
# The steps of a vote. A candidate stands in the place of gold, so one worker's caches serve it.
EXTRACT = Operation("extract", Rules, Case, Extracted)
BALLOT = Operation("ballot", Rules, Task, Ballot)
AGREE = Operation("agree", Rules, Case, Agreed)

AnyOperation = Operation[Any, Any, Any]
_ALL = (JUDGE, AUDIT, VARIANT, VARIANT_TABLES, EXECUTE, SCHEMA, NAMES, EXTRACT, BALLOT, AGREE, DIFF)
_BY_NAME: dict[str, AnyOperation] = {one.name: one for one in (*_ALL, INDEX, VALUES)}


class Turn(NamedTuple):
    """A worker's answer to a request: packed replies to its first items, or why it has none."""

    replies: list[tuple[bool, tuple[Any, ...]]]
    traceback: str | None = None
    #: A fault of the machine, in words for the client.
    outage: str | None = None


def unpack_request(packed: Any) -> tuple[AnyOperation, Any, list[Any]]:
    name, options, items = packed
    operation = _BY_NAME[name]
    return operation, operation.options(*options), [operation.item(*item) for item in items]


def pack_replies(replies: Sequence[tuple[Any, ...]]) -> list[tuple[bool, tuple[Any, ...]]]:
    return [(type(reply) is Fault, tuple(reply)) for reply in replies]


def task_of(item: Task | Case) -> tuple[object, ...]:
    """Equal for items that share a gold. It hashes and sorts, and is cheaper than a Task."""
    return item[:_TASK_FIELDS]


def with_enough_variants(rules: Rules) -> Rules:
    return rules._replace(variants=max(rules.variants, VARIANTS_NEEDED))


def brief(detail: str) -> str:
    return printable(detail[:_LONGEST_DETAIL])


def encode(message: Any) -> bytes:
    body = marshal.dumps(message)
    return LENGTH.pack(len(body)) + body


decode = marshal.loads

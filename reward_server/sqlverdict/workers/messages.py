"""What the pool and its workers say to each other.

Messages are marshalled plain values behind a length. Unlike pickle, reading one runs no code.
"""

import marshal
import struct
from enum import StrEnum
from typing import Any, NamedTuple

LENGTH = struct.Struct("!Q")


class Operation(StrEnum):
    """Every item starts with a `db_id`. Judged and audited items have their golds second."""

    JUDGE = "judge"
    AUDIT = "audit"
    VARIANT = "variant"
    EXECUTE = "execute"
    SCHEMA = "schema"
    NAMES = "names"


class Case(NamedTuple):
    db_id: str
    #: The accepted queries, or the JSON of the expected rows.
    golds: tuple[str, ...] | str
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


#: An item that ended before its operation could answer, as `[status, detail]`. Answers are never
#: lists, which tells the two apart.
Fault = list[str]


def encode(message: Any) -> bytes:
    body = marshal.dumps(message)
    return LENGTH.pack(len(body)) + body


def decode(body: bytes) -> Any:
    return marshal.loads(body)

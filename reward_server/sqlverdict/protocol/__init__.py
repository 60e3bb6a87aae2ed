"""The JSON that travels between client and server."""

from sqlverdict.protocol.databases import (
    MOST_SAMPLES,
    Column,
    DatabaseList,
    DatabaseSchema,
    ForeignKey,
    SchemaOptions,
    Table,
)
from sqlverdict.protocol.diffs import DiffRequest, DiffResponse
from sqlverdict.protocol.items import Cell, ContentPart, GoldItem, Item, Message, text_of
from sqlverdict.protocol.problems import describe_problems
from sqlverdict.protocol.requests import (
    CLIENT_HEADER,
    MOST_VARIANTS,
    AuditRequest,
    AuditResponse,
    ExecuteRequest,
    ExecuteResponse,
    Result,
    RewardOptions,
    RewardRequest,
    RewardResponse,
    VariantRequest,
)
from sqlverdict.protocol.scores import UNCHECKED, RankingWarning, is_unchecked
from sqlverdict.protocol.values import (
    MOST_VALUES,
    Value,
    ValuesItem,
    ValuesRequest,
    ValuesResponse,
    ValuesResult,
)
from sqlverdict.protocol.votes import (
    VoteCandidate,
    VoteGroup,
    VoteItem,
    VoteRequest,
    VoteResponse,
    VoteResult,
)

__all__ = [
    "CLIENT_HEADER",
    "MOST_SAMPLES",
    "MOST_VALUES",
    "MOST_VARIANTS",
    "UNCHECKED",
    "AuditRequest",
    "AuditResponse",
    "Cell",
    "Column",
    "ContentPart",
    "DatabaseList",
    "DatabaseSchema",
    "DiffRequest",
    "DiffResponse",
    "ExecuteRequest",
    "ExecuteResponse",
    "ForeignKey",
    "GoldItem",
    "Item",
    "Message",
    "RankingWarning",
    "Result",
    "RewardOptions",
    "RewardRequest",
    "RewardResponse",
    "SchemaOptions",
    "Table",
    "Value",
    "ValuesItem",
    "ValuesRequest",
    "ValuesResponse",
    "ValuesResult",
    "VariantRequest",
    "VoteCandidate",
    "VoteGroup",
    "VoteItem",
    "VoteRequest",
    "VoteResponse",
    "VoteResult",
    "describe_problems",
    "is_unchecked",
    "text_of",
]

"""One task's gold, and one candidate for it."""

import hashlib
import json
import math
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from sqlverdict.messages import SCRIPT_MARK

#: Blobs travel as `x'00ff'` and infinities as `Inf` or `-Inf`, since JSON has neither.
Cell = int | float | str | None


def expecting(description: str) -> WrapValidator:
    """Report a bad union once, in words, instead of once per member."""

    def validate(value: object, handler: ValidatorFunctionWrapHandler) -> object:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"expected {description}") from None

    return WrapValidator(validate)


class StrictRequest(BaseModel):
    # A misspelt field would otherwise change rewards without a word.
    model_config = ConfigDict(extra="forbid")
    #: The fields that may also stand in the URL.
    url_options: ClassVar[tuple[str, ...]] = ()


@dataclass(frozen=True)
class Script:
    """A `db_sql`, where Python takes a database as one value. As text it is a name for reports."""

    db_sql: str

    def __str__(self) -> str:
        digest = hashlib.sha256(self.db_sql.encode(errors="surrogatepass")).hexdigest()
        return f"db_sql-{digest[:16]}"


#: A `db_id`, or a script in its place.
Database = str | Script


def database_field(database: Database) -> dict[str, Any]:
    """As an item has it."""
    return {"db_sql": database.db_sql} if isinstance(database, Script) else {"db_id": database}


def _missing(model: BaseModel, field: str, other: str) -> ValidationError:
    missing = PydanticCustomError("missing", f"Field required, or `{other}` in its place")
    return ValidationError.from_exception_data(
        type(model).__name__, [{"type": missing, "loc": (field,), "input": None}]
    )


class OnDatabase(StrictRequest):
    """It has either `db_id` or `db_sql`."""

    db_id: str | None = Field(None, description="A name from GET /databases.")
    db_sql: str | None = Field(
        None,
        description="In place of `db_id`: a script that makes the database. One with no rows is "
        "judged on variants.",
        exclude_if=lambda script: script is None,  # An older server would refuse the field.
    )

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.db_sql is not None or self.db_id is None:
            self._check_database()
        return self

    def _check_database(self) -> None:
        if self.db_sql is None:
            raise _missing(self, "db_id", "db_sql")
        if self.db_id and self.db_sql:
            raise ValueError("give exactly one of `db_id` and `db_sql`")

    def database(self) -> Database:
        return self.db_id or (Script(self.db_sql) if self.db_sql else "")

    def for_worker(self) -> str:
        if self.db_sql or self.db_id is None:
            return f"{SCRIPT_MARK}{self.db_sql}"
        return self.db_id


class ContentPart(BaseModel):
    type: str = "text"
    text: str | None = None


class Message(BaseModel):
    """A chat message. Fields that are not named here are ignored."""

    role: str = "assistant"
    content: str | list[ContentPart] | None = None

    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(part.text or "" for part in self.content if part.type.endswith("text"))
        return self.content or ""


CompletionField = Annotated[
    str | list[Message] | None,
    expecting("text, or a list of {role, content} messages"),
    Field(description="Model text or chat messages; the SQL is extracted. Null is `no_sql`."),
]


def settle_query(request: Any) -> Any:
    """A null completion is a model that said nothing. An absent one is the caller's mistake."""
    if request.sql is None and "completion" in request.model_fields_set:
        request.completion = request.completion or ""
    if (request.sql is None) == (request.completion is None):
        raise ValueError("give exactly one of `sql` and `completion`")
    return request


#: What chat formats call the model.
AUTHORS = ("assistant", "model", "ai", "gpt", "chatbot")


def text_of(sql: str | None, completion: str | list[Message] | None) -> str:
    """The query, the completion's text, or the text of its last assistant message."""
    if sql is not None:
        return sql
    if isinstance(completion, list):
        replies = [message for message in completion if message.role.lower() in AUTHORS]
        return replies[-1].text() if replies else ""
    return completion or ""


def as_cell(value: object) -> Cell | list[Cell]:
    """As SQLite would hold it, or else an empty list or a ValueError."""
    if value is None or isinstance(value, str):
        return value
    # The checks against abstract classes below are slow, and rows have thousands of cells.
    if (type(value) is int or type(value) is float) and -(2**63) <= value < 2**63:
        return value
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        value = int(value)  # a float would lose the last digits of a long key
    if isinstance(value, int | Integral):
        whole = int(value)
        return whole if -(2**63) <= whole < 2**63 else float(Decimal(whole))
    if isinstance(value, float | Decimal | Real):
        return None if math.isnan(value) else float(value)
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    if isinstance(value, list | tuple | dict):
        return []  # one item's fault, which the worker reports
    raise ValueError("not a cell")


_GivenRows = Annotated[
    list[Annotated[list[Any], AfterValidator(lambda row: list(map(as_cell, row)))]] | None,
    expecting('a list of rows, each a list of numbers, text or null, such as [["Ada", 3]]'),
]


class GoldItem(OnDatabase):
    """A task's answer. It has either `gold_sql` or `gold_rows`."""

    gold_sql: Annotated[
        str | Annotated[list[str], Field(min_length=1)] | None,
        expecting("a query, or a list of at least one query"),
    ] = Field(None, description="The right query, or a list of accepted queries.")
    gold_rows: _GivenRows = Field(
        None, description="In place of `gold_sql`: the right rows, as POST /execute gives them."
    )

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        """In place of the base's, since each validator costs every item a call."""
        if self.db_sql is not None or self.db_id is None:
            self._check_database()
        if (self.gold_sql is None) != (self.gold_rows is None):
            return self
        if self.gold_sql is not None:
            raise ValueError("give exactly one of `gold_sql` and `gold_rows`")
        raise _missing(self, "gold_sql", "gold_rows")

    def golds(self) -> tuple[str, ...] | str:
        """The accepted queries, or else the rows as JSON."""
        if self.gold_sql is None:
            return json.dumps(self.gold_rows, ensure_ascii=False, separators=(",", ":"))
        return (self.gold_sql,) if isinstance(self.gold_sql, str) else tuple(self.gold_sql)


class Item(GoldItem):
    """One candidate to judge. It has either `sql` or `completion`."""

    sql: str | None = Field(None, description="A query, run as it is.")
    completion: CompletionField = None
    ordered: StrictBool | None = Field(
        None,
        description="Whether row order counts. By default `gold_sql` decides; `gold_rows` says no.",
    )

    _has_one_query = model_validator(mode="after")(settle_query)

    def candidate(self) -> str:
        return self.sql or text_of(self.sql, self.completion)

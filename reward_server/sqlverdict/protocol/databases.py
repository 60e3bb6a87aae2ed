"""The served databases and their schemas."""

from pydantic import BaseModel, ConfigDict, Field

from sqlverdict.answer import DEFAULT_SAMPLES
from sqlverdict.protocol.items import Cell, OnDatabase, StrictRequest

MOST_SAMPLES = 100


class SchemaOptions(StrictRequest):
    samples: int = Field(DEFAULT_SAMPLES, ge=0, le=MOST_SAMPLES, strict=True)


class DescribeRequest(OnDatabase):
    samples: int | None = Field(
        None,
        ge=0,
        le=MOST_SAMPLES,
        strict=True,
        description="Most sample values of a column; by default 3.",
    )

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"db_sql": "CREATE TABLE bridge (length INTEGER)"}]}
    )


class DatabaseList(BaseModel):
    databases: list[str]


class Column(BaseModel):
    name: str
    type: str = Field(description="As declared; may be empty.")
    primary_key: bool
    not_null: bool
    samples: list[Cell] = Field(description="A few distinct short values from the first rows.")


class ForeignKey(BaseModel):
    columns: list[str]
    table: str
    references: list[str]


class Table(BaseModel):
    name: str
    kind: str = Field(description="table, view or virtual.")
    sql: str = Field(
        description="The CREATE statement: as stored, or for PostgreSQL as its catalog has it."
    )
    columns: list[Column]
    foreign_keys: list[ForeignKey]


class DatabaseSchema(BaseModel):
    db_id: str = Field(description="Empty for a `db_sql`.")
    tables: list[Table]
    dialect: str = Field("sqlite", description="Which SQL it takes: sqlite or postgres.")
    samples: int | None = Field(
        None, description="The most sample values of a column, if the request chose it."
    )

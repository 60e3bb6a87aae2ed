"""The served databases and their schemas."""

from pydantic import BaseModel, Field

from sqlverdict.protocol.items import Cell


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
    sql: str = Field(description="The CREATE statement as stored.")
    columns: list[Column]
    foreign_keys: list[ForeignKey]


class DatabaseSchema(BaseModel):
    db_id: str
    tables: list[Table]

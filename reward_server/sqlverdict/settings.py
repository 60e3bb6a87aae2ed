"""The one table of settings. Each is a flag of `serve` and a `SQLVERDICT_` variable."""

import dataclasses
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from sqlverdict.engines.limits import Limits
from sqlverdict.errors import InputError, InvalidRequestError
from sqlverdict.protocol import describe_problems
from sqlverdict.protocol.options import FrameworkOptions

ENV_PREFIX = "SQLVERDICT_"

_MOST_DEFAULT_WORKERS = 8


def _default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_DEFAULT_WORKERS)


class VerifierSettings(BaseSettings):
    """What decides a verdict, and what it may cost."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, extra="forbid", allow_inf_nan=False
    )

    workers: int = Field(
        default_factory=_default_workers,
        ge=1,
        le=1024,
        description="Processes that run SQL. By default one per core, at most 8.",
    )
    step_floor: int = Field(
        30_000_000, ge=10_000, description="SQLite VM steps that every candidate may take."
    )
    cpu_floor_s: float = Field(
        2.0, ge=0.01, le=1e6, description="CPU seconds that every candidate may take."
    )
    gold_cost_ratio: float = Field(
        20.0, ge=0, description="Multiple of the gold query's cost that is added to both floors."
    )
    max_cpu_s: float = Field(
        90.0, ge=0.01, le=1e6, description="Most CPU seconds for any query, gold included."
    )
    stall_limit_s: float = Field(
        30.0, gt=0, description="Seconds without CPU use after which a busy worker is replaced."
    )
    max_sql_chars: int = Field(100_000, ge=1, description="Length of a candidate query.")
    max_candidates: int = Field(
        256, ge=1, description="Candidates in one item of `/vote`; beyond it, 413."
    )
    max_rows: int = Field(2_000_000, ge=1, description="Rows in one result.")
    max_result_mb: int = Field(256, ge=1, description="Memory that one result may fill.")
    max_execute_mb: int = Field(
        16, ge=1, description="Memory that the rows of one `/execute` reply may fill."
    )
    max_value_mb: int = Field(32, ge=1, le=950, description="Size of one string or blob.")
    max_heap_mb: int = Field(
        512, ge=1, le=1 << 20, description="Memory that the engine may use for one query."
    )
    cache_mb: int = Field(64, ge=0, description="Cached gold results and verdicts, per worker.")
    variant_cache_mb: int = Field(128, ge=1, description="Cached database variants, per worker.")
    max_open_databases: int = Field(
        128, ge=1, description="Open databases, per worker; at most 16 of PostgreSQL's."
    )
    max_build_s: float | None = Field(
        None,
        gt=0,
        le=1e6,
        description="Seconds to build a `.sql` script. By default 60, and 2 more per MB of script.",
    )
    max_build_memory_mb: int | None = Field(
        None,
        ge=64,
        le=1 << 30,
        description="Memory to build a script. By default 512, and 16 more per MB of script.",
    )
    max_build_file_mb: int | None = Field(
        None,
        ge=1,
        le=1 << 30,
        description="Size of a built database. By default 4096, and 10 more per MB of script.",
    )
    max_db_sql_mb: int = Field(
        16,
        ge=0,
        le=1024,
        description="Size of an item's `db_sql`, and of its database. 0 turns `db_sql` off.",
    )
    db_sql_cache_mb: int = Field(
        64, ge=0, description="Cached databases built from `db_sql`, per worker."
    )
    max_index_mb: int = Field(
        512, ge=1, le=1 << 20, description="Size of a database's index of text values, on disk."
    )
    max_index_s: float = Field(
        120.0, gt=0, le=1e6, description="CPU seconds to read a database into that index."
    )
    now: datetime = Field(
        datetime(2026, 1, 1, tzinfo=UTC),
        description="The time that SQLite sees as 'now' (ISO 8601; UTC unless it names a zone).",
    )
    postgres_bin: Path | None = Field(
        None, description="The folder of PostgreSQL's programs. By default they are looked for."
    )
    follow_symlinks: bool = Field(
        False, description="Serve links in a database folder that lead out of it."
    )

    @field_validator("now")
    @classmethod
    def _in_utc(cls, now: datetime) -> datetime:
        return now if now.tzinfo else now.replace(tzinfo=UTC)

    @classmethod
    def load(cls, **given: Any) -> Self:
        """Given values over the environment over the defaults. None counts as not given."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            where = f"--{name.replace('_', '-')} or {ENV_PREFIX}{name.upper()}"
            advice = f"check {where}" if name in cls.model_fields else "see docs/settings.md"
            raise InputError(f"bad setting {describe_problems(error.errors())}; {advice}") from None

    def limits(self) -> Limits:
        values: dict[str, Any] = self.model_dump() | {"now_unix_s": self.now.timestamp()}
        return Limits(**{field.name: values[field.name] for field in dataclasses.fields(Limits)})


class ServerSettings(VerifierSettings):
    host: str = Field("127.0.0.1", description="Address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="Port to listen on; 0 picks a free one.")
    api_key: str | None = Field(
        None,
        repr=False,
        pattern=r"^[!-~]+$",
        description="Bearer token for the routes that show data or run SQL.",
    )
    max_body_mb: int = Field(64, ge=1, description="Size of a request; beyond it, 413.")
    max_body_values: int = Field(
        500_000, ge=1, description="JSON values in a request, at any depth; beyond it, 413."
    )
    max_items: int = Field(
        16_384, ge=1, description="Items in a request, or candidates in a vote's; beyond it, 413."
    )
    max_queued_items: int = Field(
        65_536, ge=1, description="Items in all unanswered requests; beyond it, 503."
    )
    max_queued_mb: int = Field(
        256, ge=1, description="Size of all unanswered requests; beyond it, 503."
    )
    max_header_kb: int = Field(
        64, ge=1, description="Size of a request's URL and headers; beyond it, 414 or 431."
    )
    max_connections: int = Field(
        16_384, ge=2, description="Open connections; beyond it, an idle one is closed, or 503."
    )
    header_timeout_s: float = Field(
        30.0, gt=0, description="Seconds that a request's headers may take to arrive; then 408."
    )
    body_timeout_s: float = Field(
        60.0,
        gt=0,
        description="Seconds that a body, or the reading of a reply, may stall or lag behind "
        "1 KB a second; then 408.",
    )
    max_sessions: int = Field(
        1024, ge=0, description="Open sessions at `/ws`; beyond it, a new one is refused."
    )
    session_idle_s: float = Field(
        600.0, gt=0, description="Seconds without a message after which a session is closed."
    )
    max_message_kb: int = Field(
        1024, ge=1, description="Size of a message to `/ws`; beyond it, the session is closed."
    )
    drain_s: int = Field(
        100, ge=0, description="Seconds that SIGTERM waits for unanswered requests."
    )
    log_every_s: float = Field(60.0, gt=0, description="Seconds between summary lines in the log.")
    framework_options: str | None = Field(
        None,
        description="Reward options for /openrlhf, /slime, /verify and /ws, written as in a URL: "
        "`compare=bird&scores.mismatch=0.1`.",
    )

    @field_validator("framework_options")
    @classmethod
    def _are_reward_options(cls, query: str | None) -> str | None:
        try:
            FrameworkOptions.parse(query or "")
        except InvalidRequestError as error:
            raise ValueError(str(error)) from None
        return query

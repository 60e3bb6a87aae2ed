"""Result-match rewards for text-to-SQL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sqlverdict import moved
from sqlverdict.errors import InputError, ServiceError, SqlVerdictError
from sqlverdict.verdict import Cause, Status

if TYPE_CHECKING:
    from sqlverdict.client import Client
    from sqlverdict.client.verifier import Verifier
    from sqlverdict.compare.modes import compare_rows
    from sqlverdict.sql.extraction.extract import extract_sql

__all__ = [
    "Cause",
    "Client",
    "InputError",
    "ServiceError",
    "SqlVerdictError",
    "Status",
    "Verifier",
    "compare_rows",
    "extract_sql",
]

_LOADED_ON_USE = {
    "Client": "sqlverdict.client",
    "Verifier": "sqlverdict.client.verifier",
    "compare_rows": "sqlverdict.compare.modes",
    "extract_sql": "sqlverdict.sql.extraction.extract",
}

moved.install()


def __getattr__(name: str) -> Any:
    # Every worker imports this package, and must not pay for httpx and pydantic.
    if name in _LOADED_ON_USE:
        return getattr(import_module(_LOADED_ON_USE[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

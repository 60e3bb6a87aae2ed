"""`Client`, `Verifier` and what they share. The only package that imports httpx."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sqlverdict.client.client import Client

__all__ = ["Client"]


def __getattr__(name: str) -> Any:
    # `Verifier` and the commands import this package, and must not pay for httpx.
    if name in __all__:
        return import_module("sqlverdict.client.client").Client
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Verdicts over HTTP. The only package that imports httpx."""

from sqlverdict.client.client import Client

__all__ = ["Client"]

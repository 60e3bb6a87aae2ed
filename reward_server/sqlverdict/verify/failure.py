"""Why a query gave no rows to compare."""

from sqlverdict.verdict import Status

OUT_OF_TIME = "over its budget of CPU time"


class QueryError(Exception):
    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail


class GivenRowsError(Exception):
    """An item's `gold_rows` are not a table that a query could return."""


def describe_gold_failure(status: Status, detail: str) -> str:
    verb = {Status.TIMEOUT: "is too slow", Status.LIMIT: "is too big"}.get(status, "fails")
    return f"the gold query {verb}: {detail}"


def printable(text: str) -> str:
    """Lone surrogates replaced, since most JSON readers refuse a whole reply for one."""
    return text if text.isascii() else text.encode(errors="replace").decode()

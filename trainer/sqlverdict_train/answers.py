"""From a model's reply to the rows that its query returns."""

from sqlverdict import Client
from sqlverdict.protocol import ExecuteResponse


def run_completion(
    client: Client, db_id: str, completion: str, max_rows: int
) -> tuple[str | None, ExecuteResponse]:
    """The reply's query, if it has one, and the result of running it."""
    result = client.execute(db_id, completion=completion, max_rows=max_rows)
    return result.sql, result

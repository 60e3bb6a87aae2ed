"""From a model's reply to the rows that its query returns."""

from sqlverdict import Client
from sqlverdict.protocol import ExecuteResponse


def run_completion(
    client: Client, db_id: str, completion: str, max_rows: int
) -> tuple[str | None, ExecuteResponse]:
    """The reply's query, if it has one, and the result of running it."""
    # Only `/reward` extracts SQL, and asking it picks the very query that training would have
    # paid for. It wants a gold; the verdict is not used.
    item = {"db_id": db_id, "gold_sql": "SELECT 1", "completion": completion}
    [verdict] = client.reward([item]).results
    if verdict.sql is None:
        return None, ExecuteResponse(status=verdict.status.value, detail=verdict.detail)
    return verdict.sql, client.execute(db_id, verdict.sql, max_rows=max_rows)

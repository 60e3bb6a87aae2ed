"""From a model's reply to the rows that its query returns."""

from sqlverdict import Client
from sqlverdict.protocol import ExecuteResponse
from sqlverdict.sql.extraction.extract import extract_sql


def run_completion(
    client: Client, db_id: str, completion: str, max_rows: int, answer_in: str | None = None
) -> tuple[str | None, ExecuteResponse]:
    """The reply's query, if it has one, and the result of running it."""
    # A model may have been taught a tag that `/execute` does not look in.
    if answer_in and (sql := extract_sql(completion, answer_in)):
        return sql, client.execute(db_id, sql, max_rows)
    result = client.execute(db_id, completion=completion, max_rows=max_rows)
    return result.sql, result

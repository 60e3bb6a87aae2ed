"""What the importable rewards share: labels and completions in, results out."""

from collections.abc import Sequence
from functools import cache

from sqlverdict.client import Client
from sqlverdict.protocol import Item, Result
from sqlverdict.server.labels import as_item, only_database, read_label
from sqlverdict.settings import FrameworkOptions


def judge(
    url: str, labels: Sequence[object], completions: Sequence[object], options: FrameworkOptions
) -> list[tuple[Item, Result]]:
    """An outage raises ServiceError."""
    items = []
    for at, (label, completion) in enumerate(zip(labels, completions, strict=True)):
        place = "the label" if len(labels) == 1 else f"row {at}"
        task = read_label(label, place)
        if "db_id" not in task:
            task["db_id"] = _only_database(url)
        items.append(as_item(task, completion, place))
    results = _client(url).reward(items, **options.for_reward()).results
    return list(zip(items, results, strict=True))


# verl calls once a sample, and each call would otherwise open a connection.
@cache
def _client(url: str) -> Client:
    return Client(url)


@cache
def _only_database(url: str) -> str:
    return only_database(_client(url).databases())

"""What the importable rewards share: labels and completions in, results out."""

from collections.abc import Sequence
from functools import cache

from sqlverdict.client import Client
from sqlverdict.protocol import Item, Result
from sqlverdict.protocol.options import FrameworkOptions, options_among
from sqlverdict.tasks.labels import as_item, has_database, only_database, read_sample


def judge_each(
    url: str,
    labels: Sequence[object],
    completions: Sequence[object],
    options: FrameworkOptions,
    beside: object = None,
) -> list[tuple[Item, Result, FrameworkOptions]]:
    """Each with its options: the label's, over those `beside` all labels, over `options`."""
    items, chosen, shared = [], [], options_among(beside)
    for at, (label, completion) in enumerate(zip(labels, completions, strict=True)):
        place = "the label" if len(labels) == 1 else f"row {at}"
        task, own = read_sample(label, shared, options, place)
        if not has_database(task):
            task["db_id"] = default_database(url)
        items.append(as_item(task, completion, place))
        chosen.append(own)
    return list(zip(items, client_at(url).reward_each(items, chosen), chosen, strict=True))


# verl calls once a sample, and each call would otherwise open a connection.
@cache
def client_at(url: str) -> Client:
    return Client(url)


@cache
def default_database(url: str) -> str:
    return only_database(client_at(url).databases())

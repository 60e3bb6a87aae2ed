"""What the importable rewards share: labels and completions in, results out."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from sqlverdict.client import Client
from sqlverdict.protocol import Item, Result
from sqlverdict.protocol.options import FrameworkOptions, options_among
from sqlverdict.tasks.labels import as_item, only_database, read_sample


class Judged(NamedTuple):
    item: Item
    result: Result
    #: With those of its own label.
    options: FrameworkOptions


def judge(
    url: str, labels: Sequence[object], completions: Sequence[object], options: FrameworkOptions
) -> list[tuple[Item, Result]]:
    """An outage raises ServiceError."""
    return [(item, result) for item, result, _ in judge_each(url, labels, completions, options)]


def judge_each(
    url: str,
    labels: Sequence[object],
    completions: Sequence[object],
    options: FrameworkOptions,
    beside: object = None,
) -> list[Judged]:
    """A label's options win over those in the fields `beside` all labels, and over `options`."""
    items, chosen, shared = [], [], options_among(beside)
    for at, (label, completion) in enumerate(zip(labels, completions, strict=True)):
        place = "the label" if len(labels) == 1 else f"row {at}"
        task, own = read_sample(label, shared, options, place)
        if "db_id" not in task:
            task["db_id"] = _only_database(url)
        items.append(as_item(task, completion, place))
        chosen.append(own)
    return list(map(Judged, items, _client(url).reward_each(items, chosen), chosen))


# verl calls once a sample, and each call would otherwise open a connection.
@cache
def _client(url: str) -> Client:
    return Client(url)


@cache
def _only_database(url: str) -> str:
    return only_database(_client(url).databases())

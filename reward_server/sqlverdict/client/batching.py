"""Splits a batch into requests without splitting a prompt's group.

A group that stays whole runs its gold once, and is judged on one version of its database.
"""

from collections.abc import Sequence

from sqlverdict.protocol import GoldItem, Item

_REQUEST_CHARS = 4 << 20
# A gold can serve many prompts. A run beyond this is no single prompt's, and may be split.
_LARGEST_GROUP = 4096


def group_by_prompt(items: Sequence[GoldItem]) -> list[list[int]]:
    """Indexes of the items that share a database and a gold, wherever they stand."""
    groups: dict[object, list[int]] = {}
    for index, item in enumerate(items):
        groups.setdefault((item.db_id, item.golds()), []).append(index)
    return [
        group[start : start + _LARGEST_GROUP]
        for group in groups.values()
        for start in range(0, len(group), _LARGEST_GROUP)
    ]


def pack(
    items: Sequence[GoldItem], groups: list[list[int]], batch_size: int
) -> list[list[list[int]]]:
    """Whole groups for each request. There is always one, so an empty batch still asks."""
    parts: list[list[list[int]]] = [[]]
    count = chars = 0
    for group in groups:
        size = sum(_chars(items[index]) for index in group)
        if count and (count + len(group) > batch_size or chars + size > _REQUEST_CHARS):
            parts.append([])
            count = chars = 0
        parts[-1].append(group)
        count += len(group)
        chars += size
    return parts


def _chars(item: GoldItem) -> int:
    rows = 0 if item.gold_rows is None else len(item.golds())
    return rows + (len(item.candidate()) if isinstance(item, Item) else 0)

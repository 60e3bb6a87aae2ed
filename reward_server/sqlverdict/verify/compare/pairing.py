"""Bipartite matching, for columns and for rows that are only nearly equal."""

from collections.abc import Mapping, Sequence


def pair_off(choices: Mapping[int, Sequence[int]]) -> dict[int, int] | None:
    """Give each key one of its choices, none twice. None if that cannot be done."""
    chosen: dict[int, int] = {}
    owner: dict[int, int] = {}
    for newcomer in choices:
        reached_from: dict[int, int] = {}
        waiting = [newcomer]
        free = None
        for key in waiting:
            for choice in choices[key]:
                if choice in reached_from:
                    continue
                reached_from[choice] = key
                if choice not in owner:
                    free = choice
                    break
                waiting.append(owner[choice])
            if free is not None:
                break
        else:
            return None
        # Each key on the path moves over by one, which makes room for the newcomer.
        while free is not None:
            key = reached_from[free]
            owner[free] = key
            chosen[key], free = free, chosen.get(key)
    return chosen

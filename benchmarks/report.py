"""Timing, checking and printing."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple


class CheckFailedError(Exception):
    pass


class Timed(NamedTuple):
    rewards: list[float | None]
    seconds: float


def timed(score: Callable[[], Sequence[float | None]]) -> Timed:
    started = time.perf_counter()
    rewards = list(score())
    return Timed(rewards, time.perf_counter() - started)


def check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise CheckFailedError(otherwise)


def check_agreement(name: str, got: Sequence[object], expected: Sequence[object]) -> None:
    differing = [
        at for at, pair in enumerate(zip(got, expected, strict=True)) if pair[0] != pair[1]
    ]
    check(not differing, f"{name}: {len(differing)} verdicts differ, at items {differing[:10]}")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in (headers, ["---"] * len(headers), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)

"""Real predictions on small databases, where the cost around a query is what counts."""

from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks import ours, peers
from benchmarks.report import Timed, check_agreement, print_table
from benchmarks.spider_data import copy_databases, grouped_by_question

_ROUNDS = 3
_BATCHES, _SINGLES = "sqlverdict, 1,024 a request", "sqlverdict, 1 a request on 64 connections"
_SLIME = "sqlverdict, 1 completion a request to `/slime`"
_SKYRL, _LOOP = "SkyRL's scorer", "Plain `sqlite3` loop, no guards"


def run(scratch: Path) -> None:
    items, folder = grouped_by_question(), copy_databases(scratch)

    def served(score: Callable[[str], Timed]) -> Timed:
        with ours.cold_server(folder) as url:
            return score(url)

    scorers: dict[str, Callable[[], Timed]] = {
        _BATCHES: lambda: served(lambda url: ours.in_batches(url, items)),
        _SINGLES: lambda: served(lambda url: ours.one_at_a_time(url, items)),
        _SLIME: lambda: served(lambda url: ours.as_slime_sends(url, items)),
        _SKYRL: lambda: peers.skyrl(items, folder),
        "SkyRL's scorer on two processes": lambda: peers.skyrl_on_two_processes(items, folder),
        _LOOP: lambda: peers.plain_loop(items, folder),
        "The floor: each distinct query once, no guards": lambda: peers.floor(items, folder),
    }
    # In turns, so that a slow minute of the machine falls on all alike.
    rounds = [{name: score() for name, score in scorers.items()} for _ in range(_ROUNDS)]

    fair = rounds[0][_BATCHES].rewards
    bird = served(lambda url: ours.in_batches(url, items, compare="bird")).rewards
    for results in rounds:
        for name, result in results.items():
            check_agreement(name, result.rewards, fair if name.startswith("sqlverdict") else bird)

    rate = {name: len(items) / median(one[name].seconds for one in rounds) for name in scorers}
    print_table(
        ["Scorer", "Items a second", "Against SkyRL", "Against the loop"],
        [
            (name, f"{one:,.0f}", f"{one / rate[_SKYRL]:.1f}", f"{one / rate[_LOOP]:.2f}")
            for name, one in rate.items()
        ],
    )
    differing = sum(one != other for one, other in zip(fair, bird, strict=True))
    print(
        f"\n{len(items):,} items; medians of {_ROUNDS} rounds. Every peer agrees with `bird` mode "
        f"on every item; `fair` differs from it on {differing:,}. "
        f"Starting the server, which is not timed above, takes {ours.start_up_s(folder):.1f} s."
    )

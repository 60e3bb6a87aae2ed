"""What the server has done, for Prometheus and for the log."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sqlverdict.protocol import is_unchecked
from sqlverdict.server.admission import Admission, Ticket
from sqlverdict.verdict import Status
from sqlverdict.workers.pool import Pool

log = logging.getLogger(__name__)

_BUCKETS_S = (0.001, 0.005, 0.025, 0.1, 0.5, 2, 10, 60, 300)
_QUIET_S = 10.0


class Metrics(Collector):
    def __init__(self, pool: Pool, admission: Admission) -> None:
        self._pool = pool
        self._admission = admission
        self._items: Counter[str] = Counter(dict.fromkeys(Status, 0))
        self._items_logged: Counter[str] = Counter()
        self._unchecked = self._unchecked_logged = 0
        self._votes: Counter[str] = Counter()
        self._votes_logged: Counter[str] = Counter()
        self._candidates: Counter[str] = Counter()
        self._queries: Counter[str] = Counter()
        self._episodes: Counter[str] = Counter()
        self._warn_once = lru_cache(maxsize=256)(log.warning)
        self._refusals: Counter[int] = Counter()
        self._quiet_until: dict[int, float] = {}
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self._seconds = Histogram(
            "sqlverdict_reward_seconds",
            "Time to answer a request for rewards.",
            buckets=_BUCKETS_S,
            registry=self._registry,
        )
        self._vote_seconds = Histogram(
            "sqlverdict_vote_seconds",
            "Time to answer a request for votes.",
            buckets=_BUCKETS_S,
            registry=self._registry,
        )

    def count_batch(self, results: Sequence[Mapping[str, Any]], ticket: Ticket) -> None:
        for result in results:
            self._items[result["status"]] += 1
            self._unchecked += is_unchecked(result)
        self._seconds.observe(time.monotonic() - ticket.started)

    def count_votes(self, results: Sequence[Mapping[str, Any]], ticket: Ticket) -> None:
        for result in results:
            self._votes[result["status"]] += 1
            self._candidates.update(one["status"] for one in result["candidates"])
        self._vote_seconds.observe(time.monotonic() - ticket.started)

    def count_queries(self, results: Iterable[Mapping[str, Any]]) -> None:
        self._queries.update(result["status"] for result in results)

    def count_episode(self, status: str) -> None:
        self._episodes[status] += 1

    def log_warnings(self, warnings: Iterable[str]) -> None:
        """Each once: a run sends the same options with every request."""
        for warning in warnings:
            self._warn_once("%s", warning)

    def count_refusal(self, status: int, reason: str) -> None:
        self._refusals[status] += 1
        if time.monotonic() >= self._quiet_until.get(status, 0):
            self._quiet_until[status] = time.monotonic() + _QUIET_S
            # repr keeps a client's text from forging lines.
            log.warning("answered %d: %.600r", status, reason)

    def log_summary(self) -> None:
        """One line on the items since the last, if there were any."""
        recent, self._items_logged = self._items - self._items_logged, self._items.copy()
        unchecked = self._unchecked - self._unchecked_logged
        self._unchecked_logged = self._unchecked
        if recent:
            counts = ", ".join(f"{count:,} {status}" for status, count in recent.most_common())
            if unchecked:
                counts += f"; {unchecked:,} of the matches unchecked on variants"
            log.info("judged %s items: %s", f"{recent.total():,}", counts)
        votes, self._votes_logged = self._votes - self._votes_logged, self._votes.copy()
        if votes:
            counts = ", ".join(f"{count:,} {status}" for status, count in votes.most_common())
            log.info("voted on %s items: %s", f"{votes.total():,}", counts)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        for name, meaning, label, counts in (
            ("items", "Items judged for a reward.", "status", self._items),
            ("votes", "Items voted on.", "status", self._votes),
            ("vote_candidates", "Candidates in votes.", "status", self._candidates),
            ("queries", "Queries run for their rows.", "status", self._queries),
            ("episodes", "Episodes finished at /ws.", "status", self._episodes),
            ("refusals", "Requests that got no verdicts.", "code", self._refusals),
            ("worker_restarts", "Workers replaced.", "cause", self._pool.restarts),
        ):
            family = CounterMetricFamily(f"sqlverdict_{name}", meaning, labels=[label])
            for key, count in counts.items():
                family.add_metric([str(key)], count)
            yield family
        yield CounterMetricFamily(
            "sqlverdict_unchecked_matches",
            "Matches that were to be checked on variants, and could not be.",
            value=self._unchecked,
        )
        for name, meaning, value in (
            ("workers", "Workers that are running.", self._pool.live_workers),
            ("sessions", "Open sessions at /ws.", self._admission.sessions),
            ("queued_items", "Items in unanswered requests.", self._admission.items.total),
            ("queued_bytes", "Bytes in unanswered requests.", self._admission.bytes.total),
        ):
            yield GaugeMetricFamily(f"sqlverdict_{name}", meaning, value=value)

"""Counts the votes on one question after another, from what the workers say of each query.

Each query, and each pair of queries, is an item of its own in the pool. So it has its own budget,
and one that kills its worker costs nobody else a vote. No row reaches this process.
"""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from sqlverdict import messages
from sqlverdict.answer import printable
from sqlverdict.messages import Ballot, Case, Death, Fault, Rules, Task
from sqlverdict.verdict import CompareMode, Status
from sqlverdict.workers.pool import Pool

Json = dict[str, Any]
#: The query in the place of gold, and the one that is judged by it.
Pair = tuple[str, str]

# These two keep the work linear in the number of candidates.
_MOST_RIVALS = 16
_MOST_ROUNDS_ON_VARIANTS = 16

# A group loses to any of a lower tier. Wrong queries find nothing in many different ways.
_TIER = {"rows": 0, "zero": 0, "empty": 1, "constant": 2}
# A wrong filter gives a count of 0, but that is also a fair answer to "how many".
_WORTH_OF_A_ZERO = 0.5
_WHY_IT_LOST = {
    "zero": "return only 0, for which a vote counts half",
    "empty": "return no rows or only NULL",
    "constant": "read no table",
}
_NO_SQL = Ballot(Status.NO_SQL.value, "the completion holds no SQL")


class Question(NamedTuple):
    db_id: str
    #: Each one's text, and whether that is a completion.
    candidates: list[tuple[str, bool]]


async def vote(
    pool: Pool, questions: Sequence[Question], rules: Rules, client: Hashable
) -> list[Json]:
    """The `results` of `POST /vote`."""

    async def ask(operation: messages.AnyOperation, options: Rules, items: Iterable[Any]) -> Any:
        distinct = sorted(dict.fromkeys(items), key=messages.task_of)
        return dict(
            zip(distinct, await pool.run(operation, options, distinct, client), strict=True)
        )

    async def agreeing(pairs: dict[_Poll, list[Pair]], options: Rules) -> dict[_Poll, set[Pair]]:
        cases = {
            poll: {pair: poll.case(pair, options) for pair in own} for poll, own in pairs.items()
        }
        said = await ask(messages.AGREE, options, chain(*(own.values() for own in cases.values())))
        for poll, own in cases.items():
            poll.note_faults(map(said.__getitem__, own.values()))
        return {
            poll: {pair for pair, case in own.items() if said[case] == messages.Agreed(True)}
            for poll, own in cases.items()
        }

    texts = [[Case(db_id, (), "", None, *one) for one in given] for db_id, given in questions]
    read = await ask(messages.EXTRACT, rules, (c for c in chain(*texts) if c.is_completion))
    polls = [
        _Poll(db_id, [read.get(case, messages.Extracted(case.text)) for case in cases])
        for (db_id, _), cases in zip(questions, texts, strict=True)
    ]
    ballots = await ask(messages.BALLOT, rules, chain(*(poll.tasks() for poll in polls)))
    pairs = {}
    for poll in polls:
        poll.collect(ballots)
        pairs[poll] = list(poll.pairs_to_compare(loose=rules.compare == CompareMode.LOOSE))
        await asyncio.sleep(0)  # other requests share this thread
    for poll, matches in (await agreeing(pairs, rules._replace(variants=0))).items():
        poll.form_groups(matches)
        await asyncio.sleep(0)
    for is_schema_only, options in ((False, rules), (True, messages.with_enough_variants(rules))):
        own = [poll for poll in polls if poll.is_schema_only == is_schema_only]
        for _ in range(_MOST_ROUNDS_ON_VARIANTS if own and options.variants else 0):
            pairs = {poll: poll.pairs_on_variants() for poll in own if poll.unparted}
            for poll, matches in (await agreeing(pairs, options)).items():
                poll.part(matches)
    return [poll.result() for poll in polls]


class _Poll:
    """One question. A query stands for every candidate with its text."""

    def __init__(self, db_id: str, read: list[messages.Extracted | Fault]) -> None:
        self._db_id = db_id
        self._read = read
        self._queries = [None if isinstance(one, Fault) else one.sql for one in read]
        self._copies = Counter(sql for sql in self._queries if sql is not None)
        self._ballots: dict[str, Ballot] = {}
        #: The queries with exactly the same result, by the one that is compared for them all.
        self._alike: dict[str, list[str]] = {}
        self._proxy: dict[str, str] = {}
        #: For each of those, the stronger ones that there was no room to compare it with.
        self._skipped: dict[str, set[str]] = {}
        self._matches: set[Pair] = set()
        #: For each query, the votes for its result on the real database.
        self._support: dict[str, int] = {}
        #: Groups that variants have yet to look at, and those that they have.
        self.unparted: list[list[str]] = []
        self._parted: list[list[str]] = []
        self._fault: Fault | None = None
        self.is_schema_only = False
        self.note_faults(read)

    def note_faults(self, replies: Iterable[Any]) -> None:
        """A database that failed some queries has decided the vote, so there is no winner."""
        self._fault = self._fault or next(filter(_is_of_database, replies), None)

    def tasks(self) -> list[Task]:
        return [Task(self._db_id, (sql,)) for sql in self._copies]

    def collect(self, replies: dict[Task, Ballot | Fault]) -> None:
        own = [replies[task] for task in self.tasks()]
        self.note_faults(own)
        self._ballots = dict(zip(self._copies, map(_as_ballot, own), strict=True))
        ran = [sql for sql, ballot in self._ballots.items() if ballot.status == "ok"]
        self.is_schema_only = any(self._ballots[sql].is_schema_only for sql in ran)
        by_digest: dict[bytes, list[str]] = {}
        for sql in sorted(ran, key=self._preference):
            by_digest.setdefault(self._ballots[sql].digest, []).append(sql)
        self._alike = {same[0]: same for same in sorted(by_digest.values(), key=self._strength)}
        self._proxy = {sql: proxy for proxy, same in self._alike.items() for sql in same}

    def pairs_to_compare(self, *, loose: bool) -> Iterator[Pair]:
        """Each result with the stronger ones that it could match, or that could match it."""
        proxies, ballots = list(self._alike), self._ballots
        if self.is_schema_only:
            self._skipped = {sql: set() for sql in proxies}
            return
        for at, sql in enumerate(proxies):
            stronger, rivals = iter(proxies[:at]), 0
            for other in stronger:
                both = (other, sql), (sql, other)
                pairs = [(a, b) for a, b in both if _may_match(ballots[a], ballots[b], loose)]
                yield from pairs
                if (rivals := rivals + bool(pairs)) == _MOST_RIVALS:
                    break
            self._skipped[sql] = set(stronger)

    def case(self, pair: Pair, rules: Rules) -> Case:
        gold, sql = pair
        # On a variant, a query without ORDER BY has no reason to keep the order of one with it.
        ordered = False if rules.variants and not self._ballots[sql].ordered else None
        return Case(self._db_id, (gold,), "", ordered, sql, False)

    def form_groups(self, matches: set[Pair]) -> None:
        """Agreement is not transitive, so a result joins a group only if it agrees with all."""
        self._matches = matches
        groups: list[list[str]] = []
        for sql in self._alike:
            homes = (group for group in groups if self._may_join(sql, group))
            if home := next(homes, None):
                home.append(sql)
            else:
                groups.append([sql])
        for proxies in groups:
            group = sorted(chain(*map(self._alike.__getitem__, proxies)), key=self._preference)
            self._support.update(dict.fromkeys(group, self._votes(group)))
            self.unparted.append(group)

    def pairs_on_variants(self) -> list[Pair]:
        return [self._facing(first, sql) for first, *rest in self.unparted for sql in rest]

    def part(self, matches: set[Pair]) -> None:
        """Those that differ from their group's first query form a group for the next round."""
        groups, self.unparted = self.unparted, []
        for first, *rest in groups:
            differs = {sql for sql in rest if self._facing(first, sql) not in matches}
            self._parted.append([first, *(sql for sql in rest if sql not in differs)])
            if differs:
                self.unparted.append([sql for sql in rest if sql in differs])

    def result(self) -> Json:
        # With no rows, those that variants had no round for are not known to agree at all.
        left = [[sql] for sql in chain(*self.unparted)] if self.is_schema_only else self.unparted
        ranked = [] if self._fault else sorted(self._parted + left, key=self._strength)
        group_of = {sql: at for at, group in enumerate(ranked) for sql in group}
        groups = list(map(self._describe, ranked))
        candidates = []
        for at, (read, sql) in enumerate(zip(self._read, self._queries, strict=True)):
            if self._fault or isinstance(read, Fault):
                ballot = _as_ballot(self._fault or read)
            else:
                ballot = _NO_SQL if sql is None else self._ballots[sql]
            if (group := None if sql is None else group_of.get(sql)) is not None:
                groups[group]["members"].append(at)
            shown = {"status": ballot.status, "sql": sql and printable(sql)}
            candidates.append(shown | {"detail": ballot.detail, "group": group})
        winner = groups[0]["best"] if groups else None
        status, detail = self._outcome(groups, candidates)
        return {
            "status": status,
            "detail": detail,
            "winner": winner,
            "sql": None if winner is None else candidates[winner]["sql"],
            "votes": groups[0]["votes"] if groups else 0,
            "groups": groups,
            "candidates": candidates,
        }

    def _outcome(self, groups: list[Json], candidates: list[Json]) -> tuple[str, str | None]:
        if self._fault:
            return _as_ballot(self._fault)[:2]
        if not groups:
            counts = sorted(Counter(one["status"] for one in candidates).items())
            why = ", ".join(f"{count} {status}" for status, count in counts) or "none was given"
            return "no_winner", f"no candidate ran: {why}"
        largest = max(groups, key=lambda group: group["votes"])
        if largest["votes"] == groups[0]["votes"]:
            return "ok", None
        why = _WHY_IT_LOST[largest["kind"]]
        return "ok", f"a group of {largest['votes']} was passed over: its queries {why}"

    def _describe(self, group: list[str]) -> Json:
        """Its best query is one that would be right if any of the others were gold."""
        votes: Counter[str] = Counter()
        for sql in group:
            votes[self._proxy[sql]] += self._copies[sql]
        leading = votes.most_common(_MOST_RIVALS)
        satisfied = {
            proxy: sum(count for gold, count in leading if self._is_match(gold, proxy))
            for proxy in votes
        }
        best = min(group, key=lambda sql: (self._rank(sql), -satisfied[self._proxy[sql]]))
        return {
            "members": [],
            "votes": votes.total(),
            "best": self._queries.index(best),
            "row_count": self._ballots[best].row_count,
            "kind": self._ballots[best].kind,
        }

    def _may_join(self, sql: str, group: list[str]) -> bool:
        compared = (one for one in group if one == group[0] or one not in self._skipped[sql])
        return all((one, sql) in self._matches or (sql, one) in self._matches for one in compared)

    def _is_match(self, gold: str, sql: str) -> bool:
        gold, sql = self._proxy[gold], self._proxy[sql]
        return gold == sql or (gold, sql) in self._matches

    def _facing(self, first: str, sql: str) -> Pair:
        """The way round in which they agreed on the real database."""
        return (first, sql) if self._is_match(first, sql) else (sql, first)

    def _votes(self, group: list[str]) -> int:
        return sum(map(self._copies.__getitem__, group))

    def _rank(self, sql: str) -> tuple[int, bool]:
        kind = self._ballots[sql].kind
        return _TIER[kind], kind == "zero"

    def _preference(self, sql: str) -> tuple[object, ...]:
        """Among queries that agree. Like `_strength`, it ignores the order of the candidates."""
        return self._rank(sql), -self._copies[sql], len(sql), sql

    def _strength(self, group: list[str]) -> tuple[object, ...]:
        """The least is the best. The group is in order of preference."""
        first = group[0]
        tier, is_zero = self._rank(first)
        weight = self._votes(group) * (_WORTH_OF_A_ZERO if is_zero else 1)
        return tier, -weight, is_zero, -self._support.get(first, 0), len(first), first


def _may_match(gold: Ballot, other: Ballot, loose: bool) -> bool:
    """False only where the judge is sure to find a difference, which saves asking it."""
    if not gold.counted_rows and not other.counted_rows:
        return True
    if other.width < gold.width or (other.width > gold.width and not loose):
        return False
    if gold.limited:  # other rows may tie with those that it kept
        return other.counted_rows >= gold.counted_rows
    if other.counted_rows != gold.counted_rows:
        return False
    is_far = abs(gold.number_sum - other.number_sum) > gold.slack + other.slack
    return other.width > gold.width or (gold.text_sum == other.text_sum and not is_far)


def _is_of_database(reply: object) -> bool:
    return isinstance(reply, Fault) and not isinstance(reply, Death)


def _as_ballot(reply: Any) -> Ballot:
    if not isinstance(reply, Fault):
        return Ballot(*reply)
    # With no gold query, that status can only be the database's.
    status = "database_error" if reply.status == Status.GOLD_ERROR else reply.status
    return Ballot(status, reply.detail)

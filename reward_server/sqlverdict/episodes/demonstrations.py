"""Transcripts for SFT, made from ordinary tasks. Every observation comes from running the query.

A transcript looks up the values that its gold compares with, makes a likely mistake and mends it,
or answers at once.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import Any, NamedTuple

from sqlverdict.client.scorer import Scorer
from sqlverdict.episodes.episode import Episode
from sqlverdict.episodes.gold_queries import GoldQuery, Lookup
from sqlverdict.episodes.observations import UNKNOWN_VOCABULARY, Vocabulary, observation_text
from sqlverdict.episodes.probes import run_probes
from sqlverdict.episodes.settings import EpisodeSettings
from sqlverdict.episodes.turns import PROBE, in_tag
from sqlverdict.protocol import Database, ExecuteResponse
from sqlverdict.sql.marks import quoted_exactly
from sqlverdict.verdict import TASK_FAULTS

#: Chat messages. A turn with `"weight": 0` is shown to the model, and not taught.
Transcript = list[dict[str, Any]]

_PROBES_A_REQUEST = 512


class Plan(StrEnum):
    LOOKUP = "lookup"
    MISTAKE = "mistake"
    AT_ONCE = "at_once"


@dataclass(frozen=True)
class Lesson:
    db_id: Database
    #: All that the model is told of this task alone: the question, and any hint.
    question: str
    gold: str
    #: The last turn.
    solution: str
    #: The whole prompt's text, which may show values too.
    prompt: str = ""


class Turn(NamedTuple):
    text: str
    is_taught: bool = True


class Demonstrator:
    """`advance` is called as the work goes on."""

    def __init__(
        self,
        scorer: Scorer,
        settings: EpisodeSettings,
        vocabulary: Vocabulary = UNKNOWN_VOCABULARY,
        advance: Callable[[], None] = lambda: None,
    ) -> None:
        self._scorer, self._settings, self._vocabulary = scorer, settings, vocabulary
        self._advance = advance
        self._schema = cache(scorer.schema)
        self._results: dict[tuple[Database, str], ExecuteResponse] = {}

    def demonstrate(
        self, lessons: Sequence[Lesson], lookup_share: float, mistake_share: float, seed: int = 0
    ) -> list[tuple[Plan, Transcript]]:
        """A column is always looked up if any task has a value of it that its prompt lacks.

        The model cannot tell such a task from the others on that column. Of the tasks on other
        columns, `lookup_share` look their values up.
        """
        golds = []
        for lesson in lessons:
            golds.append(GoldQuery(lesson.gold, self._schema(lesson.db_id), lesson.question))
            self._advance()
        pairs = list(zip(lessons, golds, strict=True))
        draws = [random.Random(f"{seed} {one.db_id} {one.question}") for one in lessons]
        unsure = {
            (lesson.db_id, value.place)
            for lesson, gold in pairs
            for value in gold.values
            if value.text not in lesson.question and quoted_exactly(value.text) not in lesson.prompt
        }
        wanted, mistakes = [], []
        for (lesson, gold), draw in zip(pairs, draws, strict=True):
            is_chosen = draw.random() < lookup_share
            wanted.append(
                [v for v in gold.values if is_chosen or (lesson.db_id, v.place) in unsure]
            )
            mistakes.append(gold.mistakes(draw) if draw.random() < mistake_share else [])
        self._run(
            (lesson.db_id, sql)
            for (lesson, gold), values, wrong in zip(pairs, wanted, mistakes, strict=True)
            for sql in (*(one.sql for value in values for one in gold.lookups(value)), *wrong)
        )
        plans = []
        for (lesson, gold), values, wrong in zip(pairs, wanted, mistakes, strict=True):
            best = (self._best(lesson.db_id, gold.lookups(value)) for value in values)
            plans.append(self._plan(lesson, list(dict.fromkeys(filter(None, best))), wrong))
        played = self.replay([one.db_id for one in lessons], [turns for _, turns in plans])
        return [(plan, done) for (plan, _), (_, done) in zip(plans, played, strict=True)]

    def replay(
        self, db_ids: Sequence[Database], scripts: Sequence[Sequence[Turn]]
    ) -> list[tuple[Episode, Transcript]]:
        """Each script's turns, with the observations that they get, until its episode ends."""
        episodes = [Episode(db_id, self._settings, self._vocabulary) for db_id in db_ids]
        for number in range(max(map(len, scripts), default=0)):
            sent = [
                (episode, sql)
                for episode, turns in zip(episodes, scripts, strict=True)
                if number < len(turns) and not episode.done
                if (sql := episode.act(turns[number].text)) is not None
            ]
            self._run((episode.db_id, sql) for episode, sql in sent)
            for episode, sql in sent:
                episode.observe(self._results[episode.db_id, sql])
        return [(one, _weighted(one, turns)) for one, turns in zip(episodes, scripts, strict=True)]

    def _run(self, probes: Iterable[tuple[Database, str]]) -> None:
        new = [one for one in dict.fromkeys(probes) if one not in self._results]
        for some in _in_parts(new):
            results = run_probes(self._scorer, some, self._settings)
            self._results.update(zip(some, results, strict=True))
            self._advance()

    def _best(self, db_id: Database, lookups: Sequence[Lookup]) -> str | None:
        """Of those whose observation shows the whole value, the one with the fewest other rows."""
        shows = []
        for at, lookup in enumerate(lookups):
            result = self._results[db_id, lookup.sql]
            seen = observation_text(result, self._settings, self._vocabulary).splitlines()
            if quoted_exactly(lookup.value, self._vocabulary.reserved) in seen[1:]:
                shows.append((len(result.rows) + result.truncated, at))
        return lookups[min(shows)[1]].sql if shows else None

    def _plan(
        self, lesson: Lesson, lookups: list[str], mistakes: Sequence[str]
    ) -> tuple[Plan, list[Turn]]:
        room = self._settings.max_turns - 1
        probes = [Turn(in_tag(PROBE, sql)) for sql in lookups[:room]]
        plan = Plan.LOOKUP if probes else Plan.AT_ONCE
        for sql in mistakes if len(probes) < room else ():
            result = self._results[lesson.db_id, sql]
            has_failed = result.status != "ok" and result.status not in TASK_FAULTS
            # A count of nothing is as plain a sign of a misspelt value as no rows.
            is_empty = result.status == "ok" and not any(map(any, result.rows))
            if has_failed or (is_empty and probes):
                mended = probes or [Turn(in_tag(PROBE, lesson.gold))][: room - 1]
                # To teach the mistake itself would make it likelier.
                plan, probes = Plan.MISTAKE, [Turn(in_tag(PROBE, sql), is_taught=False), *mended]
                break
        return plan, [*probes, Turn(lesson.solution)]


def _weighted(episode: Episode, turns: Sequence[Turn]) -> Transcript:
    transcript: Transcript = [dict(message) for message in episode.messages]
    for message, turn in zip(transcript[::2], turns, strict=False):
        if not turn.is_taught:
            message["weight"] = 0
    return transcript


def _in_parts(probes: list[tuple[Database, str]]) -> Iterator[list[tuple[Database, str]]]:
    for start in range(0, len(probes), _PROBES_A_REQUEST):
        yield probes[start : start + _PROBES_A_REQUEST]

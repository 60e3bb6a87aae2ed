"""The transcript that SFT and the gold fallback teach for each SQL example."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlverdict import Client
from sqlverdict.episodes import SOLUTION, Vocabulary
from sqlverdict.episodes.demonstrations import Demonstrator, Lesson, Plan, Transcript, Turn
from sqlverdict.episodes.own_transcripts import own_turns
from sqlverdict.errors import InputError
from sqlverdict.protocol import Database, database_field
from sqlverdict.tasks.prompts import Messages
from sqlverdict.tasks.records import Task
from sqlverdict.verdict import Status
from sqlverdict_train.config import Recipe
from sqlverdict_train.kinds.base import Example, database_in, required
from sqlverdict_train.progress import advanced, working_on

log = logging.getLogger(__name__)

#: A column of training examples until they have their transcripts.
_SOURCE = "transcript_source"
_WORDS = {
    Plan.LOOKUP: "look values up",
    Plan.MISTAKE: "mend a mistake",
    Plan.AT_ONCE: "answer at once",
    "own": "are the tasks' own",
}


def source_columns(task: Task) -> dict[str, str]:
    """What a transcript needs of a task, and its example lacks."""
    asked = "\n".join(filter(None, (task.question, task.evidence)))
    source = {"asked": asked, "turns": own_turns(task), "where": task.source, "item": task.item()}
    return {_SOURCE: json.dumps(source)}


def without_sources(example: Any) -> Any:
    return {name: value for name, value in example.items() if name != _SOURCE}


@dataclass(frozen=True)
class Teacher:
    recipe: Recipe
    client: Client | None
    vocabulary: Vocabulary
    #: An example's single answer, which is to be its transcript's last turn.
    answer: Callable[[Example], Messages | None]

    def with_transcripts(self, name: str, examples: Sequence[Any]) -> list[Example]:
        """A task keeps its own transcript if that ends in a right answer. The others get one."""
        sources = {at: json.loads(e[_SOURCE]) for at, e in enumerate(examples) if _SOURCE in e}
        if not sources:
            return list(examples)
        table = self.recipe.episodes
        demonstrator = Demonstrator(required(self.client), table, self.vocabulary, advanced)
        with working_on(f"Making the transcripts of {name}"):
            own = {at: source for at, source in sources.items() if source["turns"]}
            found = self._own(demonstrator, own, [database_in(examples[at]) for at in own])
            counts: Counter[str] = Counter({"own": len(found)})
            lessons = {
                at: _lesson(examples[at], source["asked"], answer)
                for at, source in sources.items()
                if at not in found and (answer := self.answer(examples[at]))
            }
            shares = table.lookup_share, table.mistake_share
            made = demonstrator.demonstrate(list(lessons.values()), *shares, self.recipe.seed)
        for at, (plan, transcript) in zip(lessons, made, strict=True):
            found[at] = transcript
            counts[plan] += 1
        kinds = ", ".join(
            f"{counts[kind]} {words}" for kind, words in _WORDS.items() if counts[kind]
        )
        log.info("%s: of %d transcripts, %s", name, len(found), kinds or "none can be taught")
        texts = {at: json.dumps(one, ensure_ascii=False) for at, one in found.items()}
        return [
            without_sources(one) | {"demonstration": texts.get(at, "")}
            for at, one in enumerate(examples)
        ]

    def _own(
        self, demonstrator: Demonstrator, sources: dict[int, Any], databases: list[Database]
    ) -> dict[int, Transcript]:
        scripts = [[Turn(*turn) for turn in source["turns"]] for source in sources.values()]
        most = self.recipe.episodes.max_turns
        for source, turns in zip(sources.values(), scripts, strict=True):
            if len(turns) > most:
                raise InputError(
                    f"{source['where']}: `transcript` has {len(turns)} turns of the model, and "
                    f"episodes.max_turns is {most}: raise that to {max(map(len, scripts))}"
                )
        items = [source["item"] for source in sources.values()]
        played = demonstrator.replay(databases, scripts)
        judged = [
            item
            | {"db_id": None}
            | database_field(episode.db_id)
            | {"completion": episode.solution}
            for item, (episode, _) in zip(items, played, strict=True)
        ]
        rule = self.recipe.reward.for_reward() | {"answer_in": SOLUTION}
        results = required(self.client).reward(judged, **rule).results if judged else []
        right, wrong = {}, []
        for at, (_, transcript), result in zip(sources, played, results, strict=True):
            if result.status is Status.MATCH and any(m.get("weight", 1) for m in transcript[::2]):
                right[at] = transcript
            else:
                why = "no turn is taught" if result.status is Status.MATCH else result.status.value
                wrong.append(f"{sources[at]['where']} ({why})")
        if wrong:
            log.warning(
                "Warning: %d of the tasks' own %d transcripts do not teach a right <solution>, "
                "such as that of %s, so those tasks get one that is made from their gold",
                *(len(wrong), len(sources), wrong[0]),
            )
        return right


def _lesson(example: Any, asked: str, answer: Messages) -> Lesson:
    prompt = "\n".join(message["content"] for message in example["prompt"])
    return Lesson(
        database_in(example), asked, example["gold_sql"][0], answer[-1]["content"], prompt
    )

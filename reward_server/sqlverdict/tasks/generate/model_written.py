"""A language model rewords questions and writes new tasks.

Its words count only if it can answer them: shown the question alone, as a learner would be, it must
get gold's result.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

from sqlverdict.sql.extraction.extract import extract_sql
from sqlverdict.sql.extraction.thinking import split_thinking
from sqlverdict.tasks.generate.drawing import PHRASINGS, Collection
from sqlverdict.tasks.generate.english import any_of
from sqlverdict.tasks.generate.screening import faults_of
from sqlverdict.tasks.generate.shapes.parts import MOST_ROWS, Query
from sqlverdict.tasks.prompts import Messages, PromptBuilder, PromptSettings, describe_schema
from sqlverdict.tasks.records import plain_wording
from sqlverdict.verdict import Status

#: A completion of each prompt, at this temperature.
Ask = Callable[[Sequence[Messages], float], list[str]]

_A_ROUND = 32
_TEMPERATURE = 0.9
_TRIES_A_TASK = 3
_LONGEST_QUESTION = 600
_REWORD = (
    "Reword this question about a database, as a colleague might ask it. It must ask for exactly "
    "the same thing, so keep every name, number and condition. Reply with the question alone.\n\n"
    "Question: {question}"
)
_DESCRIBE = (
    "{schema}\n\n```sql\n{sql}\n```\n\nWrite the question that this query answers, in plain words "
    "and with every value that it needs. Reply with the question alone."
)
_WRITE = (
    "{schema}\n\nHere are questions about this SQLite database, with their queries.\n\n{examples}"
    "\n\nWrite one new question that its users would ask, unlike these, and its query. Use only "
    "values that are shown above. Reply in the same form."
)
_LEAD_IN = re.compile(r"^\W*(?:\w+ )?question\W*:[\s*]*", re.IGNORECASE)
_QUOTES_SQL = re.compile(r"\bSELECT\b|(?i:\bselect\b.*(\bwhere\b.*[=<>]|\w\(|\*))")


class ModelWriter:
    def __init__(self, collection: Collection, ask: Ask, counts: Counter[str]) -> None:
        self._collection, self._ask, self._counts = collection, ask, counts
        schema, settings = collection.db.schema, PromptSettings(sample_values=3)
        self._schema = describe_schema(schema, settings)
        self._prompts = PromptBuilder(lambda db_id: schema, settings)

    def reword(self, advance: Callable[[int], None]) -> None:
        """Where a rewording is refused, the task keeps the question that it had."""
        tasks = self._collection.tasks
        places = [at for at, task in enumerate(tasks) if not (task.is_users or task.model_written)]
        advance(len(tasks) - len(places))
        for start in range(0, len(places), _A_ROUND):
            some = places[start : start + _A_ROUND]
            replies = self._reply([_REWORD.format(question=tasks[at].question) for at in some])
            questions = self._answerable(replies, [tasks[at].gold_sql for at in some])
            for at, question in zip(some, questions, strict=True):
                is_kept = bool(question and self._collection.unasked([question]))
                self._counts["reworded" if is_kept else "rewordings refused"] += 1
                if question and is_kept:
                    phrasings = (question, *tasks[at].phrasings)[:PHRASINGS]
                    tasks[at] = replace(tasks[at], phrasings=phrasings, model_written=True)
            advance(len(some))

    def word(self, queries: list[tuple[str, str]]) -> set[str]:
        """Adds logged queries, given with their shapes, and returns those that it added."""
        golds = [sql for _, sql in queries]
        replies = self._reply([_DESCRIBE.format(schema=self._schema, sql=sql) for sql in golds])
        return {
            sql
            for (shape, sql), question in zip(
                queries, self._answerable(replies, golds), strict=True
            )
            if question and self._add(shape, sql, question, "log")
        }

    def write(self, count: int) -> None:
        """Up to `count` new tasks, after the manner of those that there are."""
        collection, tries = self._collection, count * _TRIES_A_TASK
        rng, total = Random(f"{collection.seed} model"), len(collection.tasks) + count
        while (size := min(total - len(collection.tasks), tries, _A_ROUND)) > 0:
            tries -= size
            replies = self._reply([self._request(rng) for _ in range(size)])
            drafts = [(reply, extract_sql(reply)) for reply in replies]
            new = [
                (r, sql)
                for r, sql in drafts
                if sql and "FROM" in sql.upper() and collection.is_new(sql)
            ]
            golds = [sql for _, sql in new]
            faults = faults_of(collection.scorer, collection.db.db_id, golds, MOST_ROWS)
            sound = [one for one, fault in zip(new, faults, strict=True) if not fault]
            golds = [sql for _, sql in sound]
            questions = self._answerable([reply for reply, _ in sound], golds)
            kept = sum(
                bool(question and self._add("model", sql, question, "model"))
                for sql, question in zip(golds, questions, strict=True)
            )
            self._counts.update({"written": kept, "new tasks refused": size - kept})

    def _request(self, rng: Random) -> str:
        tasks = self._collection.tasks
        examples = "\n\n".join(
            f"Question: {task.question}\n```sql\n{task.gold_sql}\n```"
            for task in rng.sample(tasks, min(len(tasks), 3))
        )
        return _WRITE.format(schema=self._schema, examples=examples)

    def _add(self, shape: str, sql: str, question: str, origin: str) -> bool:
        return self._collection.add(shape, Query(sql, any_of(question)), origin, model_written=True)

    def _reply(self, texts: list[str]) -> list[str]:
        self._collection.check_time()
        return self._ask([[{"role": "user", "content": text}] for text in texts], _TEMPERATURE)

    def _answerable(self, replies: list[str], golds: list[str]) -> list[str | None]:
        """Each reply's question, if the model's answer to it has gold's result."""
        db_id, questions = self._collection.db.db_id, list(map(_question_in, replies))
        asked = {at: question for at, question in enumerate(questions) if question}
        answers = self._ask([self._prompts.messages(db_id, text) for text in asked.values()], 0.0)
        items = [
            {"db_id": db_id, "gold_sql": golds[at], "completion": answer}
            for at, answer in zip(asked, answers, strict=True)
        ]
        for at, result in zip(asked, self._collection.scorer.reward(items).results, strict=True):
            if result.status is not Status.MATCH:
                questions[at] = None
        return questions


def _question_in(reply: str) -> str | None:
    """Without thinking, a lead-in or a query. One that quotes SQL would give the answer away."""
    lines = [line.strip() for line in split_thinking(reply).reply.partition("```")[0].splitlines()]
    lines = [line for line in lines if line and not line.endswith(":")]
    labelled = [line for line in lines if _LEAD_IN.match(line)]
    text = _LEAD_IN.sub("", next(iter(labelled or lines), "")).strip("* ")
    if text[:1] + text[-1:] in ('""', "“”"):
        text = text[1:-1]
    is_fit = plain_wording(text) and len(text) <= _LONGEST_QUESTION and text.isprintable()
    return text if is_fit and not _QUOTES_SQL.search(text) else None

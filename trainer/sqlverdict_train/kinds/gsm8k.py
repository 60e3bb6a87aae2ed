"""GSM8K's word problems, judged by their final number, with no server."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NotRequired

from sqlverdict import Client
from sqlverdict.answer import printable
from sqlverdict.errors import InputError
from sqlverdict.tasks.columns import list_names
from sqlverdict.tasks.formats.hub import find_data_set, open_data_set
from sqlverdict.tasks.formats.parquet import PARQUET_MARK, parquet_records
from sqlverdict.tasks.formats.tables import guess_header, table_records
from sqlverdict.tasks.formats.text import decode_text, fields_of, json_records, read_bytes
from sqlverdict.tasks.prompts import Messages
from sqlverdict_train.config import SAMPLES, Recipe
from sqlverdict_train.config.sections import Gsm8kSettings
from sqlverdict_train.kinds import base
from sqlverdict_train.rewards.custom import own_columns
from sqlverdict_train.rewards.final_answer import (
    final_number,
    is_number,
    marked_answer,
    show_number,
    without_calculator_notes,
)
from sqlverdict_train.rewards.gsm8k import NO_ANSWER, check_answer, gsm8k_accuracy, gsm8k_format

_Records = Sequence[tuple[str, object]]


@dataclass(frozen=True)
class Problem:
    question: str
    #: GSM8K's own column: the worked solution, ending in `#### NUMBER`.
    answer: str
    #: The record as read.
    record: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    #: The same for `reward.custom`, if the recipe has any.
    own_columns: str | None = field(default=None, compare=False, repr=False)


class ProblemExample(base.Example):
    answer: str
    own_columns: NotRequired[str]


class Gsm8kKind(base.TaskKind[Problem, ProblemExample]):
    name = table = "gsm8k"
    blank: ClassVar[Mapping[str, object]] = {"answer": None}
    noun = "problems"
    accuracy_title = "Accuracy of the final number"
    own_statuses = (NO_ANSWER,)
    progress_metric = "rewards/gsm8k_accuracy/mean"
    format_metric = "rewards/gsm8k_format/mean"

    def read_sets(self, recipe: Recipe) -> dict[str, list[Problem]]:
        settings = recipe.gsm8k
        # GSM8K has no validation split of its own.
        held_back = settings.validation_size if settings.validation == settings.train else 0
        sets = {
            name: read_problems(base.existing_path(recipe.data, source, self.key(name)), name)
            for name, source in self.sources(recipe).items()
            if not (name == "validation" and held_back)
        }
        if train := sets.get("train"):
            if held_back >= len(train):
                raise InputError(
                    f"gsm8k.validation_size is {held_back} and gsm8k.train has only {len(train)} "
                    "problems: lower it, or give gsm8k.validation a file of its own"
                )
            order = random.Random(recipe.seed).sample(range(len(train)), len(train))
            if held_back:
                sets["validation"] = [train[index] for index in sorted(order[:held_back])]
            # Rounded first, because 0.07 * 100 is a little over 7.
            count = max(1, math.ceil(round(settings.share * (len(train) - held_back), 6)))
            sets["train"] = [train[index] for index in sorted(order[held_back:][:count])]
            if recipe.reward.custom:
                sets["train"] = [
                    replace(p, own_columns=own_columns(p.record)) for p in sets["train"]
                ]
        return sets

    def read(self, source: str, split: str, columns: Mapping[str, str]) -> list[Problem]:
        if columns:
            raise InputError("--column is for SQL tasks: a GSM8K problem has question and answer")
        return read_problems(source, split)

    def holds(self, source: str) -> bool | None:
        """Goes by the first record."""
        if source.startswith(SAMPLES):
            return False
        data_set = find_data_set(source)
        if data_set and not Path(data_set.name).is_dir():
            return "gsm8k" in data_set.name.lower() or None
        try:
            fields = next((_fields(record) for _, record in _records(source, "test")), {})
        except InputError:
            return None
        # Some sets of SQL tasks have an `answer` too.
        answer = str(fields.get("answer", ""))
        is_sql = not fields.keys().isdisjoint({"db_id", "gold_sql", "gold_rows", "query", "sql"})
        return not is_sql and (is_number(answer) or marked_answer(answer) is not None)

    def saved_settings(self, recipe: Recipe) -> dict[str, str]:
        test = base.expand_folder(recipe.data, recipe.gsm8k.test)
        return {"gsm8k_system": recipe.gsm8k.system, "gsm8k_test": test}

    def default_test(self, saved: Mapping[str, Any]) -> str:
        return saved.get("gsm8k_test") or "hf:openai/gsm8k"

    def example(self, task: Problem, context: base.PromptContext) -> ProblemExample:
        example: ProblemExample = {
            "prompt": _prompt(task.question, context),
            "question": printable(task.question),
            "db_id": "",
            "answer": printable(task.answer),
        }
        if task.own_columns:
            example["own_columns"] = task.own_columns
        return example

    def sft_target(self, example: ProblemExample, answer_in: str | None) -> Messages | None:
        """None for a problem that has only its number."""
        answer = example["answer"]
        solution, marked = without_calculator_notes(answer), marked_answer(answer)
        if is_number(solution) or (marked and not marked.rest.strip(" \n.")):
            return None
        if not marked and (number := final_number(solution)) is not None:
            solution += f"\n#### {show_number(number)}"
        return [{"role": "assistant", "content": solution}]

    def golds(self, example: ProblemExample) -> list[str]:
        return [message["content"] for message in self.sft_target(example, None) or []]

    def rewards(self, recipe: Recipe, client: Client | None) -> list[tuple[base.Reward, float]]:
        settings = recipe.gsm8k
        return [(gsm8k_accuracy, settings.accuracy_weight), (gsm8k_format, settings.format_weight)]

    def judge(
        self,
        examples: Sequence[ProblemExample],
        completions: Sequence[str],
        client: Client | None,
        options: Mapping[str, Any],
    ) -> list[base.Record]:
        return [
            {"answer": example["answer"], **check_answer(completion, example["answer"])._asdict()}
            for example, completion in zip(examples, completions, strict=True)
        ]

    def labels(self, index: int, task: Problem) -> base.Record:
        question, answer = printable(task.question), printable(task.answer)
        return super().labels(index, task) | {"question": question, "answer": answer}

    def vote(
        self,
        tasks: Sequence[Sequence[base.Record]],
        client: Client | None,
        options: Mapping[str, Any],
    ) -> list[int | None]:
        return [_commonest([one["number"] for one in samples]) for samples in tasks]

    def gold(self, record: base.Record) -> object:
        return record.get("answer")

    def prompt(self, question: base.Question, context: base.PromptContext) -> Messages:
        if question.evidence:
            raise InputError("--evidence is for SQL: put the hint in the word problem itself")
        return _prompt(question.text.strip(), context)

    def show(
        self,
        question: base.Question,
        context: base.PromptContext,
        completions: Sequence[str],
        options: Mapping[str, Any],
    ) -> base.ShownAnswer:
        found = map(final_number, completions)
        numbers = [None if number is None else show_number(number) for number in found]
        winner = _commonest(numbers) or 0
        completion, number = completions[winner], numbers[winner]
        fields: dict[str, Any] = {"completion": completion, "number": number}
        if number is None:
            return base.ShownAnswer(
                fields, completion, failure="the model's answer holds no number"
            )
        note = None
        if len(numbers) > 1:
            fields |= {"samples": len(numbers), "votes": numbers.count(number)}
            note = f"{fields['votes']} of {len(numbers)} samples gave this number."
        return base.ShownAnswer(fields, f"{completion.strip()}\n\nAnswer: {number}", note=note)


def _commonest(numbers: Sequence[object]) -> int | None:
    """Where it first stands. Of numbers that are as common, the earlier wins."""
    counts = Counter(number for number in numbers if number is not None)
    return numbers.index(counts.most_common(1)[0][0]) if counts else None


def _prompt(question: str, context: base.PromptContext) -> Messages:
    system = context.saved.get("gsm8k_system", Gsm8kSettings().system)
    user = {"role": "user", "content": printable(question)}
    return [{"role": "system", "content": system}, user] if system else [user]


def read_problems(source: str, split: str) -> list[Problem]:
    """Every problem of a file, or of `split` in a data set whose name gives no other."""
    problems = [_problem(where, record) for where, record in _records(source, split)]
    if not problems:
        raise InputError(f"{source} holds no problems")
    return problems


def _records(source: str, split: str) -> _Records:
    data_set = find_data_set(source)
    if data_set is None:
        return _file_records(Path(source))
    folder = Path(data_set.name)
    if not data_set.config:
        if (path := folder / f"{data_set.split or split}.jsonl").is_file():
            return _file_records(path)
        # The publisher's data set has `main` and `socratic`, and no default.
        if data_set.name == "openai/gsm8k" or (folder / "main").is_dir():
            data_set = data_set._replace(config="main")
    records: list[tuple[str, object]] = []
    # Named outright: the only split of a data set must not serve as both train and test.
    for part in open_data_set(data_set._replace(split=data_set.split or split), None):
        records += _file_records(part) if isinstance(part, Path) else [part]
    return records


def _file_records(path: Path) -> _Records:
    raw = read_bytes(path)
    if raw.startswith(PARQUET_MARK):
        return parquet_records(path, raw)
    text = decode_text(path, raw)
    if text.strip() and path.suffix.lower() in (".csv", ".tsv"):
        return table_records(path, text, guess_header(text))
    return json_records(path, text)


def _fields(record: object) -> dict[str, object]:
    return fields_of(record) if isinstance(record, dict) else {}


def _problem(where: str, record: object) -> Problem:
    fields = _fields(record)
    question, answer = fields.get("question"), fields.get("answer")
    if not isinstance(question, str) or not question.strip() or answer is None:
        raise InputError(
            f"{where}: a GSM8K problem needs `question` and `answer`; "
            f"the record has {list_names(fields)}"
        )
    if type(answer) not in (str, int, float) or final_number(str(answer)) is None:
        raise InputError(f"{where}: `answer` holds no number; end it with a line such as #### 18")
    own = record if isinstance(record, dict) else {}
    return Problem(question.strip(), str(answer).strip(), own | {"answer": str(answer).strip()})

"""GSM8K's word problems, from a file, a folder of splits or the Hugging Face hub."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sqlverdict.errors import InputError
from sqlverdict.tasks.text import fields_of, json_records, read_text
from sqlverdict_train.config.data import HUB
from sqlverdict_train.final_answer import final_number


@dataclass(frozen=True)
class Problem:
    question: str
    #: GSM8K's own column: the worked solution, ending in `#### NUMBER`.
    answer: str


def read_problems(source: str, split: str) -> list[Problem]:
    """Every problem of a file, or of `split` in a folder or a hub data set."""
    problems = [_problem(where, record) for where, record in _records(source, split)]
    if not problems:
        raise InputError(f"{source} holds no problems")
    return problems


def _records(source: str, split: str) -> Iterable[tuple[str, object]]:
    if source.startswith(HUB):
        from datasets import load_dataset

        rows = load_dataset(source.removeprefix(HUB), "main", split=split)
        return [(f"{source}, row {at}", row) for at, row in enumerate(rows, start=1)]
    path = Path(source)
    path = path / f"{split}.jsonl" if path.is_dir() else path
    return json_records(path, read_text(path))


def _problem(where: str, record: object) -> Problem:
    fields = fields_of(record) if isinstance(record, dict) else {}
    question, answer = fields.get("question"), fields.get("answer")
    if not isinstance(question, str) or not question.strip() or answer is None:
        raise InputError(f"{where}: expected an object with `question` and `answer`")
    if type(answer) not in (str, int, float) or final_number(str(answer)) is None:
        raise InputError(f"{where}: `answer` holds no number; end it with a line such as #### 18")
    return Problem(question.strip(), str(answer).strip())

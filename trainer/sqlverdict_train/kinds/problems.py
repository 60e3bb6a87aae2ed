"""GSM8K's word problems, from a file, a folder of splits or the Hugging Face hub."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlverdict.errors import InputError
from sqlverdict.tasks.columns import list_names
from sqlverdict.tasks.formats.hub import find_data_set, open_data_set
from sqlverdict.tasks.formats.parquet import PARQUET_MARK, parquet_records
from sqlverdict.tasks.formats.tables import guess_header, table_records
from sqlverdict.tasks.formats.text import decode_text, fields_of, json_records, read_bytes
from sqlverdict_train.rewards.final_answer import final_number, is_number, marked_answer

_Records = Sequence[tuple[str, object]]


@dataclass(frozen=True)
class Problem:
    question: str
    #: GSM8K's own column: the worked solution, ending in `#### NUMBER`.
    answer: str


def read_problems(source: str, split: str) -> list[Problem]:
    """Every problem of a file, or of `split` in a data set whose name gives no other."""
    problems = [_problem(where, record) for where, record in _records(source, split)]
    if not problems:
        raise InputError(f"{source} holds no problems")
    return problems


def holds_problems(source: str, split: str) -> bool | None:
    """Whether the first record is a word problem, or None if that cannot be told."""
    data_set = find_data_set(source)
    if data_set and not Path(data_set.name).is_dir():
        return "gsm8k" in data_set.name.lower() or None
    try:
        fields = next((_fields(record) for _, record in _records(source, split)), {})
    except InputError:
        return None
    # Some sets of SQL tasks have an `answer` too.
    answer = str(fields.get("answer", ""))
    is_sql = not fields.keys().isdisjoint({"db_id", "gold_sql", "gold_rows", "query", "sql"})
    return not is_sql and (is_number(answer) or marked_answer(answer) is not None)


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
    return Problem(question.strip(), str(answer).strip())

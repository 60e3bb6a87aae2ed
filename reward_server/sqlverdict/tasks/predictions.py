"""Prediction files, lined up with their tasks. A pairing that is in doubt is refused."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sqlverdict.errors import InputError
from sqlverdict.tasks.formats.text import fields_of, json_records, looks_like_json, read_text
from sqlverdict.tasks.labels import as_item
from sqlverdict.tasks.records import Task

log = logging.getLogger(__name__)

_BIRD_MARK = "----- bird -----"
_PREDICTION_NAMES = ("prediction", "predicted_sql", "pred_sql", "pred")
_KEY_NAMES = ("question_id", "id")


class _Prediction(NamedTuple):
    source: str
    #: `{"sql": ...}` or `{"completion": ...}`.
    candidate: dict[str, Any]
    db_id: str | None = None
    key: str | None = None


def read_predictions(
    path: Path, tasks: Sequence[Task], *, cut_at_tab: bool = False
) -> list[dict[str, Any]]:
    """For each task, the `sql` or the `completion` of its `/reward` item.

    With `cut_at_tab`, a query on a line ends at its first tab, as in the published evaluators.
    """
    text = read_text(path)
    databases = {task.db_id for task in tasks}
    if looks_like_json(path, text):
        predictions = _from_json(path, text, databases)
    else:
        predictions = _from_lines(path, text, databases, len(tasks))
        if cut_at_tab:
            predictions = list(map(_cut_at_tab, predictions))
    if len(predictions) != len(tasks):
        raise InputError(
            f"{path} holds {len(predictions):,} predictions for {len(tasks):,} tasks; "
            "give exactly one for each task (an empty one where the model gave none)"
        )
    predictions = _in_task_order(path, predictions, tasks)
    for prediction, task in zip(predictions, tasks, strict=True):
        if prediction.db_id not in (None, task.db_id):
            raise InputError(
                f"{prediction.source} is for database {prediction.db_id!r}, but its task "
                f"({task.source}) is for {task.db_id!r}; the two files do not line up"
            )
        if "completion" in prediction.candidate:
            # The scorer would refuse a bad one too, but could only name its place in a batch.
            as_item(task.item(), prediction.candidate["completion"], prediction.source)
    return [prediction.candidate for prediction in predictions]


def _from_lines(path: Path, text: str, databases: set[str], wanted: int) -> list[_Prediction]:
    lines = list(enumerate(text.removesuffix("\n").split("\n"), start=1)) if text else []
    filled = [(number, line) for number, line in lines if line.strip()]
    if len(filled) == wanted:
        lines = filled
    # Otherwise a blank line is a model's empty answer, and keeps its place.
    while len(lines) > wanted and not lines[-1][1].strip():
        lines.pop()
    return [_from_text(f"{path}, line {number}", line, databases) for number, line in lines]


def _cut_at_tab(prediction: _Prediction) -> _Prediction:
    sql, tab, _ = prediction.candidate["sql"].partition("\t")
    if tab:
        log.warning(
            "%s: the query is cut at a tab, as published evaluators do; use JSONL to keep it whole",
            prediction.source,
        )
    return prediction._replace(candidate={"sql": sql})


def _from_text(source: str, text: str, databases: set[str]) -> _Prediction:
    sql, mark, db_id = text.rpartition(_BIRD_MARK)
    if not mark:
        # A tab may also be part of the query, so only a database's name is taken off the end.
        sql, tab, db_id = text.rstrip().rpartition("\t")
        if not tab or db_id.strip() not in databases or sql.rstrip().lower().endswith("from"):
            return _Prediction(source, {"sql": text.strip()})
    return _Prediction(source, {"sql": sql.strip()}, db_id.strip() or None)


def _from_json(path: Path, text: str, databases: set[str]) -> list[_Prediction]:
    records = json_records(path, text)
    whole = records[0][1] if len(records) == 1 else None
    if isinstance(whole, dict) and _candidate(whole) is None:
        return [
            _from_value(f"{path}, key {key!r}", value, databases)._replace(key=key.strip())
            for key, value in whole.items()
        ]
    return [_from_value(source, value, databases) for source, value in records]


def _from_value(source: str, value: object, databases: set[str]) -> _Prediction:
    if isinstance(value, str):
        return _from_text(source, value, databases)
    if not value and not isinstance(value, dict):  # BIRD's files have null or 0 for "no answer"
        return _Prediction(source, {"sql": ""})
    if not isinstance(value, dict) or (candidate := _candidate(value)) is None:
        raise InputError(f"{source}: expected SQL text, or an object with `sql` or `completion`")
    if not isinstance(candidate.get("sql", ""), str):
        raise InputError(f"{source}: the predicted SQL is not text")
    db_id = str(fields_of(value).get("db_id", "")).strip()
    return _Prediction(source, candidate, db_id or None, _key(value))


def _candidate(record: dict[str, Any]) -> dict[str, Any] | None:
    names, fields = {name.strip().lower() for name in record}, fields_of(record)
    # `sql` comes last: in a record that was copied from a BIRD task, it is the gold.
    if named := next((name for name in _PREDICTION_NAMES if name in names), None):
        return {"sql": fields.get(named, "")}
    if "completion" in fields:
        return {"completion": fields["completion"]}
    if "completion" in names and "sql" not in fields:
        return {"completion": ""}
    return {"sql": fields.get("sql", "")} if "sql" in names else None


def _key(record: Any) -> str | None:
    fields = fields_of(record)
    return next((str(fields[name]).strip() for name in _KEY_NAMES if name in fields), None)


def _in_task_order(
    path: Path, predictions: list[_Prediction], tasks: Sequence[Task]
) -> list[_Prediction]:
    """Keys are the tasks' own ids, or else their positions from 0."""
    keyless = [prediction for prediction in predictions if prediction.key is None]
    if len(keyless) == len(predictions):
        return predictions
    if keyless:
        raise InputError(f"{keyless[0].source} has no id, though others do; give all one, or none")
    by_key = {prediction.key: prediction for prediction in predictions}
    if len(by_key) < len(predictions):
        ((key, _),) = Counter(prediction.key for prediction in predictions).most_common(1)
        raise InputError(f"{path} has more than one prediction for {key!r}; keep one")
    ids = [_key(task.record) for task in tasks]
    positions: list[str | None] = [str(position) for position in range(len(tasks))]
    for keys in (ids, positions):
        if by_key.keys() == set(keys):
            return [by_key[key] for key in keys]
    expected = ids if len(set(ids) - {None}) == len(tasks) else positions
    missing = next(key for key in expected if key not in by_key)
    raise InputError(
        f"{path} has no prediction with the key {missing!r}; keys must be the tasks' "
        "`question_id` or `id`, or their positions counted from 0"
    )

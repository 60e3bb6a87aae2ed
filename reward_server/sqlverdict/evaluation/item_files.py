"""Per-item files read back, and the tasks of two of them paired."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sqlverdict.errors import InputError
from sqlverdict.evaluation.failures import GROUPS
from sqlverdict.evaluation.paired import Pair
from sqlverdict.evaluation.records import Outcome, Record, outcomes
from sqlverdict.protocol.options import as_truth, is_gap
from sqlverdict.tasks.columns import list_names, plain_name
from sqlverdict.tasks.formats.rows import read_rows
from sqlverdict.tasks.formats.text import as_text, parsed_cell
from sqlverdict.tasks.records import plain_wording
from sqlverdict.verdict import Status

_WHOLE_NUMBERS = ("index", "sample", "variants", "variants_checked")
_TRUTHS = ("voted", "cut_off", "keep_distinct")
_GOLDS = ("gold_sql", "gold_rows", "answer")
_TEXTS = ("kind", "db_id", "question", "difficulty", "status", "cause", "compare")
_FIELDS = {
    plain_name(name): name
    for name in (*_WHOLE_NUMBERS, *_TRUTHS, *_GOLDS, *_TEXTS, "id", "sql", "completion", "detail")
}
_STATUSES = frozenset({*Status, *GROUPS})
_CURE = "give a file that `score --out` or `eval --out` wrote, or one in a run's eval folder"


def read_items(path: Path) -> list[Outcome]:
    """A file's tasks, in their own order."""
    if path.is_dir():
        found = next((str(one) for one in sorted(path.glob("**/eval/*/*.jsonl"))), None)
        raise InputError(f"{path} is a folder; {_CURE}{f', such as {found}' if found else ''}")
    content = read_rows(path, lambda name: plain_name(name) in _FIELDS)
    if isinstance(content, str) or not content.records:
        raise InputError(f"{path} holds no verdicts; {_CURE}")
    records = [(source, _record(source, row)) for source, row in content.records]
    _number_tasks(records)
    seen: dict[object, str] = {}
    for source, record in records:
        place = record.get("kind"), record["index"], record.get("sample")
        if (first := seen.setdefault(place, source)) != source:
            raise InputError(
                f"{source} has the same `index` as {first}, and is no further `sample` of it; "
                "give each evaluation its own file"
            )
    ordered = sorted((record for _, record in records), key=lambda record: record["index"])
    return outcomes(ordered)


def _record(source: str, row: object) -> Record:
    given = row if isinstance(row, dict) else {}
    record = {
        _FIELDS[plain_name(name)]: value
        for name, value in given.items()
        if plain_name(name) in _FIELDS and not is_gap(value)
    }
    if "status" not in record:
        raise InputError(f"{source}: no `status` beside {list_names(given)}; {_CURE}")
    record |= {name: as_text(record[name]).strip() for name in _TEXTS if name in record}
    record["status"] = record["status"].lower()
    # A kind of task that a user added has statuses of its own.
    if record["status"] not in _STATUSES and record.get("kind", "sql") == "sql":
        raise InputError(f"{source}: {record['status']!r:.60} is no verdict's status; {_CURE}")
    for name in record.keys() & _WHOLE_NUMBERS:
        digits = as_text(record[name]).strip().removesuffix(".0").replace(",", "")
        if not digits.isdecimal() or len(digits) > 18:
            raise InputError(f"{source}: `{name}` is {record[name]!r:.60}; write a whole number")
        record[name] = int(digits)
    for name in record.keys() & _TRUTHS:
        record[name] = as_truth(record[name])
        if not isinstance(record[name], bool):
            raise InputError(f"{source}: `{name}` is {record[name]!r:.60}; write true or false")
    if "id" in record:
        own = as_text(record["id"]).strip()
        record["id"] = int(own) if own.isdecimal() and own == str(int(own[:18])) else own
    record |= {name: parsed_cell(record[name]) for name in _GOLDS if name in record}
    return {"detail": None} | record


def _number_tasks(records: list[tuple[str, Record]]) -> None:
    """An older run's files have no `index`."""
    lacking = [source for source, record in records if "index" not in record]
    if 0 < len(lacking) < len(records):
        raise InputError(f"{lacking[0]} has no `index`, though others do; give all one, or none")
    numbers: dict[object, int] = {}
    for at, (_, record) in enumerate(records if lacking else ()):
        task = (record.get("id"), _identity(record)) if "sample" in record else at
        record["index"] = numbers.setdefault(task, len(numbers))


class _Identity(NamedTuple):
    """Each part is empty where the file does not say."""

    db_id: str
    question: str
    gold: str

    def is_same_task(self, other: "_Identity") -> bool:
        """A gold may have been corrected, so it decides only where there is no question."""
        part = 1 if self.question and other.question else 2
        return not any(self[at] and other[at] and self[at] != other[at] for at in (0, part))


def _identity(record: Mapping[str, Any]) -> _Identity:
    gold = next((record[name] for name in _GOLDS if name in record), "")
    if "gold_sql" in record:
        queries = gold if isinstance(gold, list) else [gold]
        gold = ";".join("".join(str(sql).split()).rstrip(";") for sql in queries)
    elif "gold_rows" in record:
        gold = json.dumps(gold, default=str)
    return _Identity(record.get("db_id", ""), plain_wording(record.get("question", "")), str(gold))


@dataclass(frozen=True, eq=False)
class _Task:
    outcome: Outcome
    identity: _Identity
    id: Hashable
    position: Hashable

    @classmethod
    def of(cls, outcome: Outcome) -> "_Task":
        first = outcome.samples[0]
        kind = first.get("kind", "sql")
        own = (kind, first["id"]) if "id" in first else None
        return cls(outcome, _identity(first), own, (kind, first["index"]))


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]
    only_a: list[Outcome]
    only_b: list[Outcome]
    #: Pairs that ask one question, and were judged by different golds.
    other_gold: int


def pair_tasks(a: Sequence[Outcome], b: Sequence[Outcome]) -> Pairing:
    """By `id` where both files have one, and then by database, question and gold."""
    first, second = list(map(_Task.of, a)), list(map(_Task.of, b))
    partner: dict[_Task, _Task] = {}

    def pair_by(key: Callable[[_Task], Hashable]) -> None:
        taken = set(partner.values())
        waiting: defaultdict[Hashable, deque[_Task]] = defaultdict(deque)
        for task in (task for task in second if task not in taken):
            waiting[key(task)].append(task)
        for task in (task for task in first if task not in partner):
            if (name := key(task)) and waiting[name]:
                partner[task] = waiting[name].popleft()

    # A part counts if both files give it.
    parts = [at for at in range(3) if all(any(t.identity[at] for t in s) for s in (first, second))]
    clashes = []
    if _has_ids(first) and _has_ids(second):
        pair_by(lambda task: task.id)
        clashes = [(x, y) for x, y in partner.items() if not x.identity.is_same_task(y.identity)]
        if clashes:
            partner.clear()
    elif not {1, 2} & set(parts):
        pair_by(lambda task: task.position)
    if {1, 2} & set(parts):
        pair_by(lambda task: tuple(task.identity[at] for at in parts))
    if 1 in parts:
        pair_by(lambda t: t.identity.question and tuple(t.identity[at] for at in parts if at < 2))
    # A task with no id of its own is given its position, which changes with the task file.
    are_positions = any(all(t.id == t.position for t in side) for side in (first, second))
    if clashes and not (are_positions and any(x.id != y.id for x, y in partner.items())):
        raise _clash(clashes)
    taken = set(partner.values())
    golds = [(x.identity.gold, y.identity.gold) for x, y in partner.items()]
    return Pairing(
        [(task.outcome, partner[task].outcome) for task in first if task in partner],
        [task.outcome for task in first if task not in partner],
        [task.outcome for task in second if task not in taken],
        sum(bool(x and y and x != y) for x, y in golds),
    )


def _has_ids(tasks: list[_Task]) -> bool:
    return len({task.id for task in tasks} - {None}) == len(tasks)


def _clash(clashes: list[tuple[_Task, _Task]]) -> InputError:
    x, y = (task.outcome.samples[0] for task in clashes[0])
    one, other = (
        f"{record.get('question') or record.get('gold_sql')!r:.100} on {record.get('db_id')!r:.60}"
        for record in (x, y)
    )
    more = f" (and so for {len(clashes) - 1:,} more)" if len(clashes) > 1 else ""
    return InputError(
        f"the id {x['id']!r:.60} names different tasks: {one} in the first file, and {other} in "
        f"the second{more}; evaluate both models on the same task file"
    )

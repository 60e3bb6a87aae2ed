"""Which task each row of a prediction file answers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.protocol.options import is_gap
from sqlverdict.tasks.columns import plain_name
from sqlverdict.tasks.formats.text import fields_of
from sqlverdict.tasks.predictions.answers import Prediction
from sqlverdict.tasks.predictions.columns import plain_query
from sqlverdict.tasks.records import Task, plain_wording

_IDS = ("questionid", "id")
#: These may count something else, so they pair only where they fit.
_COUNTERS = ("index", "idx", "qid", "taskid", "docid", "instanceid", "exampleid")
PAIRING_NAMES = frozenset({*_IDS, *_COUNTERS, "customid", "dbid", "question"})
_SAMPLE_NUMBERS = ("sample", "sampleindex", "sampleidx", "sampleid")
_GOLDS = ("goldsql", "gtsql", "gold", "label", "labels", "gts", "groundtruth")
_NUMBER = re.compile(r"\d{1,18}")
# pandas writes whole numbers so.
_AS_FLOAT = re.compile(r"\d+\.0")
#: A few may be a gold that was corrected since, or a question that was reworded.
_MISPLACED = 0.05

_Keys = Sequence[str | None]


@dataclass
class Entry:
    """A row, a line or a member of BIRD's object."""

    source: str
    predictions: list[Prediction]
    #: The row's other values, by plain name.
    fields: Mapping[str, Any] = field(default_factory=dict)
    #: Why its request failed, if it did.
    failure: str | None = None

    def key(self, *names: str) -> str | None:
        return _key(self.fields, names)


def plain_fields(record: Mapping[str, Any]) -> dict[str, Any]:
    fields = fields_of(dict(record))
    return {plain_name(name): value for name, value in fields.items() if not is_gap(value)}


def _key(fields: Mapping[str, Any], names: Sequence[str]) -> str | None:
    key = next((str(fields[name]).strip() for name in names if name in fields), None)
    return key.removesuffix(".0") if key and _AS_FLOAT.fullmatch(key) else key


def pair(path: Path, entries: list[Entry], tasks: Sequence[Task]) -> list[list[Prediction]]:
    """Each task's samples."""
    entries = _without_failures(path, entries)
    groups = _by_key(path, entries, tasks) or _by_question(entries, tasks)
    if groups is None:
        if len(entries) != len(tasks):
            raise _wrong_count(path, entries, tasks)
        groups = [[entry] for entry in entries]
    _check_lined_up(groups, tasks)
    return [[one for entry in group for one in entry.predictions] for group in groups]


def _without_failures(path: Path, entries: list[Entry]) -> list[Entry]:
    """A request that failed may have been sent again."""
    good = [entry for entry in entries if entry.failure is None]
    answered = {entry.key("customid") for entry in good} - {None}
    failed = [e for e in entries if e.failure is not None and e.key("customid") not in answered]
    if failed:
        names = list(dict.fromkeys(entry.key("customid") or entry.source for entry in failed))
        more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
        raise InputError(
            f"{path}: {len(names):,} of its requests failed, which is an outage and no wrong "
            f"answer ({failed[0].source}: {failed[0].failure:.200}); send "
            f"{', '.join(names[:5]):.400}{more} again, and add the new lines to the file, or with "
            "no `custom_id` replace the failed ones"
        )
    return good


def _wrong_count(path: Path, entries: list[Entry], tasks: Sequence[Task]) -> InputError:
    cure = "give exactly one for each task (an empty one where the model gave none)"
    if len(entries) > len(tasks):
        cure += ", or for several samples give each row its task's `question_id`"
    elif entries and entries[0].key("customid"):
        cure = "a batch lists its failed requests in another file: send them again, and add them"
    return InputError(f"{path} holds {len(entries):,} predictions for {len(tasks):,} tasks; {cure}")


def _by_key(path: Path, entries: list[Entry], tasks: Sequence[Task]) -> list[list[Entry]] | None:
    """Keys are the tasks' own ids, or else their positions from 0."""
    records = [plain_fields(task.record) for task in tasks]
    ids: _Keys = [_key(record, _IDS) for record in records]
    positions: _Keys = [str(at) for at in range(len(tasks))]
    keys = [entry.key(*_IDS) for entry in entries]
    if groups := _fitted(entries, keys, ids, positions):
        return _as_samples(path, groups, *_IDS)
    if is_batch := any(entry.key("customid") for entry in entries):
        keys = [entry.key("customid") for entry in entries]
    if any(keys) and None in keys:
        source = entries[keys.index(None)].source
        raise InputError(f"{source} has no id, though others do; give all one, or none")
    if not any(keys):
        for name in _COUNTERS:
            own = [_key(record, [name]) for record in records]
            counted = [entry.key(name) for entry in entries]
            # Values that are the tasks' ids in the tasks' order are no positions.
            counts_rows = name in ("index", "idx", "docid") and list(dict.fromkeys(counted)) != ids
            usual = (positions, ids) if counts_rows else (ids, positions)
            if groups := _fitted(entries, counted, own, *usual):
                return _as_samples(path, groups, name)
        return None
    if is_batch:
        own = [_key(record, ["customid"]) for record in records]
        groups = _fitted(entries, keys, own, ids, positions)
        if groups := groups or _by_custom_id(path, entries, ids, positions):
            return _as_samples(path, groups, "customid")
    if len(entries) != len(tasks):
        raise _wrong_count(path, entries, tasks)
    ((key, count),) = Counter(keys).most_common(1)
    if count > 1:
        raise InputError(f"{path} has more than one prediction for {key!r}; keep one")
    expected = ids if len(set(ids) - {None}) == len(tasks) else positions
    missing = next(key for key in expected if key not in keys)
    raise InputError(
        f"{path} has no prediction with the key {missing!r}; keys must be the tasks' "
        "`question_id` or `id`, or their positions counted from 0"
    )


def _fitted(entries: list[Entry], keys: _Keys, *choices: _Keys) -> list[list[Entry]] | None:
    """By the first of the tasks' lists of keys that has just these keys, each once."""
    groups: defaultdict[str | None, list[Entry]] = defaultdict(list)
    for key, entry in zip(keys, entries, strict=True):
        groups[key].append(entry)
    for wanted in choices:
        if None not in groups and len(groups) == len(wanted) and groups.keys() == set(wanted):
            return [groups[key] for key in wanted]
    return None


def _by_custom_id(
    path: Path, entries: list[Entry], ids: _Keys, positions: _Keys
) -> list[list[Entry]] | None:
    """Such as `request-3`, `shop_003`, `task-q7` or, with a sample's number, `task-3-1`."""
    from_one = [str(at + 1) for at in range(len(positions))]
    keys = [entry.key("customid") or "" for entry in entries]
    fits = [g for some in _parts(keys) if (g := _fitted(entries, some, ids, positions, from_one))]
    if any(groups != fits[0] for groups in fits):
        raise InputError(
            f"{path}: more than one number in a custom_id such as {keys[0]!r:.60} could be the "
            "task's; leave only the task's id there"
        )
    return fits[0] if fits else None


def _parts(keys: list[str]) -> Iterator[_Keys]:
    yield [re.split(r"[-_:]", key, maxsplit=1)[-1] for key in keys]
    numbers = [[str(int(number)) for number in _NUMBER.findall(key)] for key in keys]
    for at in range(1, min(map(len, numbers)) + 1):
        yield [some[-at] for some in numbers]


def _as_samples(path: Path, groups: list[list[Entry]], *names: str) -> list[list[Entry]]:
    """Rows with one key are samples, but a few repeats are more likely a rerun."""
    most = max(groups, key=len)
    is_numbered = all(
        len({entry.key(*_SAMPLE_NUMBERS) for entry in group} - {None}) == len(group)
        for group in groups
        if len(group) > 1
    )
    if len(most) > min(map(len, groups)) and not is_numbered:
        raise InputError(
            f"{path} has more than one prediction for {most[0].key(*names)!r}, and fewer for other "
            "tasks; keep one, or if they are samples, number them in a `sample` column"
        )
    return groups


def _question(entry: Entry) -> str:
    return plain_wording(entry.key("question") or "")


def _by_question(entries: list[Entry], tasks: Sequence[Task]) -> list[list[Entry]] | None:
    groups = _fitted(entries, [_question(e) or None for e in entries], [t.wording() for t in tasks])
    return groups if groups and len(set(map(len, groups))) == 1 else None


def _check_lined_up(groups: list[list[Entry]], tasks: Sequence[Task]) -> None:
    rows = [(entry, task) for group, task in zip(groups, tasks, strict=True) for entry in group]
    for entry, task in rows:
        for db_id in (entry.key("dbid"), *(one.db_id for one in entry.predictions)):
            if db_id not in (None, task.db_id):
                raise InputError(
                    f"{entry.source} is for database {db_id!r}, but its task "
                    f"({task.source}) is for {task.db_id!r}; the two files do not line up"
                )
    questions = {task.wording() for task in tasks} - {""}
    golds = {plain_query(gold) for task in tasks for gold in task.golds} - {""}
    misplaced = {
        "question": [
            (e, t) for e, t in rows if (q := _question(e)) in questions and q != t.wording()
        ],
        "gold": [
            (entry, task)
            for entry, task in rows
            if (gold := plain_query(entry.key(*_GOLDS) or "")) in golds
            and gold not in map(plain_query, task.golds)
        ],
    }
    for what, found in misplaced.items():
        if len(found) > max(1, _MISPLACED * len(rows)):
            entry, task = found[0]
            raise InputError(
                f"{entry.source} has the {what} of another task than its own ({task.source}), and "
                f"so have {len(found) - 1:,} more; the two files do not line up: put them in one "
                "order, or give each row its task's `question_id`"
            )

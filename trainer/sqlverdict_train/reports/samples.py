"""A few completions with their verdicts: from across training, and from the held-out sets."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice, zip_longest
from typing import Any

from sqlverdict.evaluation.paired import Pair
from sqlverdict_train.kinds import KINDS, kind_of
from sqlverdict_train.reports.held_out import HeldOutSet
from sqlverdict_train.reports.reading import Reader, Record, number
from sqlverdict_train.run_folder.layout import RunFolder

_STEPS_SHOWN = 4
_STEPS_HELD = 64
_PER_GROUP = 6
_LABELS = ("db_id", "difficulty")


@dataclass(frozen=True)
class AnswerRow:
    model: str
    #: None if the model was not asked.
    completion: str | None
    verdict: str
    reward: float | None
    detail: str
    cut_off: bool
    #: For an episode, each turn and observation in order, as its role and its text.
    transcript: Sequence[tuple[str, str]] = ()
    ending: str = ""


@dataclass(frozen=True)
class QuestionCard:
    question: str
    gold: str
    answers: list[AnswerRow]
    #: The id, database and difficulty of a held-out task.
    task: str


def training_samples(reader: Reader, folder: RunFolder) -> dict[str, list[QuestionCard]]:
    """By title, for steps spread from the first to the last."""
    held: list[tuple[str, list[Record]]] = []
    last, stride = None, 1
    by_step = groupby(reader.steps(folder.samples), key=lambda line: line[:2])
    for at, ((stage, step), lines) in enumerate(by_step):
        last = (f"{stage}, step {step}", [one for _, one in _varied(line[2] for line in lines)])
        if at % stride == 0:
            held.append(last)
        if len(held) == _STEPS_HELD:
            held, stride = held[::2], stride * 2
    if last is None:
        return {}
    if held[-1] is not last:
        held.append(last)
    shown = (held[at * (len(held) - 1) // (_STEPS_SHOWN - 1)] for at in range(_STEPS_SHOWN))
    return {title: _by_question(records) for title, records in shown}


def held_out_samples(held_out: HeldOutSet) -> list[QuestionCard]:
    """Questions that show the latest model's verdicts, with every model's answer."""
    *_, latest = [], *held_out.records.values()
    return [
        _card(
            chosen,
            *(
                _answer(record, model)
                for model, records in held_out.records.items()
                for record in records[at : at + 1]
                if record.get("question") == chosen.get("question")
            ),
        )
        for at, chosen in _varied(latest)
        if chosen.get("completion") is not None
    ]


def cards(records: Iterable[Mapping[str, Any]], model: str = "") -> list[QuestionCard]:
    return [_card(record, _answer(record, model)) for record in records]


def paired_cards(pairs: Sequence[Pair], models: tuple[str, str], most: int) -> list[QuestionCard]:
    """Spread over the set: files are often sorted by database."""
    count = min(most, len(pairs))
    shown = ([task.samples[0] for task in pairs[at * len(pairs) // count]] for at in range(count))
    return [_card(records[1], *map(_answer, records, models)) for records in shown]


def _varied(records: Iterable[Record]) -> Iterator[tuple[int, Record]]:
    """A few records with their positions: one of each verdict before a second of any."""
    by_verdict: defaultdict[str, list[tuple[int, Record]]] = defaultdict(list)
    for at, record in enumerate(records):
        alike = by_verdict[_text(record.get("status")) or _text(record.get("reward"))]
        if len(alike) < _PER_GROUP:
            alike.append((at, record))
    in_turns = filter(None, chain.from_iterable(zip_longest(*by_verdict.values())))
    return islice(in_turns, _PER_GROUP)


def _by_question(records: list[Record]) -> list[QuestionCard]:
    found: dict[str, QuestionCard] = {}
    for record in records:
        card = _card(record)
        found.setdefault(card.question, card).answers.append(_answer(record))
    return list(found.values())


def _answer(record: Mapping[str, Any], model: str = "") -> AnswerRow:
    reward = number(record.get("reward"))
    return AnswerRow(
        model=model,
        completion=None if record.get("completion") is None else _text(record["completion"]),
        verdict=_text(record.get("status")),
        reward=None if math.isnan(reward) else reward,
        detail=_text(record.get("detail")),
        cut_off=bool(record.get("cut_off")),
        transcript=_transcript(record.get("transcript")),
        ending=_text(record.get("ending")).replace("_", " "),
    )


def _transcript(messages: object) -> list[tuple[str, str]]:
    turns = [one for one in messages if isinstance(one, dict)] if isinstance(messages, list) else []
    return [(_text(one.get("role")), _text(one.get("content"))) for one in turns]


def _card(record: Mapping[str, Any], *answers: AnswerRow) -> QuestionCard:
    kind = KINDS.get(kind_of(record))
    gold = _text(kind and kind.gold(dict(record)))
    labels = (f"task {record['id']}" if "id" in record else None, *map(record.get, _LABELS))
    task = " · ".join(map(_text, filter(None, labels)))
    return QuestionCard(_text(record.get("question")), gold, list(answers), task)


def _text(value: object) -> str:
    if isinstance(value, list):  # Several gold queries, or the messages of a chat.
        parts = (part.get("content", "") if isinstance(part, dict) else part for part in value)
        return "\n".join(map(str, parts))
    return "" if value is None else str(value)

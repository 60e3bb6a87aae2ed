"""A few completions with their verdicts: from across training, and from the held-out sets."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice, zip_longest

from sqlverdict_train.kinds import KINDS, kind_of
from sqlverdict_train.reports.reading import Reader, Record, number
from sqlverdict_train.run_folder.layout import RunFolder

_STEPS_SHOWN = 4
_STEPS_HELD = 64
_PER_GROUP = 6
_MODELS = ("base", "sft", "grpo")


@dataclass(frozen=True)
class AnswerRow:
    model: str
    completion: str
    verdict: str
    reward: float | None
    detail: str


@dataclass(frozen=True)
class QuestionCard:
    question: str
    gold: str
    answers: list[AnswerRow]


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


def held_out_samples(reader: Reader, folder: RunFolder) -> dict[str, list[QuestionCard]]:
    """By set: questions that show the latest model's verdicts, with every model's answer."""
    models_of = defaultdict(list)
    for model in _MODELS:
        for path in sorted(folder.predictions(model, "any").parent.glob("*.jsonl")):
            models_of[path.stem].append(model)
    groups: dict[str, list[QuestionCard]] = {}
    for name, (*earlier, latest) in models_of.items():
        chosen = dict(_varied(reader.records(folder.predictions(latest, name))))
        cards = {at: _card(record) for at, record in chosen.items()}
        for model in earlier:
            for at, record in enumerate(reader.records(folder.predictions(model, name))):
                if at in chosen and record.get("question") == chosen[at].get("question"):
                    cards[at].answers.append(_answer(record, model))
        for at, card in cards.items():
            card.answers.append(_answer(chosen[at], latest))
            groups.setdefault(name, []).append(card)
    return groups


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
    cards: dict[str, QuestionCard] = {}
    for record in records:
        card = _card(record)
        cards.setdefault(card.question, card).answers.append(_answer(record))
    return list(cards.values())


def _answer(record: Record, model: str = "") -> AnswerRow:
    reward = number(record.get("reward"))
    return AnswerRow(
        model=model,
        completion=_text(record.get("completion")),
        verdict=_text(record.get("status")),
        reward=None if math.isnan(reward) else reward,
        detail=_text(record.get("detail")),
    )


def _card(record: Record) -> QuestionCard:
    kind = KINDS.get(kind_of(record))
    return QuestionCard(_text(record.get("question")), _text(kind and kind.gold(record)), [])


def _text(value: object) -> str:
    if isinstance(value, list):  # Several gold queries, or the messages of a chat.
        parts = (part.get("content", "") if isinstance(part, dict) else part for part in value)
        return "\n".join(map(str, parts))
    return "" if value is None else str(value)

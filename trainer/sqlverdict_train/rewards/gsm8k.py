"""GSM8K's rewards. A row whose `answer` is None is a task of another kind, and gets None."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlverdict.errors import InputError
from sqlverdict.verdict import Status
from sqlverdict_train.rewards.completions import Completion, LogExtra, check_column, text_of
from sqlverdict_train.rewards.final_answer import (
    check_answer_in,
    final_number,
    marked_answer,
    show_number,
    with_plain_thinking,
)

#: The status of a completion that holds no number.
NO_ANSWER = "no_answer"

_REASONING_LABEL = re.compile(r"<(?:think|reasoning)>|\breasoning ?:", re.IGNORECASE)
_LABELS = re.compile(
    r"</?\w{1,20}>|\b(?:reasoning|answer|final|solution|think|steps?|the|is|so)\b", re.IGNORECASE
)
_WORD = re.compile(r"[^\W\d_]{2,}")
_OPERATOR = r"(?:[-+*/x×÷=]|\\times|\\cdot|\\div|plus|minus|times|divided by)"
_CALCULATION = re.compile(rf"[\d)%] ?{_OPERATOR} ?[(.-]?\d|\w ?= ?-?[.]?\d")
_STEP = re.compile(
    r"\bstep(?: ?\d|[ -]by[ -]step)|^ {0,9}\d{1,2}[.)] +\S"
    r"|\b(?:first(?:ly)?|then|next|finally|therefore|thus|hence|calculate|multiply|subtract)\b",
    re.IGNORECASE | re.MULTILINE,
)


class Verdict(NamedTuple):
    status: str
    reward: float | None
    #: The completion's final number.
    number: str | None
    detail: str | None


def check_answer(
    completion: Completion | None, answer: object, answer_in: str | None = None
) -> Verdict:
    """`answer` is a worked solution, or the number alone."""
    expected, found = final_number(str(answer)), final_number(text_of(completion), answer_in)
    number = None if found is None else show_number(found)
    if expected is None:
        return Verdict(Status.GOLD_ERROR.value, None, number, "the true answer holds no number")
    if found is None:
        place = f" in {answer_in}" if answer_in else ""
        return Verdict(NO_ANSWER, 0.0, None, f"the completion holds no number{place}")
    if found != expected:
        detail = f"expected {show_number(expected)}, got {number}"
        return Verdict(Status.MISMATCH.value, 0.0, number, detail)
    return Verdict(Status.MATCH.value, 1.0, number, None)


def gsm8k_accuracy(
    completions: Sequence[Completion | None],
    answer: Sequence[object] | None = None,
    log_extra: LogExtra | None = None,
    *,
    answer_in: str | None = None,
    **columns: Any,
) -> list[float | None]:
    """1.0 where the completion's final number equals that of `answer`, else 0.0.

    `answer_in` names the only mark that counts: a tag such as "<answer>", "\\boxed{}" or "####".
    """
    check_answer_in(answer_in)
    if answer is None:
        raise InputError("gsm8k_accuracy needs the column 'answer': rename it in the dataset")
    check_column("gsm8k_accuracy", "answer", answer, len(completions))
    verdicts = [
        None if truth is None else check_answer(completion, truth, answer_in)
        for completion, truth in zip(completions, answer, strict=True)
    ]
    if log_extra:
        log_extra("gsm8k_status", [verdict and verdict.status for verdict in verdicts])
        log_extra("gsm8k_detail", [verdict and verdict.detail for verdict in verdicts])
    return [verdict.reward if verdict else None for verdict in verdicts]


def gsm8k_format(
    completions: Sequence[Completion | None],
    answer: Sequence[object] | None = None,
    *,
    answer_in: str | None = None,
    **columns: Any,
) -> list[float | None]:
    """1.0 for reasoning and a marked answer, 0.5 for only signs of step-by-step work, else 0.0."""
    check_answer_in(answer_in)
    answer = [""] * len(completions) if answer is None else answer
    check_column("gsm8k_format", "answer", answer, len(completions))
    return [
        None if truth is None else _format_marks(text_of(completion), answer_in)
        for completion, truth in zip(completions, answer, strict=True)
    ]


def _format_marks(text: str, answer_in: str | None) -> float:
    marked = marked_answer(text, answer_in)
    if marked and _is_reasoning(marked.rest):
        return 1.0
    text = with_plain_thinking(text)
    labelled = _REASONING_LABEL.search(text) and _is_reasoning(text)
    return 0.5 if labelled or _CALCULATION.search(text) or _STEP.search(text) else 0.0


def _is_reasoning(text: str) -> bool:
    """Labels are not reasoning, however often they are repeated."""
    if _CALCULATION.search(text):
        return True
    content = _LABELS.sub(" ", text)
    words = {word.lower() for word in _WORD.findall(content)}
    if _REASONING_LABEL.search(text):
        return bool(words)
    return len(words) >= 3 and bool(_STEP.search(text) or re.search(r"\d", content))

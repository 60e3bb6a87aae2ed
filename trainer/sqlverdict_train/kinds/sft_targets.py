"""What SFT teaches for each example."""

from collections.abc import Sequence

from sqlverdict.errors import InputError
from sqlverdict.tasks.prompts import Messages, answer_messages
from sqlverdict_train.kinds.examples import Example
from sqlverdict_train.rewards.final_answer import (
    final_number,
    is_number,
    marked_answer,
    show_number,
    without_calculator_notes,
)


def sft_target(example: Example, answer_in: str | None = None) -> Messages | None:
    """None for a task that has only its expected rows, or a problem that has only its number."""
    answer = example.get("answer")
    if answer is None:
        return answer_messages(example["gold_sql"][0], answer_in) if example["gold_sql"] else None
    solution, marked = without_calculator_notes(answer), marked_answer(answer)
    if is_number(solution) or (marked and not marked.rest.strip(" \n.")):
        return None
    if not marked and (number := final_number(solution)) is not None:
        solution += f"\n#### {show_number(number)}"
    return [{"role": "assistant", "content": solution}]


def taught(
    examples: Sequence[Example], answer_in: str | None = None
) -> list[tuple[Messages, Messages]]:
    """The prompt and the target of each example that has one."""
    pairs = [(one["prompt"], target) for one in examples if (target := sft_target(one, answer_in))]
    if not pairs:
        raise InputError(
            "SFT has nothing to teach, because no training task has gold SQL or a worked solution: "
            "add --set stages=grpo, or name tasks that have gold SQL in data.sft"
        )
    return pairs

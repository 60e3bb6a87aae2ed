import json
import re
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sqlverdict.errors import InputError
from sqlverdict_train.final_answer import final_number
from sqlverdict_train.rewards import gsm8k_accuracy, gsm8k_format, soft_length
from sqlverdict_train.sft_targets import sft_target


def records(shared, name):
    with (shared / "data" / "gsm8k" / f"{name}.jsonl").open() as lines:
        return list(map(json.loads, lines))


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("9 * 2 = <<9*2=18>>18\n#### 18", 18),
        ("3 eggs\nA: 18", 18),
        (r"So \boxed{18} for 2 days", 18),
        (r"$\boxed{\$1{,}080 \text{ in 3 days}}$", 1080),
        (r"\boxed{-\frac{1}{2}}", Fraction(-1, 2)),
        ("the answer is $1,080.00", 1080),
        ("The answer is $1,080.50, for 3 people.", Fraction("1080.5")),
        ("The final answer is: **18** eggs in 2 boxes", 18),
        ("The answer is 9 * 2 = 18 eggs in 2 boxes", 18),
        ("The answer is about 18 for 2 days", 18),
        ("**Answer:** Janet sells 9 eggs and makes $18.", 18),
        ("<answer>\n18\n</answer> Checked 2 times.", 18),
        ("#### Final Answer:\n18\nChecked 2 times.", 18),
        ("### Final Answer\n18\n\nChecked in 2 ways.", 18),
        ("To find the answer: 16 eggs less 7 leave 9, worth 18 dollars.", 18),
        ("Double 9 to get the answer: 18\nChecked 2 times.", 18),
        ("A: 3 apples\nB: 5 apples\nTogether they have 8.", 8),
        (r"\boxed{2\frac{1}{3}}", Fraction(7, 3)),
        (r"\boxed{-1\frac{1}{2}}", Fraction(-3, 2)),
        ("The answer is negative 5.", -5),
        ("#### -3", -3),
        ("The answer is \u22123.", -3),
        ("He is left with -$5", -5),
        ("He is left with $-5", -5),
        ("It takes 10-15", 15),
        ("So it is 10 - 5", 5),
        ("#### .5", Fraction(1, 2)),
        ("#### 50%", 50),
        ("#### 1e3", 1000),
        ("They are 1,2,3", 3),
        ("The floor is 18 m^2.", 18),
        ("She has 3, and then...18.", 18),
        ("#### 1. Count the eggs\nThere are 18", 18),
        ("Answer:\n1. Count the eggs\n2. There are 18", 18),
        ("#### 17\n#### 18\n#### 19", 19),
        ("The answer is 17 or 18", 17),
        ("#### 18\nThe answer is checked 2 times.", 18),
        ("<think>#### 17</think>So 18", 18),
        ("<think>The answer is 18", None),
        ("No idea.", None),
        ("", None),
        pytest.param("#### " + "9" * 5000, None, id="endless"),
    ],
)
def test_the_final_number(text, number):
    assert final_number(text) == number


def test_accuracy_agrees_with_the_publishers_flags(shared):
    rows = [
        (value["solution"], record["ground_truth"], value["is_correct"])
        for record in records(shared, "example_model_solutions")
        for value in record.values()
        if isinstance(value, dict)
    ]
    completions, answers, flags = zip(*rows, strict=True)
    assert len(flags) == 5276
    assert gsm8k_accuracy(completions=completions, answer=answers) == list(map(float, flags))


def test_accuracy_takes_trls_keywords_and_any_form_of_answer():
    chat = [{"role": "assistant", "content": [{"type": "text", "text": "#### 1,080"}]}]
    extra = {}
    rewards = gsm8k_accuracy(
        prompts=["?"] * 7,
        completions=[chat, "1080.0", "#### 0", "#### 180", "No.", "#### 4", "#### 4"],
        answer=["5 * 216\n#### 1080", 1080, 0, "#### 18", "#### 18", "unknown", None],
        log_extra=extra.__setitem__,
        trainer_state=None,
    )
    assert rewards == [1.0, 1.0, 1.0, 0.0, 0.0, None, None]
    assert extra["gsm8k_status"] == [*["match"] * 3, "mismatch", "no_answer", "gold_error", None]
    assert extra["gsm8k_detail"][3] == "expected 18, got 180"


def test_a_missing_or_misshapen_column_is_explained():
    with pytest.raises(InputError, match="needs the column 'answer'"):
        gsm8k_accuracy(completions=["4"], solution=["4"])
    with pytest.raises(InputError, match="one value per completion"):
        gsm8k_accuracy(completions=["4"], answer="4")


@pytest.mark.parametrize(
    ("text", "marks"),
    [
        ("16 - 3 = 13\n#### 13", 1.0),
        ("Reasoning: she doubles it.\nAnswer: 18", 1.0),
        ("<reasoning>Twice nine.</reasoning><answer>18</answer>", 1.0),
        (r"<think>Twice nine.</think>\boxed{18}", 1.0),
        ("She sells 9 eggs for 2 dollars each, so the answer is 18.", 1.0),
        ("The answer is 18 because 9 * 2 = 18", 1.0),
        ("Reasoning: she doubles it. Answer: She makes $18.", 1.0),
        ("9 * 2 = 18\nAnswer: She makes $18.\nI hope that helps!", 1.0),
        ("9 * 2 = 18\n\n**Final Answer**\nShe makes $18.", 1.0),
        ("Reasoning\nAnswer\n18", 0.0),
        ("Step 1: count the eggs. Step 2: double them.", 0.5),
        ("First add them, then halve the sum.", 0.5),
        ("9 * 2 = 18", 0.5),
        ("Reasoning: she doubles it.\nAnswer:", 0.5),
        ("<think>9 * 2 = 18, so the answer is 18", 0.5),
        ("reasoning answer", 0.0),
        ("Reasoning: Answer:", 0.0),
        ("Reasoning: reasoning reasoning answer\nAnswer: 18", 0.0),
        ("<reasoning></reasoning><answer>18</answer>", 0.0),
        ("#### 18\n#### 18\nThe answer is 18", 0.0),
        ("18", 0.0),
        ("I like ducks.", 0.0),
        ("", 0.0),
    ],
)
def test_format(text, marks):
    assert gsm8k_format(completions=[text, [{"role": "assistant", "content": text}]]) == [marks] * 2


def test_format_leaves_rows_of_another_kind():
    assert gsm8k_format(completions=["2 + 2 = 4\n#### 4"] * 2, answer=["4", None]) == [1.0, None]


def test_length_at_its_bounds():
    texts = ["word\n" * count for count in (0, 9, 10, 100, 101)]
    assert soft_length(completions=texts, prompts=texts) == [0.1, 0.1, 1.0, 1.0, 0.5]
    assert soft_length(texts, min_words=9, max_words=10) == [0.1, 1.0, 1.0, 0.5, 0.5]


def test_every_published_solution_is_a_target_with_full_marks(shared):
    answers = [record["answer"] for name in ("train", "test") for record in records(shared, name)]
    targets = [sft_target({"answer": answer}) for answer in answers]
    numbers = [int(answer.split("####")[-1].replace(",", "")) for answer in answers]
    assert set(gsm8k_format(targets)) == set(gsm8k_accuracy(targets, numbers)) == {1.0}
    assert not [target for target in targets if "<<" in target[0]["content"]]


def test_a_target_needs_a_solution_and_gains_a_marked_answer():
    assert [sft_target({"answer": text}) for text in ("18", "#### 18", "$1,080")] == [None] * 3
    assert sft_target({"answer": "9 * 2 = 18"})[0]["content"] == "9 * 2 = 18\n#### 18"


PIECES = ["####", "A:", "\\boxed{", "}", "<answer>", "</answer>", "<think>", "</think>", "\n", " "]
PIECES += ["answer is", "-", "/", "0", "7", ",", ".", "e", "=", "\u0663", "\u00b2", "\ud800", "$"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join), st.integers(-(10**9), 10**9))
def test_any_text_is_scored_and_a_closing_answer_decides(text, number):
    assert gsm8k_format([text])[0] in (0.0, 0.5, 1.0)
    assert gsm8k_accuracy([text], [number])[0] in (0.0, 1.0)
    assert gsm8k_accuracy([f"{text}</think>\n#### {number:,}"], [number]) == [1.0]


def test_the_manuals_example():
    page = (Path(__file__).parents[2] / "docs" / "gsm8k.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert "assert" in example
    exec(example, {})

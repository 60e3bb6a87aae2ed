import json
import re
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sqlverdict.errors import InputError
from sqlverdict_train.kinds.sets import sft_target
from sqlverdict_train.rewards import gsm8k_accuracy, gsm8k_format, soft_length
from sqlverdict_train.rewards.final_answer import final_number
from tests.trainer.manual import manual_page


def records(shared, name):
    with (shared / "data" / "gsm8k" / f"{name}.jsonl").open() as lines:
        return list(map(json.loads, lines))


THREE_AND_A_HALF = ["3 1/2", "3½", "3 ½", "3 and 1/2", "3 and a half", "3又1/2", "3 1\u20442"]
THREE_AND_A_HALF += [
    r"3\frac12",
    r"3\,\tfrac{1}{2}",
    r"3 \text{ and } \dfrac{1}{2}",
    r"\frac{3.5}{1}",
]
NOT_THREE = ["3^2", "3^{2}", r"3\sqrt{2}", r"3\pi", "3 + 4", r"3 \times 4", r"\text{none}"]
NOT_THREE += ["3:30", r"\frac{1+2}{3}"]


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
        # Mixed numbers and fractions.
        *((f"7 / 2 is that.\n#### {text}", Fraction(7, 2)) for text in THREE_AND_A_HALF),
        *((f"So she has {text} cups.", Fraction(7, 2)) for text in THREE_AND_A_HALF),
        *((rf"$\boxed{{{text}}}$ in 2 days", Fraction(7, 2)) for text in THREE_AND_A_HALF),
        ("The answer is -3 1/2.", Fraction(-7, 2)),
        ("#### $1,000 1/4", Fraction(4001, 4)),
        ("#### 7 / 2", Fraction(7, 2)),
        ("#### 7/0.5", 14),
        ("#### 3\n1/2 of it is left", 3),
        ("#### 3 12/25/2020", 3),
        ("#### 1 080", 1080),
        # Boxes.
        (r"\boxed{\textbf{\text{\$18}}} in 2 days", 18),
        (r"\boxed{18\,\text{cm}^{2}}", 18),
        (r"\boxed{18^{\circ}} in 2 steps", 18),
        (r"\boxed{{18}} in 2 steps", 18),
        (r"\boxed 18 in 2 steps", 18),
        (r"\boxed{9 \times 2 = 18}", 18),
        (r"\boxed{\text{Total: } 18\%} of 2", 18),
        (r"\boxed{1.8 \times 10^{1}}", 18),
        (r"The answer is 17. No: \boxed{\color{red}{18}} in 2 steps", 18),
        (r"Final answer: \boxed{18 \text{ in 2 days}}", 18),
        (r"#### 18, and I put it in \boxed{}.", 18),
        ("<|begin_of_box|>18<|end_of_box|> in 2 steps", 18),
        ("<answer>9 * 2 is \\boxed{18} in 2 days</answer>", 18),
        ("<answer>18 eggs in 2 boxes", 18),
        ('{"answer": 18, "steps": 2}', 18),
        # An answer that is not one number is not read as its first digits, nor as a draft.
        *((f"The answer is 3.\n\\boxed{{{text}}}", None) for text in NOT_THREE),
        ("#### 3 + 4", None),
        (r"The answer is 18. No: \boxed{18", None),
        # Other languages.
        ("所以答案是18个，用了2天。", 18),
        ("9×2=18\n答：她一共赚了18元。", 18),
        ("最后还剩１８个", 18),
        ("答案为-5度", -5),
        ("答案是1.8万元", 18000),
        ("答えは18個です。2回確認しました。", 18),
        ("정답은 18개입니다. 2번 확인했습니다.", 18),
        ("La respuesta es 18, en 2 días.", 18),
        ("It is in cell B12", None),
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


def test_the_shared_replies(shared_cases):
    cases = shared_cases("gsm8k_replies")
    completions, answers = ([case[key] for case in cases] for key in ("completion", "answer"))
    assert gsm8k_accuracy(completions, answers) == [case["reward"] for case in cases] != []


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
        ("analysis", "assistantfinal"),
        ("[THINK]", "[/THINK]"),
        ("◁think▷", "◁/think▷"),
        ("<seed:think>", "</seed:think>"),
        ("<THINKING>", "</THINKING>"),
        ("<reasoning>", "</reasoning>"),
        ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
        ("<unused94>thought\n", "<unused95>"),
    ],
)
def test_a_draft_in_any_vendors_thinking_is_not_the_answer(opening, closing):
    thinking = f"{opening}Twice nine, so the answer is 17? No."
    endings = ["", f"{closing}No idea.", f"{closing}18", f"{closing}#### 18"]
    completions = [thinking + ending for ending in endings]
    assert list(map(final_number, completions)) == [None, None, 18, 18]
    assert gsm8k_format(completions) == [0.5, 0.5, 0.5, 1.0]


def test_messages_of_other_shapes_and_none_at_all():
    draft, final = {"type": "thinking", "text": "#### 17"}, {"type": "text", "text": "18"}
    completions = [
        [{"role": "model", "content": "18"}],
        [{"role": "assistant", "content": [draft, final]}],
        {"role": "assistant", "content": "18", "reasoning": "#### 17"},
        [{"role": "assistant", "content": None, "reasoning_content": "#### 18"}],
        None,
    ]
    assert gsm8k_accuracy(completions, [18] * 5) == [1.0, 1.0, 1.0, 0.0, 0.0]
    assert (gsm8k_format([None]), soft_length([None])) == ([0.0], [0.1])


MARKS = {"<result>": "<result>{}</result>", "\\boxed{}": "\\boxed{{{}}}", "####": "#### {}"}


@pytest.mark.parametrize("answer_in", MARKS)
def test_the_strict_setting_reads_one_mark_only(answer_in):
    mark = MARKS[answer_in].format
    others = "\n".join(one.format(18) for name, one in MARKS.items() if name != answer_in)
    completions = [
        f"9 * 2 = 18\n{mark(17)}\n{mark(18)}\nThe answer is 19.",
        f"9 * 2 = 18\n{mark(17)}\n{others}",
        f"9 * 2 = 18\n{others}",
        f"<think>9 * 2 = 18\n{mark(18)}</think>18",
    ]
    assert gsm8k_accuracy(completions, ["#### 18"] * 4, answer_in=answer_in) == [1.0, 0.0, 0.0, 0.0]
    assert gsm8k_format(completions, answer_in=answer_in) == [1.0, 1.0, 0.5, 0.5]


def test_a_bad_strict_setting_is_explained():
    with pytest.raises(InputError, match="write a tag such as <answer>"):
        gsm8k_accuracy(["4"], [4], answer_in="answer")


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
PIECES += ["\\frac", "{", "½", " 1/2", "^", "万", "分之"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join), st.integers(-(10**9), 10**9))
def test_any_text_is_scored_and_a_closing_answer_decides(text, number):
    assert gsm8k_format([text])[0] in (0.0, 0.5, 1.0)
    assert gsm8k_accuracy([text], [number])[0] in (0.0, 1.0)
    assert gsm8k_accuracy([f"{text}</think>\n#### {number:,}"], [number]) == [1.0]


@pytest.mark.parametrize(
    "piece", ["\\boxed{", "<answer>1", "1 1/", "answer is 1+", "1=", "答：", "{"]
)
def test_runaway_output_is_survived(piece):
    """Anything quadratic would take minutes here."""
    text = piece * (100_000 // len(piece))
    assert gsm8k_accuracy([text, f"{text}</think>18"], [-1, 18]) == [0.0, 1.0]


def test_the_manuals_example():
    page = manual_page("training").partition("## GSM8K")[2]
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert "assert" in example
    exec(example, {})

"""Telling the model's reply from the prompt in decoded tokens."""

import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sqlverdict.server.transcript import after_prompt, without_end_marks

TURN = "<|im_start|>user\nHow many  books are there in the whole library , all told？<|im_end|>\n"
OPENING = "<|im_start|>assistant\n"
# Its example ends as the prompt itself does.
PROMPT = (
    "<|im_start|>system\nYou don't explain, Cafe\u0301 🙂. Write SQLite.<|im_end|>\n"
    f"{TURN}{OPENING}```sql\nSELECT count(*) FROM book\n```<|im_end|>\n{TURN}{OPENING}"
)
CHANGES = {
    "none": lambda text: text,
    "start token": lambda text: "<s> " + text,
    "unheard-of start token": lambda text: "[gMASK]<sop>" + text,
    "padding": lambda text: "<|endoftext|>" * 30 + "[PAD] <pad>" + text,
    "template around it": lambda text: "system\nBe brief.\nuser\n" + text,
    "no special tokens": lambda text: re.sub(r"<\|\w+\|>", "", text),
    "spaced special tokens": lambda text: text.replace("|>", "|> "),
    "one kind of space": lambda text: re.sub(r"\s+", " ", text),
    "tidied punctuation": lambda text: text.replace(" ,", ",").replace("(*)", " ( * ) "),
    "NFC": lambda text: unicodedata.normalize("NFC", text),
    "NFKC": lambda text: unicodedata.normalize("NFKC", text),
    "lower case": str.lower,
    "unknown character": lambda text: text.replace("🙂", "<unk>"),
    "unknown word": lambda text: text.replace("explain", "[UNK]"),
}
REPLIES = [
    "",
    "I cannot tell.",
    "SELECT 'a  b'",
    "<think>SELECT 1",
    "```sql\nSELECT 2\n```",
    TURN[12:],
]


@pytest.mark.parametrize("change", CHANGES)
def test_the_reply_is_found_whole_and_alone(change):
    for reply in REPLIES:
        assert after_prompt(CHANGES[change](PROMPT) + reply, PROMPT) == reply


@given(st.lists(st.sampled_from(list(CHANGES)), max_size=4, unique=True), st.sampled_from(REPLIES))
def test_changes_together(changes, reply):
    seen = PROMPT
    for change in sorted(changes, key=list(CHANGES).index):
        seen = CHANGES[change](seen)
    assert after_prompt(seen + reply, PROMPT) == reply


def test_a_prompt_that_lost_its_start():
    for token in re.finditer(r"<\|\w+\|>|\w+|\S", PROMPT[:-60]):
        assert after_prompt(PROMPT[token.start() :] + "SELECT 1", PROMPT) == "SELECT 1"
    assert after_prompt("\ufffd" + PROMPT[-60:] + "SELECT 1", PROMPT) == "SELECT 1"


def test_a_reply_that_repeats_the_prompt_is_still_the_reply():
    assert after_prompt(f"<s>{PROMPT}Again: {PROMPT}", PROMPT) == f"Again: {PROMPT}"


def test_a_prompt_that_ends_in_a_fence_or_another_script():
    for prompt in ("Like this:\n```sql\nSELECT count(*) FROM book\n```", "有多少本书？"):
        assert after_prompt(f"<s>{prompt} No.", prompt) == "No."


@pytest.mark.parametrize(
    "prompt", ["有多少本书？", "Сколько книг?", "Question for SQLite: 多少本书"]
)
def test_an_example_before_a_prompt_in_another_script_is_not_the_reply(prompt):
    before = "<s>Ready? Question for SQLite: 多少作者\n```sql\nSELECT 1\n```\n"
    for reply in ("", "不知道", "SELECT 2"):
        assert after_prompt(f"{before}{prompt}\n{reply}", prompt) == reply


@pytest.mark.parametrize("prompt", ["有多少本书", "Сколько книг?"])
def test_no_guess_from_a_few_ascii_characters(prompt):
    assert after_prompt("Ready? ```sql\nSELECT 1\n``` <unk>", prompt) is None


def test_a_short_prompt_that_changed_is_found_at_the_start():
    assert after_prompt("[CLS] how many? SELECT 1", "How many?") == "SELECT 1"


@pytest.mark.parametrize(
    "transcript",
    [
        "",
        "SELECT 1",
        "Another prompt ```sql\nSELECT 1\n```",
        PROMPT[:-30],
        PROMPT[: -len(TURN) - 22],
    ],
)
def test_no_guess_where_the_end_of_the_prompt_is_missing(transcript):
    assert after_prompt(transcript, PROMPT) is None


def test_no_guess_where_the_prompt_starts_as_it_ends():
    rule = "Answer with one SQLite query and nothing else."
    prompt = f"{rule} ```sql\nSELECT 1\n``` How many? {rule}"
    assert after_prompt(prompt.replace("many", "much") + " No.", prompt) is None


@pytest.mark.parametrize(
    "marks",
    [
        *("<|im_end|>", "</s>", "<|eot_id|>", "<end_of_turn>\n<eos>", "<｜end▁of▁sentence｜>"),
        *("[SEP] [PAD] [PAD]", "<turn|>", "[|endofturn|]", "<seed:eos>", "<SPECIAL_12>"),
        "[e~[",
        "<|im_end|>\n" + "<|endoftext|>" * 5000,
    ],
    ids=lambda marks: ascii(marks[:20]),
)
def test_end_marks_are_dropped(marks):
    assert without_end_marks("SELECT '</s>' FROM [book]" + marks) == "SELECT '</s>' FROM [book]"


@pytest.mark.parametrize(
    "reply",
    ["<answer>SELECT 1</answer>", "SELECT 1</think>", "SELECT 1</seed:think>", "SELECT a<b_c>d"],
)
def test_the_models_own_words_stay(reply):
    assert without_end_marks(reply) == reply

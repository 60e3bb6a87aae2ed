"""Turns joined as tokens, against the chat templates of real models, as TRL ships them."""

import re
from pathlib import Path

import pytest
import trl
from transformers import AutoTokenizer

from sqlverdict.errors import InputError
from sqlverdict.tasks.prompts import PromptSettings
from sqlverdict_train.modeling.turns import TurnJoiner

PROMPT = [{"role": "user", "content": "Why?"}]
MESSAGES = [
    {"role": "assistant", "content": "One"},
    {"role": "user", "content": "Seen"},
    {"role": "assistant", "content": "Two"},
]


def joiner_for(workshop, name, end):
    tokenizer = AutoTokenizer.from_pretrained(workshop / "model")
    template = (Path(trl.__file__).with_name("chat_templates") / f"{name}.jinja").read_text()
    marks = re.findall(r"<[|｜][\w▁]+[|｜]>|<\w+_of_turn>|\[/?INST\]", template)
    tokenizer.add_tokens(sorted({*marks, end}), special_tokens=True)
    tokenizer.chat_template, tokenizer.eos_token, tokenizer.bos_token = (
        template,
        end,
        "<|im_start|>",
    )
    return TurnJoiner(tokenizer, PromptSettings(), [tokenizer.eos_token_id])


@pytest.mark.parametrize(
    ("name", "end"),
    [
        ("qwen2_5", "<|im_end|>"),
        ("llama3_1", "<|eot_id|>"),
        ("gemma3", "<end_of_turn>"),
        ("mistral_v3", "</s>"),
        ("phi3_5", "<|end|>"),
        ("cohere2", "<|END_OF_TURN_TOKEN|>"),
    ],
)
def test_joined_turns_are_what_a_template_that_keeps_its_history_would_write(workshop, name, end):
    joiner = joiner_for(workshop, name, end)
    render = joiner.tokenizer.apply_chat_template
    opening = render(PROMPT, tokenize=False, add_generation_prompt=True)
    joined = opening + joiner.tokenizer.decode(joiner.transcript(MESSAGES, "<think>")[0])
    assert joined.endswith(end)
    assert render(PROMPT + MESSAGES, tokenize=False).startswith(joined)


@pytest.mark.parametrize(
    ("name", "end"),
    [
        ("gptoss", "<|return|>"),
        ("cohere2", "<|END_OF_TURN_TOKEN|>"),
        ("glm4moe", "<|user|>"),
        ("qwen3", "<|im_end|>"),
        ("deepseek_r1_distill", "<｜end▁of▁sentence｜>"),
    ],
)
def test_each_taught_turn_ends_where_generation_stops_and_nothing_else_does(workshop, name, end):
    joiner = joiner_for(workshop, name, end)
    tokens, mask = joiner.transcript(MESSAGES, "<think>")
    last_of_turns = [at for at, own in enumerate(mask) if own and not [*mask, 0][at + 1]]
    assert [tokens[at] for at in last_of_turns] == [joiner.tokenizer.eos_token_id] * 2
    between = joiner.tokenizer.decode(joiner.observation("Seen"))
    assert not between.startswith((end, "<|end|>"))


def test_a_template_that_shows_one_turn_is_refused(workshop):
    tokenizer = AutoTokenizer.from_pretrained(workshop / "model")
    tokenizer.chat_template = "{{ messages[-1].content }}"
    with pytest.raises(InputError, match="shows only one turn"):
        TurnJoiner(tokenizer, PromptSettings(), [0])

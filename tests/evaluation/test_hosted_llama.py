"""Against llama.cpp's own server, with a tiny model of random weights."""

import httpx
import pytest

from sqlverdict import InputError
from sqlverdict.evaluation.hosted import HostedGenerator
from tests.chat_servers import prompts
from tests.llama_cpp import HALF_A_CHARACTER, LLAMA_CONTEXT, LLAMA_KEY, LLAMA_SLOTS, llama_server

pytestmark = pytest.mark.slow

# Random weights could choose any token at any step.
ONLY_TEXT = {"ignore_eos": True, "logit_bias": [[HALF_A_CHARACTER, False]]}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama")) as url:
        yield url


@pytest.fixture
def tiny(url, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", LLAMA_KEY)

    def generator(model="tiny", **options):
        usual = {"max_new_tokens": 12, "deadline_s": 30, "extra_body": ONLY_TEXT}
        return HostedGenerator(model, url, **usual | options)

    return generator


def test_greedy_answers_are_the_servers_own_and_end_at_the_limit(tiny, url):
    found = tiny(concurrency=1).replies(prompts(3), 2)
    for messages, (first, second) in zip(prompts(3), found, strict=True):
        body = {"messages": messages, "temperature": 0, "max_tokens": 12, **ONLY_TEXT}
        headers = {"Authorization": f"Bearer {LLAMA_KEY}"}
        direct = httpx.post(f"{url}/v1/chat/completions", json=body, headers=headers).json()
        assert first == second
        assert first.text == direct["choices"][0]["message"]["content"] != ""
        assert first.cut_off


def test_samples_differ_though_the_server_has_a_fixed_seed_and_few_slots(tiny):
    n = 3 * LLAMA_SLOTS
    assert [len(set(texts)) for texts in tiny().generate(prompts(2), n, 1.0)] == [n, n]


def test_a_seed_repeats_the_samples(tiny):
    first, again, other = (
        tiny(seed=seed, concurrency=1).generate(prompts(1), 3, 1.0) for seed in (1, 1, 2)
    )
    assert first == again != other


def test_sampling_is_not_narrowed_to_the_servers_top_40(tiny):
    (texts,) = tiny(max_new_tokens=1, seed=0).generate(prompts(1), 120, 50.0)
    assert len(set(texts)) > 40


def test_a_prompt_over_the_context_fails_alone(tiny):
    long = [{"role": "user", "content": "x" * 2 * LLAMA_CONTEXT}]
    refused, answered = tiny().replies([long, *prompts(1)], 2, 1.0)
    assert ["context size" in reply.too_long for reply in refused] == [True, True]
    assert [reply.too_long for reply in answered] == [None, None]


def test_a_limit_past_the_context_cuts_the_answer_off(tiny):
    ((reply,),) = tiny(max_new_tokens=100 * LLAMA_CONTEXT).replies(prompts(1))
    assert (reply.cut_off, reply.too_long) == (True, None)


def test_an_answer_that_is_not_utf8_is_wrong_and_stops_nothing(tiny):
    (answer,) = tiny(extra_body={"logit_bias": [[HALF_A_CHARACTER, 100]]}).answer(prompts(1))
    assert answer.strip("\N{REPLACEMENT CHARACTER}") == ""


def test_another_name_is_answered_with_a_note(tiny, caplog):
    assert tiny("typo").answer(prompts(1)) != [""]
    assert "its one model, tiny," in caplog.text


def test_a_wrong_key(tiny, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "wrong")
    with pytest.raises(InputError, match="check the key"):
        tiny().answer(prompts(1))

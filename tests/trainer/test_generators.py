"""`Generator`, and the local models that implement it."""

import re
import subprocess
import sys
from collections import Counter

import pytest
import torch
from transformers import AutoModelForCausalLM

from sqlverdict.errors import InputError
from sqlverdict.tasks.prompts import PromptSettings
from sqlverdict_train.config import EvalSettings
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.modeling.generation import SavedModelGenerator, TrainerGenerator
from sqlverdict_train.modeling.models import encode, load_tokenizer
from sqlverdict_train.modeling.shared_prefix.trainer import SharedPromptGRPOTrainer
from tests.trainer.generators import Scripted
from tests.trainer.shared_prefix.rollouts import PROMPTS, build, save_model, text

QUESTIONS = [[{"role": "user", "content": text(prompt[-9:])}] for prompt in PROMPTS]
both_paths = pytest.mark.parametrize("shares", [True, False], ids=["shared", "padded"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"), "llama", attention_dropout=0.5)


def saved(model, shares, seed=0, **settings):
    limits = EvalSettings(**{"max_new_tokens": 6, "batch_size": 5} | settings)
    return SavedModelGenerator(model, PromptSettings(), limits, "fp32", shares, seed)


def test_every_token_of_an_answer_is_a_sign_of_progress(model, monkeypatch):
    signs = []
    monkeypatch.setattr("sqlverdict_train.modeling.generation.advanced", lambda: signs.append(1))
    generator = SavedModelGenerator(model, PromptSettings(), EvalSettings(max_new_tokens=4))
    [answer] = generator.answer([[{"role": "user", "content": "w3 w2"}]], "eval")
    assert len(signs) >= len(answer.split()) > 1


def test_the_interface_loads_no_torch():
    code = "import sys, sqlverdict.evaluation.generator; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("name", "value"), [("n", 0), ("temperature", -1), ("temperature", float("nan"))]
)
def test_bad_sampling_options_are_refused(name, value):
    with pytest.raises(InputError, match=f"{name} is {value}"):
        Scripted(str).generate(QUESTIONS, **{name: value})


@both_paths
def test_temperature_zero_is_the_librarys_greedy_decoding(model, shares):
    stock, tokenizer = AutoModelForCausalLM.from_pretrained(model), load_tokenizer(model)
    wanted = []
    for question in QUESTIONS:
        ids = torch.tensor([encode(tokenizer, question, PromptSettings())])
        tokens = stock.generate(ids, do_sample=False, max_new_tokens=6)[0, ids.size(1) :]
        wanted.append(tokenizer.decode(tokens, skip_special_tokens=True))
    assert len(set(wanted)) > 1
    assert saved(model, shares).answer(QUESTIONS) == wanted
    for temperature in (0, 1e-40, 1e-4):
        assert saved(model, shares).generate(QUESTIONS, 3, temperature) == [[w] * 3 for w in wanted]


@both_paths
@pytest.mark.parametrize("temperature", [0.5, 2.0])
def test_samples_follow_each_prompts_own_distribution(model, shares, temperature):
    stock, tokenizer = AutoModelForCausalLM.from_pretrained(model), load_tokenizer(model)
    generator, count = saved(model, shares, max_new_tokens=1, batch_size=1500), 2000
    drawn = generator.generate(QUESTIONS[2:], count, temperature)
    for question, texts in zip(QUESTIONS[2:], drawn, strict=True):
        logits = stock(torch.tensor([encode(tokenizer, question, PromptSettings())])).logits[0, -1]
        shares_seen = Counter(texts)
        for token, chance in enumerate((logits / temperature).softmax(0).tolist()):
            word = tokenizer.decode([token], skip_special_tokens=True)
            assert shares_seen[word] / count == pytest.approx(chance, abs=0.035)


@both_paths
def test_the_seed_fixes_the_samples_and_each_call_draws_anew(model, shares):
    generator = saved(model, shares)
    first, second = (generator.generate(QUESTIONS, 4, 1.0) for _ in range(2))
    assert [len(texts) for texts in first] == [4] * len(QUESTIONS)
    assert all(len(set(texts)) > 1 for texts in first)
    assert second != first == saved(model, shares).generate(QUESTIONS, 4, 1.0)
    assert first != saved(model, shares, seed=1).generate(QUESTIONS, 4, 1.0)


@both_paths
def test_a_model_in_training_is_sampled_and_left_as_it_was(model, shares, tmp_path):
    options = {"share_prompts": shares}
    trainer = build(SharedPromptGRPOTrainer, model, tmp_path, trainer_options=options)
    trainer.processing_class = load_tokenizer(model)
    trainer.model.train()
    recipe = load_recipe("smoke", ["eval.max_new_tokens=6"])
    greedy = saved(model, shares).answer(QUESTIONS)
    generator, random_state = TrainerGenerator(trainer, recipe), torch.get_rng_state()
    assert generator.answer(QUESTIONS) == greedy
    first, second = (generator.generate(QUESTIONS, 4, 1.0) for _ in range(2))
    assert first != second
    assert all(len(set(texts)) > 1 for texts in first)
    assert trainer.model.training
    assert torch.get_rng_state().equal(random_state)

    trainer.state.global_step += 1
    after_a_resume = TrainerGenerator(trainer, recipe).generate(QUESTIONS, 4, 1.0)
    assert generator.generate(QUESTIONS, 4, 1.0) == after_a_resume != first


@both_paths
def test_many_cut_off_answers_are_warned_of(model, shares, caplog):
    saved(model, shares, max_new_tokens=1).answer(QUESTIONS, "eval: base")
    assert re.search(r"eval: base: [1-4] of 4 answers were cut off at 1 tokens", caplog.text)
    caplog.clear()
    saved(model, shares, max_new_tokens=400).generate(QUESTIONS, temperature=2.0)
    assert "cut off" not in caplog.text

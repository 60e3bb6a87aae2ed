import random
from collections import Counter
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM
from trl import GRPOTrainer

from sqlverdict_train.modeling.shared_prefix import attention
from sqlverdict_train.modeling.shared_prefix.decoding import generate, greedy
from sqlverdict_train.modeling.shared_prefix.trainer import SharedPromptGRPOTrainer
from sqlverdict_train.modeling.shared_prefix.tree import PrefixTree
from tests.trainer.shared_prefix.rollouts import DEVICE, END, PROMPTS, build, on_device, save_model

pytestmark = pytest.mark.slow


@given(st.lists(st.lists(st.integers(0, 2), max_size=9), min_size=1, max_size=6), st.integers(1, 9))
def test_a_node_sees_exactly_the_tokens_before_it(sequences, size):
    tree = PrefixTree.of(sequences := [[0], *sequences])
    prefixes = {tuple(tokens[: at + 1]) for tokens in sequences for at in range(len(tokens))}
    assert len(tree.tokens) == len(prefixes)
    with mock.patch.multiple(attention, _CPU_BLOCK=size, _ACCELERATOR_BLOCK=size):
        layout = attention.TreeLayout(tree, torch.device(DEVICE))
    # With equal scores and a column for each node, the result names the nodes that were seen.
    value = torch.eye(len(prefixes), 64, device=DEVICE)[None, None]
    sees = layout.attend(0, value.expand(1, 2, -1, -1) * 0, value * 0, value)[0, :, 1]
    for tokens, path in zip(sequences, tree.paths, strict=True):
        assert [tree.tokens[node] for node in path] == tokens
        for depth, node in enumerate(path):
            assert tree.depths[node] == depth
            assert sees[node].nonzero()[:, 0].tolist() == path[: depth + 1]


def test_masks_grow_in_step_with_the_prompts_and_the_batch():
    def cells(prompts, length):
        """Prompts with only a system message in common, and eight answers to each."""
        starts = [[*range(30), *[prompt] * length] for prompt in range(prompts)]
        tree = PrefixTree.of([start + [answer] * 64 for start in starts for answer in range(8)])
        masked = [block for block in tree.blocks(1024) if not block.causal]
        return sum(len(one.nodes) * (len(one.ancestors) + len(one.nodes)) for one in masked)

    assert cells(8, 8000) <= 2 * cells(8, 4000) == 4 * cells(4, 4000)
    assert cells(8, 8000) < 8 * 512 * (8000 + 600)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
def test_greedy_generation_is_stock_trls(tmp_path, architecture, lora):
    model = save_model(tmp_path / "model", architecture)
    chance = random.Random(0)
    extra = [chance.choices(range(1, 24), k=chance.randrange(1, 9)) for _ in range(12)]
    prompts = [*PROMPTS, *extra, *PROMPTS, PROMPTS[0][:9]]
    ours, stock = (
        build(kind, model, tmp_path, lora, top_k=1, max_completion_length=90)._generate_single_turn(
            prompts, None, {}, 1
        )[0]
        for kind in (SharedPromptGRPOTrainer, GRPOTrainer)
    )
    assert ours == stock
    assert len({len(tokens) for tokens in ours}) > 1


def test_every_fork_is_given_the_logits_of_its_own_history(tmp_path):
    path = save_model(tmp_path / "model", "qwen3")
    plain, model = (AutoModelForCausalLM.from_pretrained(path).to(DEVICE) for _ in range(2))
    prompts, offered = [prompt for prompt in PROMPTS for _ in range(6)], []

    def choose(logits, count):
        offered.append(logits)
        return torch.multinomial(torch.tensor([[0.1, 2, 0.5]] * len(logits)), count, True)

    completions = generate(model, prompts, choose, [END], 30)
    for step, logits in enumerate(offered):
        rows = zip(prompts, completions, strict=True)
        histories = {(*prompt, *tokens[:step]) for prompt, tokens in rows if len(tokens) > step}
        assert len(logits) == len(histories)
        for history in histories:
            wanted = plain(on_device([history])).logits[0, -1]
            assert (logits - wanted).abs().amax(dim=1).min() < 1e-4
    assert {tokens[-1] == END for tokens in completions} == {True, False}


@pytest.mark.parametrize("options", [{}, {"temperature": 0.5}, {"top_p": 0.6}, {"min_p": 0.3}])
def test_samples_follow_stock_trls_distribution(tmp_path, options):
    model = save_model(tmp_path / "model", "llama")
    counts = []
    for kind in (SharedPromptGRPOTrainer, GRPOTrainer):
        trainer = build(kind, model, tmp_path, max_completion_length=2, **options)
        completions = trainer._generate_single_turn([PROMPTS[3]] * 4000, None, {}, 1)[0]
        counts.append(Counter(pair for tokens in completions for pair in enumerate(tokens)))
    ours, stock = counts
    for pair in ours | stock:
        assert abs(ours[pair] - stock[pair]) <= 4 * (ours[pair] + stock[pair]) ** 0.5


def test_a_limit_of_one_token(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(save_model(tmp_path, "llama"))
    wanted = model(torch.tensor([[3]])).logits[0, -1].argmax().item()
    assert generate(model, [[3]], greedy, [END], 1) == [[wanted]]


def test_a_repetition_penalty_is_left_to_trl(tmp_path, caplog):
    model = save_model(tmp_path / "model", "llama")
    with caplog.at_level("INFO", "sqlverdict_train"):
        ours, stock = (
            build(kind, model, tmp_path, top_k=1, repetition_penalty=3.0)._generate_single_turn(
                PROMPTS, None, {}, 1
            )[0]
            for kind in (SharedPromptGRPOTrainer, GRPOTrainer)
        )
    assert ours == stock
    assert caplog.text.count("because repetition_penalty is set") == 1

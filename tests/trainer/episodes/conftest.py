"""A tiny chat model, and runs of episodes with it on the towns database."""

import itertools
import json

import pytest

from sqlverdict import Client
from sqlverdict.episodes import episode_instruction
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.run_folder.claim import claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from tests.episodes.towns import TASKS, TOWNS, build_towns
from tests.servers import running_server
from tests.trainer.hooks.training import Training

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
RECIPE = """
[model]
name = "model"
precision = "fp32"

[data]
train = "tasks.jsonl"
test = "tasks.jsonl"

[prompt]
system = "Write SQL."
schema_style = "names"

[episodes]
enabled = true
max_turns = 3
mistake_share = 0.0

[reward]
scores = { no_sql = -0.2, mismatch = 0.2 }

[eval]
max_new_tokens = 40

[sft]
max_steps = 90
per_device_train_batch_size = 4
learning_rate = 4e-3

[grpo]
max_steps = 1
num_generations = 2
per_device_train_batch_size = 8
temperature = 1.3
learning_rate = 1e-4
save_steps = 1
"""


@pytest.fixture(scope="session")
def workshop(built_once):
    return built_once("episodes", write_workshop)


def write_workshop(folder):
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    build_towns(folder)
    (folder / "recipe.toml").write_text(RECIPE)
    (folder / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in TASKS))
    texts = [
        f"Question: {one['question']}\n<solution>\n{one['gold_sql']}\n</solution>" for one in TASKS
    ]
    texts += [f"<observation>\nname\n'{name}'\n</observation>" for name, _ in TOWNS]
    texts += [episode_instruction(3), "system\nuser\nassistant\nWrite SQL. towns(name, people)"]
    texts += ["<sql>\nSELECT DISTINCT name FROM towns WHERE name LIKE '%Ives%York%Bath%'\n</sql>"]
    vocabulary = ByteLevelBPETokenizer()
    marks = ["<|im_end|>", "<|im_start|>", "##halt##"]
    vocabulary.train_from_iterator(
        texts, min_frequency=1, special_tokens=marks, show_progress=False
    )
    vocabulary.save(str(folder / "vocabulary.json"))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "vocabulary.json"), eos_token=marks[0], chat_template=CHATML
    )
    tokenizer.save_pretrained(folder / "model")
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        initializer_range=0.15,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=512,
        bos_token_id=None,
        eos_token_id=[0, 2],
    )
    LlamaForCausalLM(config).save_pretrained(folder / "model")


@pytest.fixture(scope="session")
def towns_server(workshop):
    with running_server("--db", workshop / "towns.sqlite") as server:
        yield server.url


@pytest.fixture(scope="session")
def towns_client(towns_server):
    with Client(towns_server) as client:
        yield client


@pytest.fixture(scope="session")
def episode_stage(workshop, towns_client, tmp_path_factory):
    """Prepares a run of one stage, with overrides."""
    from sqlverdict_train.stages import prepare

    parent, numbers = tmp_path_factory.mktemp("episode-runs"), itertools.count()

    def make(stage, *overrides, at=None):
        folder = RunFolder(at or parent / str(next(numbers)))
        recipe = load_recipe(str(workshop / "recipe.toml"), [f"stages={stage}", *overrides])
        with claim_folder(folder, recipe):
            prepare.run(folder, towns_client)
        return Training(folder, stage, towns_client)

    return make


@pytest.fixture(scope="session")
def prober(episode_stage, built_once):
    """A finished SFT, whose model looks the three towns up. Tests must not change it."""
    folder = built_once("prober", lambda at: episode_stage("sft", at=at / "run").fit())
    return RunFolder(folder / "run")


@pytest.fixture
def episode_grpo(episode_stage, prober):
    return lambda *overrides: episode_stage("grpo", f"model.name={prober.model}", *overrides)

"""A tiny Llama and a handful of tasks that it can learn in seconds."""

import functools
import gc
import importlib.metadata
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from sqlverdict import Client
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.libraries import set_library_environment
from sqlverdict_train.run_folder.claim import claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from tests.trainer.forking import run_forked

set_library_environment()
# Accelerate parses PEFT's metadata again in every step: a twentieth of a tiny model's training.
importlib.metadata.metadata = functools.cache(importlib.metadata.metadata)

TABLES = ("customers", "products", "orders", "order_items")
GOOD_TASKS = [
    {"db_id": "shop", "question": f"How many {name}?", "gold_sql": f"SELECT count(*) FROM {name}"}
    for name in TABLES
]
BAD_TASKS = [
    {"db_id": "shop", "question": "Broken?", "gold_sql": "SELECT nothing FROM nowhere"},
    {"db_id": "absent", "question": "Absent?", "gold_sql": "SELECT 1"},
    {"db_id": "shop", "question": "Empty?", "gold_sql": "SELECT id FROM orders WHERE id < 0"},
    {"db_id": "shop", "question": "long " * 300, "gold_sql": "SELECT max(id) FROM orders"},
]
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
max_tokens = 200

[reward]
scores = { no_sql = -0.2, mismatch = 0.2 }

[eval]
max_new_tokens = 24

[sft]
max_steps = 80
per_device_train_batch_size = 4
learning_rate = 3e-3
save_steps = 40

[grpo]
max_steps = 4
num_generations = 8
per_device_train_batch_size = 8
temperature = 2.0
learning_rate = 1e-5
save_steps = 2
"""


@pytest.fixture(autouse=True)
def _quick_garbage_collection():
    """Each training starts with a full collection, which would take longer than a tiny step."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def client(sample_server):
    with Client(sample_server) as client:
        yield client


@pytest.fixture(scope="session")
def tiny(built_once, client):
    """A folder with `recipe.toml`, `tasks.jsonl` and an untrained `model` with no chat template."""
    return built_once("tiny", lambda folder: write_tiny(folder, client))


def write_tiny(folder, client):
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    from sqlverdict.tasks.prompts import PromptSettings, describe_schema

    (folder / "recipe.toml").write_text(RECIPE)
    lines = [json.dumps(task) + "\n" for task in GOOD_TASKS + BAD_TASKS]
    (folder / "tasks.jsonl").write_text("".join(lines))

    schema = describe_schema(client.schema("shop"), PromptSettings(schema_style="names"))
    texts = [
        f"Question: {t['question']}\nAnswer:\n```sql\n{t['gold_sql']}\n```" for t in GOOD_TASKS
    ]
    vocabulary = ByteLevelBPETokenizer()
    vocabulary.train_from_iterator(
        [schema, *texts], min_frequency=1, special_tokens=["<end>"], show_progress=False
    )
    vocabulary.save(str(folder / "vocabulary.json"))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "vocabulary.json"), eos_token="<end>"
    )
    tokenizer.save_pretrained(folder / "model")
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        initializer_range=0.15,  # With the default, it is slow to learn to read the question.
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=512,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    LlamaForCausalLM(config).save_pretrained(folder / "model")


@pytest.fixture(scope="session")
def command():
    """The installed command. A tiny model gains nothing from a second thread."""

    class Command:
        path = str(Path(sys.executable).with_name("sqlverdict"))

        def environment(self, threads="1"):
            return {**os.environ, "OMP_NUM_THREADS": threads} if threads else dict(os.environ)

        def __call__(self, *arguments, threads="1"):
            return subprocess.run(
                [self.path, *map(str, arguments)],
                capture_output=True,
                text=True,
                env=self.environment(threads),
                check=False,
            )

    return Command()


@pytest.fixture(scope="session")
def run_module(command, tmp_path_factory):
    """Runs one of the tests' scripts to a good end."""

    def run(name, *arguments):
        output = tmp_path_factory.mktemp("script") / "output"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("OMP_NUM_THREADS", "1")  # Torch reads it as it is imported.
            status = run_forked(name, list(map(str, arguments)), command.environment(), output)
        assert status == 0, output.read_text()[-5000:]

    return run


@pytest.fixture(scope="session")
def trained(tiny, command, sample_server, built_once):
    """A finished run of the tiny recipe, and the command's output. Tests must not change it."""

    def train(folder):
        options = "--out", folder / "run", "--server", sample_server
        result = command("train", tiny / "recipe.toml", *options)
        assert result.returncode == 0, result.stderr
        (folder / "result.json").write_text(json.dumps(vars(result)))

    folder = built_once("trained", train)
    result = json.loads((folder / "result.json").read_text())
    return RunFolder(folder / "run"), subprocess.CompletedProcess(**result)


@pytest.fixture
def prepared(tiny, client, tmp_path):
    """Runs the first stage in this process, with overrides, and returns the run folder."""
    from sqlverdict_train.stages import prepare

    def run(*overrides, name="run"):
        folder = RunFolder(tmp_path / name)
        with claim_folder(folder, load_recipe(str(tiny / "recipe.toml"), overrides)):
            prepare.run(folder, client)
        return folder

    return run


@pytest.fixture(scope="session")
def changed_weights():
    """The names of the tensors that differ between two models, loaded the plain way."""
    from transformers import AutoModelForCausalLM

    def changed(first, second):
        before, after = (
            AutoModelForCausalLM.from_pretrained(name, dtype="float32").state_dict()
            for name in (first, second)
        )
        assert before.keys() == after.keys()
        return {name for name in before if not before[name].equal(after[name])}

    return changed


@pytest.fixture
def items_judged(sample_server):
    """Reads the server's own count of `/reward` items."""

    def read():
        families = text_string_to_metric_families(httpx.get(f"{sample_server}/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(sample.value for sample in samples if sample.name == "sqlverdict_items_total")

    return read


@pytest.fixture
def dead_url():
    """A loopback port that this test holds and that nothing listens on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"

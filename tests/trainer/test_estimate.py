"""The estimate of memory and disk. The Qwen models here are their configs, with no weights."""

import json
import re
import shlex
import shutil
from types import SimpleNamespace

import pytest
from transformers import AutoConfig

from sqlverdict import Client
from sqlverdict.errors import InputError
from sqlverdict_train.config import ModelSettings
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.kinds.sets import set_names
from sqlverdict_train.modeling.models import load_tokenizer
from sqlverdict_train.run_folder.claim import claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.stages import grpo, options, prepare, sft
from sqlverdict_train.stages.estimate import machine
from sqlverdict_train.stages.estimate.check import check_resources
from sqlverdict_train.stages.estimate.machine import GIB, Machine, cgroup_limit
from sqlverdict_train.stages.estimate.needs import Estimator
from sqlverdict_train.stages.estimate.shape import Shape
from sqlverdict_train.stages.estimate.workload import Workload
from tests.servers import running_server

pytestmark = [pytest.mark.slow, pytest.mark.cpu_only("it plans for a card that is not there")]

KEYS = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "tie_word_embeddings"),
)
QWEN = {
    "0.5B": (151_936, 896, 4864, 24, 14, 2, True),
    "1.5B": (151_936, 1536, 8960, 28, 12, 2, True),
    "7B": (152_064, 3584, 18_944, 28, 28, 4, False),
}
#: A 24 GB card, 32 GB of memory and 40 GB of disk.
ORDINARY = ("resources.gpu_memory_gib=22", "resources.memory_gib=29.8", "resources.disk_gib=37.2")
FULL = "lora.enabled=false"


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """Each model's folder and shape."""
    root = tmp_path_factory.mktemp("qwen")
    for size, values in QWEN.items():
        sizes = dict(zip(KEYS, values, strict=True))
        AutoConfig.for_model("qwen2", dtype="bfloat16", **sizes).save_pretrained(root / size)
    return {size: (root / size, Shape(str(root / size))) for size in QWEN}


@pytest.fixture(scope="module")
def workloads(shared, tmp_path_factory):
    """Real prompts, cut by SmolLM2's tokenizer: of every Spider schema, and of some problems."""
    root, spider = tmp_path_factory.mktemp("tasks"), shared / "data" / "spider"
    for name in ("train_spider.json", "dev.json"):
        tasks = sorted(json.loads((spider / name).read_text()), key=lambda task: len(task["query"]))
        (root / name).write_text(json.dumps([*{task["db_id"]: task for task in tasks}.values()]))
    (root / "database").symlink_to(spider / "database")
    problems = sorted((shared / "data/gsm8k/train.jsonl").read_text().splitlines(), key=len)
    (root / "long.jsonl").write_text("\n".join(problems[-40:]))
    overrides = {
        "spider": (f"data.folder={root}", "reward.variants=0", "data.keep=runnable"),
        "gsm8k": (f"gsm8k.train={root / 'long.jsonl'}", f"gsm8k.test={root / 'long.jsonl'}"),
    }
    small, found = ModelSettings().name, {}
    with running_server("--db", spider / "database") as server, Client(server.url) as client:
        for name, own in overrides.items():
            folder = RunFolder(root / name)
            recipe = load_recipe(name, [*own, f"model.name={small}", "resources.check=false"])
            with claim_folder(folder, recipe):
                prepare.run(folder, client)
            examples = {split: folder.examples(split) for split in set_names(recipe)}
            examples["train"] *= 7000 // len(examples["train"])  # As many steps as the whole set.
            found[name] = Workload(recipe, load_tokenizer(small), examples)
    return found


@pytest.fixture
def planned(qwen, workloads, tmp_path, monkeypatch):
    """A bundled recipe on an ordinary machine that has yet to download the model."""
    monkeypatch.setattr(machine, "_must_download", lambda name: True)
    monkeypatch.setattr(options, "find_spec", lambda name: True)  # As if vLLM were installed.

    def plan(size, *overrides, name="spider"):
        path, shape = qwen[size]
        folder = RunFolder(tmp_path / "run")
        with claim_folder(folder, load_recipe(name, [f"model.name={path}", *ORDINARY, *overrides])):
            return folder, shape, workloads.get(name)

    return plan


def needs_of(folder, shape, workload):
    needs = Estimator(folder, shape, workload, Machine.of(folder)).needs(folder.recipe)
    return {need.who: need for need in needs}


def cure_in(message):
    return shlex.split(re.search(r"with: (.*)", message)[1])[1::2]


def test_the_shapes_have_the_published_sizes(qwen):
    sizes = [round(shape.parameters / 1e9, 2) for _, shape in qwen.values()]
    assert sizes == [0.49, 1.54, 7.62]


@pytest.mark.parametrize(
    ("name", "size"), [("spider", "1.5B"), ("gsm8k", "0.5B"), ("spider", "7B")]
)
def test_the_gpu_recipes_fit_a_24_gb_card_and_40_gb_of_disk(planned, name, size):
    needs = needs_of(*planned(size, name=name))
    assert needs.keys() == {"sft", "grpo", "evaluation", "the host", "the run"}
    assert [str(need) for need in needs.values() if need.is_close] == []
    assert needs["the run"].parts["download"] > 0
    assert needs["the run"].parts["checkpoints"] > 0


@pytest.fixture(scope="module")
def superhero(shared, tmp_path_factory):
    """The `bird` recipe's run folder on superhero, prepared with `ddl` and a lower limit."""
    bird, root = shared / "data" / "bird", tmp_path_factory.mktemp("bird")
    tasks = [t for t in json.loads((bird / "dev.json").read_text()) if t["db_id"] == "superhero"]
    (root / "dev.json").write_text(json.dumps(tasks))
    (root / "train.json").write_text(json.dumps(tasks[:2]))
    folder, keys = RunFolder(root / "run"), [f"data.folder={root}", "data.keep=runnable"]
    keys += [f"data.databases={bird}/dev_databases", "reward.variants=0", "resources.check=false"]
    keys += [f"model.name={ModelSettings().name}", "prompt.schema_style=ddl"]
    with (
        running_server("--db", bird / "dev_databases") as server,
        Client(server.url) as client,
        claim_folder(folder, load_recipe("bird", [*keys, "prompt.max_tokens=2048"])),
    ):
        prepare.run(folder, client)
    return folder


def test_no_task_of_superhero_is_lost_to_its_length(superhero):
    counts = json.loads(superhero.task_counts.read_text())["test"]
    assert (counts["used"], counts["too_long"]) == (129, 0)
    assert counts["shrunk_by"] == {"descriptions": counts["shrunk"]}
    assert counts["shrunk"] >= 61


def test_bird_fits_the_card_with_every_prompt_at_its_limit(planned, superhero):
    recipe, tokenizer = load_recipe("bird"), load_tokenizer(ModelSettings().name)
    examples = superhero.examples("test")[:16]
    for at, example in enumerate(examples):  # And with no schema in common.
        tokens = tokenizer.encode(f"{at} " + example["prompt"][-1]["content"] * 3)
        content = tokenizer.decode(tokens[: recipe.prompt.max_tokens])
        example["prompt"] = [{"role": "user", "content": content}]
    workload = Workload(recipe, tokenizer, {"train": examples * 590, "test": examples})
    folder, shape, _ = planned("1.5B", name="bird")
    assert [str(need) for need in needs_of(folder, shape, workload).values() if need.is_close] == []


def test_full_training_has_the_textbook_sizes(planned):
    needs = needs_of(*planned("1.5B", FULL))
    parts = {part: round(size / GIB, 2) for part, size in needs["grpo"].parts.items()}
    assert parts["weights"] == parts["gradients"] == parts["reference model"] == 5.75
    assert parts["optimizer"] == 11.5
    # Two checkpoints of SFT, three of GRPO, SFT's model and the download.
    assert round(needs["the run"].size / GIB) == round(5 * 17.25 + 5.75 + 2.88)


@pytest.mark.parametrize(
    ("size", "overrides", "expected"),
    [
        ("1.5B", [FULL], "lora.enabled=true"),
        ("7B", ["lora.merge=true"], "lora.merge=false"),
        ("7B", ["sft.activation_checkpointing=false"], "sft.activation_checkpointing=true"),
        ("7B", ["sft.per_device_train_batch_size=96"], "sft.gradient_accumulation_steps="),
        ("7B", ["launch.rollout.vllm=colocate"], "launch.rollout.vllm=off"),
        ("0.5B", [FULL, "resources.disk_gib=26"], "save_total_limit=1"),
        (
            "1.5B",
            ["launch.rollout.vllm=colocate", "grpo.vllm_gpu_memory_utilization=0.1"],
            "grpo.vllm_gpu_memory_utilization=",
        ),
    ],
)
def test_a_refusal_names_keys_that_make_it_fit(planned, caplog, size, overrides, expected):
    with pytest.raises(InputError, match=r"(?s)cannot fit.*resources\.check=false") as refusal:
        check_resources(*planned(size, *overrides))
    assert expected in str(refusal.value)
    check_resources(*planned(size, *overrides, *cure_in(str(refusal.value))))
    assert "may not fit" not in caplog.text


def test_a_close_run_and_an_overruled_one_are_only_warned_of(planned, caplog):
    size = needs_of(*planned("7B"))["sft"].size / GIB
    check_resources(*planned("7B", f"resources.gpu_memory_gib={size - 0.1}"))
    assert "may not fit: sft needs" in caplog.text
    caplog.clear()
    check_resources(*planned("7B", "resources.gpu_memory_gib=8", "resources.check=false"))
    assert "choose a smaller model.name" in caplog.text


def test_a_model_that_is_quantized_as_it_loads_is_only_warned_of(planned, caplog):
    qlora = "sft.model_init_kwargs={quantization_config={load_in_4bit=true}}"
    check_resources(*planned("7B", "resources.gpu_memory_gib=8", qlora))
    assert "may not fit" in caplog.text


def test_sharding_and_optimizers_change_their_own_parts(planned, monkeypatch):
    def parts(*overrides):
        return needs_of(*planned("1.5B", FULL, *overrides))["sft"].parts

    monkeypatch.setattr(options, "check_devices", lambda *_: None)  # A CPU has no FSDP.
    alone, ddp = parts(), parts("launch.processes=4")
    assert ddp == alone | {"DDP buckets": alone["gradients"], "activations": ddp["activations"]}
    fsdp = parts("launch.processes=4", "launch.strategy=fsdp")
    assert all(fsdp[part] == alone[part] / 4 for part in ("weights", "gradients", "optimizer"))
    assert parts("sft.optim=rmsprop")["optimizer"] == alone["optimizer"] / 2
    assert parts("sft.optim=sgd")["optimizer"] == 0


@pytest.mark.parametrize(("stage", "sharded"), [(1, 1), (2, 2), (3, 3)])
def test_each_zero_stage_shards_one_more_part(planned, stage, sharded):
    from sqlverdict_train.stages.estimate.memory import training

    folder, shape, workload = planned("1.5B", FULL, "launch.processes=2")
    plan, _ = Estimator(folder, shape, workload, Machine.of(folder)).plans(folder.recipe)
    whole = training(plan, 0)
    plan.config.hf_deepspeed_config = SimpleNamespace(
        get_value={"zero_optimization.stage": stage}.get
    )
    shares = [training(plan, 0)[p] / whole[p] for p in ("optimizer", "gradients", "weights")]
    assert shares == [0.5] * sharded + [1] * (3 - sharded)


def test_cpu_processes_share_one_memory(planned):
    def size(processes):
        on_cpu = "resources.gpu_memory_gib=0", f"launch.processes={processes}"
        return next(iter(needs_of(*planned("0.5B", FULL, *on_cpu)).values())).parts["weights"]

    assert size(3) == 3 * size(1)


def test_the_disk_estimate_is_what_a_real_run_writes(prepared, client, tiny):
    folder = prepared("sft.max_steps=4", "sft.save_steps=1", "grpo.max_steps=2")
    sft.run(folder, client)
    grpo.run(folder, client)
    examples = {split: folder.examples(split) for split in ("train", "test")}
    name = str(tiny / "model")
    workload = Workload(folder.recipe, load_tokenizer(name), examples)
    estimate = needs_of(folder, Shape(name), workload)["the run"].parts
    # The peak came in SFT, while its third checkpoint was written.
    files = [*folder.stage("sft").glob("checkpoint-*/[mo]*")]
    assert len(files) == 4
    assert sum(estimate.values()) == pytest.approx(1.5 * sum(f.stat().st_size for f in files), 0.05)


def test_the_command_says_the_estimate_and_stops_before_any_weights(command, tiny, tmp_path):
    model = shutil.copytree(tiny / "model", tmp_path / "model")
    (model / "model.safetensors").unlink()
    overrides = "--set", f"model.name={model}", "--set", "resources.memory_gib=0.1"
    result = command("train", tiny / "recipe.toml", "--out", tmp_path / "run", *overrides)
    assert result.returncode == 2
    assert re.search(r"sft needs [\d.]+ GiB of memory, of 0.10: ", result.stderr)
    assert "--set resources.check=false" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("kind", ["gpt2", "mamba", "mixtral", "gemma4_text"])
def test_other_architectures_get_an_estimate(prepared, tiny, tmp_path, caplog, kind):
    model = shutil.copytree(tiny / "model", tmp_path / "model")
    depth = {} if kind == "gemma4_text" else {"num_hidden_layers": 2}
    AutoConfig.for_model(kind, **depth).save_pretrained(model)
    with caplog.at_level("INFO", "sqlverdict_train"):
        prepared(f"model.name={model}", "resources.memory_gib=1000", "resources.disk_gib=1000")
    assert re.search(r"grpo needs .* weights [\d.]+", caplog.text)


def test_a_trial_measures_the_disk_of_the_real_run(prepared, monkeypatch, tmp_path):
    (tmp_path / "small").mkdir()
    monkeypatch.setenv("SQLVERDICT_RUN_FOLDER", str(tmp_path / "small" / "new" / "run"))

    def usage(path):
        return SimpleNamespace(total=1e12, free=1000 if path == tmp_path / "small" else 1e12)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    with pytest.raises(InputError, match=r"the run needs .* of disk"):
        prepared()


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {"memory.max": "4096"}, 4096),
        ("0::/a/b", {"a/memory.max": "1024", "a/b/memory.max": "max"}, 1024),
        ("4:memory:/docker/abc\n1:cpu:/", {"memory/memory.limit_in_bytes": "2048"}, 2048),
        ("0::/", {"memory.max": "max"}, float("inf")),
    ],
)
def test_a_containers_limit_is_found(tmp_path, groups, files, limit):
    texts = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{k}": v for k, v in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cgroup_limit(tmp_path) == limit
